// The kernel of all glue. A thread takes one run of the output: it reads the input there or reduces a window of it,
// applies the epilogue, and stores the results.
//
// `K` has the types `in` and `out`, the length of a `run`, the number of the epilogue's `operands`, and whether it is
// `windowed`, `takes_max` and `takes_root`. A window loads `taps_at_once`. `K::access_bytes` has the widest access that
// each tensor's runs allow, or 0 where their elements are no neighbours.
#pragma once

#include "templates/epilogue/expression.cuh"
#include "templates/spec/glue.cuh"

namespace tilewright {

template <class K>
class GlueThread {
 public:
  using Run = float[K::run];

  TW_DEVICE explicit GlueThread(const GlueParameters& parameters) : parameters_(parameters) {
    const u32 block_runs = K::windowed ? parameters.block_runs : glue_threads;
    u32 rest =
        blockIdx.x * block_runs + (K::windowed ? threadIdx.x >> parameters.run_shift & (block_runs - 1) : threadIdx.x);
    exists_ = rest < parameters.runs;
#pragma unroll
    for (int axis = 0; axis < max_glue_axes; ++axis) {
      if (axis >= parameters.axes) break;
      place_[axis] = parameters.by_size[axis].remainder(rest);
      rest = parameters.by_size[axis].quotient(rest);
    }
    place_[0] *= K::run;
  }

  TW_DEVICE void work() const {
    follow_previous_kernel();
    // Each wait for memory adds to a small kernel's time, so all loads start as early as the registers allow.
    Run acc;
    Run operands[max_expression_operands] = {};
    load_operands</*Scalars=*/true>(operands);
    if constexpr (K::windowed) {
      if constexpr (K::takes_max && !is_float(K::in)) {
        find_largest_codes(acc);
      } else {
        reduce_part(acc);
      }
      join_parts(acc);
    } else {
      read_values<K::in>(acc, load<K::in, glue_input>(offset_in(glue_input), exists_));
    }
    if (K::windowed && part() != 0) return;
    load_operands</*Scalars=*/false>(operands);

    Run results;
#pragma unroll
    for (int e = 0; e < K::run; ++e) {
      float own[max_expression_operands];
#pragma unroll
      for (int position = 0; position < max_expression_operands; ++position) own[position] = operands[position][e];
      results[e] = Formula<K>::value(K::takes_root ? sqrtf(acc[e]) : acc[e], own, parameters_.addresses);
    }
    if (exists_) store(results);
  }

 private:
  TW_DEVICE u32 part() const { return threadIdx.x >> parameters_.part_shift & (parameters_.parts - 1); }

  TW_DEVICE u32 offset_in(int tensor) const {
    u32 offset = 0;
#pragma unroll
    for (int axis = 0; axis < max_glue_axes; ++axis) offset += place_[axis] * parameters_.strides[tensor][axis];
    return offset;
  }

  /// `steps` has four codes, counted from the lowest. A byte becomes the last bits of 2^23, because a conversion would
  /// run at an eighth of the rate.
  template <Type T>
  static TW_DEVICE float value_of_code(u32 steps, int byte) {
    return __uint_as_float(__byte_perm(0x4b000000, steps, 0x3004 + byte)) - float((1 << 23) - quantized_min(T));
  }

  template <Type T>
  using RunBits = ElementBits<T, K::run>;

  /// Unless it is `wanted`, each word is `otherwise`.
  template <Type T, int Tensor>
  TW_DEVICE RunBits<T> load(u32 offset, bool wanted, u32 otherwise = 0) const {
    constexpr int bytes = bytes_of(T);
    const u64 address = parameters_.addresses[Tensor];
    if constexpr (K::access_bytes[Tensor] > 0) {
      return load_pieces<K::run * bytes, K::access_bytes[Tensor]>(
          address, {.address = u64{offset} * bytes, .bytes = K::run * bytes, .exists = wanted, .fill = otherwise});
    } else {
      RunBits<T> bits{};
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        const u64 place = address + u64{offset + e * parameters_.strides[Tensor][0]} * bytes;
        bits.reg[e * bytes / 4] |= load_global<bytes>(place, wanted, otherwise & bytes_below(bytes)).reg[0]
                                   << e * bytes % 4 * 8;
      }
      return bits;
    }
  }

  template <Type T>
  static TW_DEVICE void read_values(Run& values, const RunBits<T>& bits) {
#pragma unroll
    for (int e = 0; e < K::run; ++e) {
      if constexpr (is_float(T)) {
        values[e] = from_bits<T>(bits, e);
      } else {
        values[e] = value_of_code<T>(bits.reg[e / 4] ^ sign_bits_of(T), e % 4);
      }
    }
  }

  /// Either the scalars, or the full operands.
  template <bool Scalars, int Position = 0>
  TW_DEVICE void load_operands(Run (&operands)[max_expression_operands]) const {
    if constexpr (Position < K::operands) {
      constexpr Leaf leaf = Formula<K>::leaves[Position];
      if constexpr (Scalars && leaf.kind == LeafKind::scalar) {
        const auto value = float(from_bits<leaf.type>(load_element<leaf.type>(parameters_.addresses[Position], 0)));
#pragma unroll
        for (float& each : operands[Position]) each = value;
      } else if constexpr (!Scalars && leaf.kind != LeafKind::scalar && leaf.kind != LeafKind::table) {
        read_values<leaf.type>(operands[Position], load<leaf.type, Position>(offset_in(Position), exists_));
      }
      load_operands<Scalars, Position + 1>(operands);
    }
  }

  template <int Count>
  static TW_DEVICE ElementBits<K::out, Count> bits_of_results(const float (&results)[Count]) {
    if constexpr (is_float(K::out)) {
      return to_bits<K::out>(results);
    } else {
      ElementBits<K::out, Count> codes;
      const auto above_lowest = [&](int e) { return results[e] - float(quantized_min(K::out)); };
#pragma unroll
      for (int i = 0; 4 * i < Count; ++i)
        codes.reg[i] = packed_steps<K::out, Count>(i, above_lowest) ^ sign_bits_of(K::out);
      return codes;
    }
  }

  TW_DEVICE void store(const Run& results) const {
    constexpr int access_bytes = K::access_bytes[glue_output];
    constexpr int bytes = bytes_of(K::out);
    const u64 first = parameters_.addresses[glue_output] + u64{offset_in(glue_output)} * bytes;
    if constexpr (access_bytes == 0) {
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        const float alone[] = {results[e]};
        store_global(first + u64{parameters_.strides[glue_output][0]} * e * bytes, bits_of_results(alone));
      }
    } else {
      store_pieces<access_bytes>(first, {0, K::run * bytes}, bits_of_results(results));
    }
  }

  static TW_DEVICE float joined(float a, float b) { return K::takes_max ? operations::max(a, b) : a + b; }

  /// What a window without a tap gives: minus infinity, or zero.
  static TW_DEVICE float nothing() { return K::takes_max ? __uint_as_float(0xff800000) : 0; }

  /// Calls `visit(bits, is_read, weight)`, where a code that is not read is the lowest. The threads of a window take
  /// its taps in turns.
  template <class Visit>
  TW_DEVICE void for_each_tap(Visit visit) const {
    constexpr int count = K::taps_at_once;
    constexpr u32 lowest = is_float(K::in) ? 0 : sign_bits_of(K::in);
    const u32 taps = exists_ ? parameters_.rows.count * parameters_.cols.count : 0;
    const u32 image = offset_in(glue_input);
    for (u32 first = part(); first < taps; first += count * parameters_.parts) {
      // Loads stay in their order, so one loop over all three steps would wait for each tap in turn.
      Bits<window_tap_bytes> rows[count] = {};
      Bits<window_tap_bytes> cols[count] = {};
      RunBits<K::in> bits[count];
      const auto is_read = [&](int i) { return int(rows[i].reg[0] | cols[i].reg[0]) >= 0; };
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const u32 tap = first + i * parameters_.parts;
        const auto tap_of = [&](const WindowAxis& axis, u32 output, u32 nth) {
          return load_global<window_tap_bytes>(axis.taps + u64{output * axis.count + nth} * window_tap_bytes,
                                               tap < taps, ~0U);
        };
        rows[i] = tap_of(parameters_.rows, place_[2], parameters_.by_col_taps.quotient(tap));
        cols[i] = tap_of(parameters_.cols, place_[1], parameters_.by_col_taps.remainder(tap));
      }
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const u32 offset = image + rows[i].reg[0] * parameters_.rows.stride + cols[i].reg[0] * parameters_.cols.stride;
        bits[i] = load<K::in, glue_input>(offset, is_read(i), lowest);
      }
#pragma unroll
      for (int i = 0; i < count; ++i)
        visit(bits[i], is_read(i),
              K::takes_max ? 1 : from_bits<Type::f32>(rows[i], 1) * from_bits<Type::f32>(cols[i], 1));
    }
  }

  TW_DEVICE void reduce_part(Run& acc) const {
#pragma unroll
    for (float& each : acc) each = nothing();
    for_each_tap([&](const RunBits<K::in>& bits, bool is_read, float weight) {
      Run values;
      read_values<K::in>(values, bits);
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        const float value = values[e] - parameters_.zero_point;
        if constexpr (is_float(K::in)) {
          acc[e] = joined(acc[e], is_read ? value * weight : nothing());
        } else {
          acc[e] = fmaf(value, is_read ? weight : 0, acc[e]);  // A code is finite, whatever was loaded.
        }
      }
    });
  }

  /// As reduce_part(), in a quarter of the instructions: of two words, the larger has the larger top byte.
  TW_DEVICE void find_largest_codes(Run& acc) const {
    u32 largest[K::run];
#pragma unroll
    for (u32& each : largest) each = sign_bits_of(K::in) << 24;
    bool has_read = false;
    for_each_tap([&](const RunBits<K::in>& bits, bool is_read, float /*weight*/) {
      has_read = has_read || is_read;
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        const u32 word = bits.reg[e / 4] << (24 - e % 4 * 8);
        largest[e] = K::in == Type::s8 ? u32(max_of(int(largest[e]), int(word))) : max_of(largest[e], word);
      }
    });
#pragma unroll
    for (int e = 0; e < K::run; ++e)
      acc[e] =
          has_read ? value_of_code<K::in>(largest[e] ^ sign_bits_of(K::in), 3) - parameters_.zero_point : nothing();
  }

  /// Halves the parts until the first has the whole. A thread writes its place in shared memory at most once.
  TW_DEVICE void join_parts(Run& acc) const {
    const auto place_of = [](u32 thread, int e) { return shared_base() + 4 * (e * glue_threads + thread); };
    for (u32 half = parameters_.parts / 2; half > 0; half /= 2) {
      if (part() >= half && part() < 2 * half) {
#pragma unroll
        for (int e = 0; e < K::run; ++e) store_shared(place_of(threadIdx.x, e), Bits<4>{__float_as_uint(acc[e])});
      }
      __syncthreads();  // The lower half reads what the upper half has stored.
      if (part() < half) {
#pragma unroll
        for (int e = 0; e < K::run; ++e)
          acc[e] =
              joined(acc[e],
                     from_bits<Type::f32>(load_shared<4>(place_of(threadIdx.x + (half << parameters_.part_shift), e))));
      }
    }
  }

  const GlueParameters& parameters_;
  u32 place_[max_glue_axes] = {};  // Of the run's first element.
  bool exists_;
};

}  // namespace tilewright
