// Brings the stages of a weight gradient into shared memory: first their row numbers, and later the rows themselves.
//
// Only absent rows are filled with zeros. Whatever lies in a tile's other gaps reaches sums that are never stored.
#pragma once

#include "templates/gradient/strip.cuh"
#include "templates/parts/element.cuh"
#include "templates/parts/shared_tile.cuh"
#include "templates/parts/vector.cuh"

namespace tilewright {

enum class Features { x, dy };

template <class K, Features Which>
struct Gathered {
  static constexpr GatheredSpec spec = Which == Features::x ? K::spec.x : K::spec.dy;
  using Tile = SharedTile<spec.rows, spec.row_bytes, spec.swizzled>;

  /// Stages are numbered from any start, and take the slots in turns.
  static TW_DEVICE u32 address(u32 stage, int slice = 0) {
    return shared_base() + stage % K::spec.stages * K::spec.stage_bytes + (Which == Features::x ? 0 : K::spec.x.bytes) +
           slice * spec.plane_bytes;
  }

  /// Of a byte of row `first_row + more_rows`, where the two have no bit in common.
  static TW_DEVICE u32 address(u32 stage, u32 first_row, u32 byte, u32 more_rows) {
    if constexpr (spec.swizzled) return Tile::address(address(stage), first_row, byte, more_rows);
    return address(stage) + Tile::offset(first_row, byte, more_rows);
  }
};

/// A stage has a line of numbers for each live offset of the strip. The last line is that of dy's rows.
template <class K>
class RowNumbers {
  static constexpr GradientSpec spec = K::spec;
  static constexpr u32 line_vectors = spec.tile.rows / gathered_rows;

 public:
  static constexpr u32 dy_line = spec.strip_offsets;

  TW_DEVICE RowNumbers(const GradientParameters& parameters, Strip<K> strip) {
    const MapLayout layout(K::geometry.volume, parameters.extents.rows);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      from_[pass] = parameters.map +
                    (line(pass) == dy_line ? layout.order : layout.plane(strip.first_offset() + line(pass))) +
                    u64{threadIdx.x % line_vectors} * vector_bytes;
    }
  }

  static TW_DEVICE u32 address(u32 stage, u32 line, u32 first_row) {
    return shared_base() + spec.numbers_offset + stage % (spec.stages + 1) * spec.numbers_bytes +
           line * spec.numbers_pitch + 4 * first_row;
  }

  TW_DEVICE void fetch(u32 stage, u32 tile, u32 offsets) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const u32 wanted = line(pass) < dy_line ? 1U << line(pass) : line(pass) == dy_line ? ~0U : 0;
      if ((offsets & wanted) == 0) continue;
      const u32 to = address(stage, line(pass), threadIdx.x % line_vectors * gathered_rows);
      const u64 from = from_[pass] + u64{tile} * spec.tile.rows * 4;
      if constexpr (has_async_copy) {
        copy_async<vector_bytes>(to, from, vector_bytes);
      } else {
        store_shared(to, load_global<vector_bytes>(from));
      }
    }
  }

 private:
  static constexpr int passes = ceil_div((dy_line + 1) * line_vectors, spec.threads);
  static TW_DEVICE u32 line(int pass) { return (pass * spec.threads + threadIdx.x) / line_vectors; }

  u64 from_[passes];
};

/// In each pass, a thread copies one vector of `gathered_rows` neighbouring rows.
template <class K, Features Which>
class RowGather {
  using Place = Gathered<K, Which>;
  static constexpr GatheredSpec spec = Place::spec;
  static constexpr bool is_x = Which == Features::x;

 public:
  TW_DEVICE RowGather(const GradientParameters& parameters, Strip<K> strip, u32 first_col) {
#pragma unroll
    for (int pass = 0; pass < spec.passes; ++pass) {
      Column& column = columns_[pass];
      const u32 byte = (is_x ? strip.first_byte() : first_col * spec.element_bytes) + own_byte(pass);
      const u32 in_row = is_x ? byte % K::geometry.offset_bytes : byte;
      const bool exists = unit(pass) < spec.units && byte < (is_x ? K::geometry.depth_bytes : spec.global_row_bytes);
      column.address = (is_x ? parameters.x : parameters.dy) + in_row;
      column.bytes = spec.global_row_bytes % vector_bytes == 0
                         ? vector_bytes
                         : min_of(spec.global_row_bytes - int(in_row), vector_bytes);
      column.line = !is_x    ? RowNumbers<K>::dy_line
                    : exists ? byte / K::geometry.offset_bytes - strip.first_offset()
                             : 0;
      column.wanted_by = !exists ? 0 : is_x ? strip.band_offsets(own_byte(pass) / K::spec.band_bytes) : ~0U;
    }
  }

  /// Starts the copies of a stage that has these live `offsets`, or stores what load() has brought into registers.
  TW_DEVICE void copy(u32 stage, u32 offsets) const {
    Vector numbers[spec.passes];
    read_numbers(numbers, stage, offsets);
#pragma unroll
    for (int pass = 0; pass < spec.passes; ++pass) {
      if ((offsets & columns_[pass].wanted_by) == 0) continue;
#pragma unroll
      for (int i = 0; i < gathered_rows; ++i) {
        const u32 to = Place::address(stage, first_row(pass), own_byte(pass) / spec.narrowing, i);
        const Span from = span_of(pass, numbers[pass].reg[i]);
        if constexpr (spec.async) {
          start_copy(to, from);
        } else if constexpr (spec.slices == 1) {
          store_shared(to, pending_[pass][i].value({from.address, vector_bytes}));
        } else {
          store_slices(to, pending_[pass][i].value({from.address, vector_bytes}));
        }
      }
    }
  }

  /// Starts loading a stage into registers, unless cp.async will copy it.
  TW_DEVICE void load(u32 stage, u32 offsets) {
    if constexpr (!spec.async) {
      Vector numbers[spec.passes];
      read_numbers(numbers, stage, offsets);
#pragma unroll
      for (int i = 0; i < spec.passes * gathered_rows; ++i) {
        const int pass = i / gathered_rows;
        Span from = span_of(pass, numbers[pass].reg[i % gathered_rows]);
        from.exists &= (offsets & columns_[pass].wanted_by) != 0;
        pending_[pass][i % gathered_rows].start(from);
      }
    }
  }

 private:
  struct Column {
    u64 address;  // In row 0.
    int bytes;
    u32 line;       // Of its row numbers.
    u32 wanted_by;  // The offsets that make its band live.
  };

  static TW_DEVICE u32 unit(int pass) { return pass * spec.threads + threadIdx.x; }
  static TW_DEVICE u32 first_row(int pass) {
    return unit(pass) % spec.panel_threads / spec.panel_vectors * gathered_rows;
  }
  static TW_DEVICE u32 own_byte(int pass) {
    return (unit(pass) / spec.panel_threads * spec.panel_vectors + unit(pass) % spec.panel_vectors) * vector_bytes;
  }

  TW_DEVICE void read_numbers(Vector (&numbers)[spec.passes], u32 stage, u32 offsets) const {
#pragma unroll
    for (int pass = 0; pass < spec.passes; ++pass) {
      numbers[pass] = load_shared<vector_bytes>(RowNumbers<K>::address(stage, columns_[pass].line, first_row(pass)));
      if constexpr (K::spec.strip_offsets > 1 && is_x) {
        if ((offsets >> columns_[pass].line & 1) == 0) numbers[pass] = {absent, absent, absent, absent};
      } else if constexpr (K::spec.strip_offsets == 1 && !is_x) {
        // A row of dy that would only meet zeros is not worth fetching.
        const Vector of_x = load_shared<vector_bytes>(RowNumbers<K>::address(stage, 0, first_row(pass)));
#pragma unroll
        for (int i = 0; i < gathered_rows; ++i)
          numbers[pass].reg[i] = of_x.reg[i] == absent ? absent : numbers[pass].reg[i];
      }
    }
  }

  TW_DEVICE Span span_of(int pass, u32 row) const {
    return {columns_[pass].address + i64{int(row)} * spec.global_row_bytes, columns_[pass].bytes, row != absent};
  }

  static TW_DEVICE void start_copy(u32 to, Span from) {
#pragma unroll
    for (int byte = 0; byte < min_of(spec.global_row_bytes, vector_bytes); byte += spec.align_bytes) {
      copy_async<spec.align_bytes>(to + byte, from.address + byte,
                                   from.exists && (byte == 0 || byte < from.bytes) ? spec.align_bytes : 0);
    }
  }

  /// The first slice is cut off, not rounded, so that it cannot overflow.
  static TW_DEVICE void store_slices(u32 to, Vector values) {
#pragma unroll
    for (int slice = 0; slice < spec.slices; ++slice) {
      Bits<8> pairs;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float low = from_bits<Type::f32>(values, 2 * i);
        const float high = from_bits<Type::f32>(values, 2 * i + 1);
        pairs.reg[i] = slice == 0 ? __byte_perm(values.reg[2 * i], values.reg[2 * i + 1], 0x7632)
                                  : round_pair<Type::bf16>(low, high);
        values.reg[2 * i] = __float_as_uint(low - from_bits<Type::bf16>(pairs, 2 * i));
        values.reg[2 * i + 1] = __float_as_uint(high - from_bits<Type::bf16>(pairs, 2 * i + 1));
      }
      store_shared(to + slice * spec.plane_bytes, pairs);
    }
  }

  Column columns_[spec.passes];
  PendingVector<spec.align_bytes> pending_[spec.passes][gathered_rows];
};

}  // namespace tilewright
