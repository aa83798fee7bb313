// The steps that make a map's table [row][offset], in the caller's order of rows, with each row's mask and a
// sample of how often each offset occurs.
#pragma once

#include "templates/map/coordinates.cuh"

namespace tilewright {

/// An entry of a finished map of `rows` rows. A block takes one offset of as many places as it has threads.
template <int Volume>
struct MapEntry {
  TW_DEVICE MapEntry(u64 map, u32 capacity, u32 rows) {
    const MapLayout layout(Volume, capacity);
    const u32 place = blockIdx.x / Volume * map_threads + threadIdx.x;
    output = GlobalArray{map + layout.order}.get(place, place < rows, absent);
    input = GlobalArray{map + layout.plane(offset)}.get(place, place < rows, absent);
  }

  u32 offset = blockIdx.x % Volume;
  u32 output, input;
};

/// Writes the table of a transposed map. Duplicate outputs share their inputs, and the first of them is kept.
template <class K>
TW_DEVICE void invert_table(const MapParameters& parameters) {
  const MapStep<K> step(parameters);
  const MapEntry<K::volume> entry(parameters.source, parameters.extents.input_rows, step.input_rows());
  const GlobalArray table = step.sort_array(step.layout.sorting.table);
  if (entry.input < step.rows())
    atomic_min(table.at(u64{entry.input} * table_pitch_of(K::volume) + entry.offset), entry.output);
}

/// Writes the map at `source` as a caller's table, at `map`.
template <class K>
TW_DEVICE void export_table(const MapParameters& parameters) {
  follow_previous_kernel();
  const int rows = max_of(int(GlobalArray{parameters.source}.get(0)), 0);
  const MapEntry<K::volume> entry(parameters.source, parameters.extents.rows, rows);
  GlobalArray{parameters.map}.set(u64{entry.output} * K::volume + entry.offset, entry.input, entry.output != absent);
}

/// A block makes its rows in shared memory, from whatever the map's kind starts with.
template <class K>
class Tabulation : CloudStep<K> {
  static constexpr u32 volume = K::volume;
  static constexpr u32 counted_blocks = 16;  // One in so many. All add to one line, which takes them in turn.
  static constexpr u32 pitch = table_pitch_of(K::volume);

 public:
  TW_DEVICE explicit Tabulation(const MapParameters& parameters)
      : CloudStep<K>(parameters), source_{parameters.source} {}

  TW_DEVICE void run() const {
    if (rows_ <= 0) return;
    if constexpr (hashes_coordinates(K::kind)) {
      look_up_windows();
    } else {
      read_table();
    }
    __syncthreads();
    const GlobalArray table = this->sort_array(this->layout.sorting.table);
#pragma unroll 1
    for (u32 entry = 4 * threadIdx.x; entry < rows_ * pitch; entry += 4 * table_threads) {
      Vector four;
#pragma unroll
      for (u32 i = 0; i < 4; ++i)
        four.reg[i] = entry % pitch + i < volume ? tile(entry / pitch).get(entry % pitch + i) : absent;
      store_global(table.at(u64{first_} * pitch + entry), four);
    }
    if (threadIdx.x < table_block_rows) write_masks();
  }

 private:
  /// An odd pitch keeps the rows on different banks.
  static TW_DEVICE SharedArray tile(u32 row) { return {shared_base() + 4 * row * (volume | 1)}; }

  /// The threads that share a row take turns along x.
  TW_DEVICE void look_up_windows() const {
    constexpr SparseFilter f = K::filter;
    constexpr int bins_along = f.z.size / 2 + 1;
    constexpr int bins = f.y.size * bins_along;
    constexpr int together = ceil_div(bins, ceil_div(bins, 6));
    const int row = int(threadIdx.x % table_block_rows);
    if (row >= rows_) return;
    const Cell output = this->outputs().get(first_ + row);
    if (!output.in_range()) return;
    const int first_z = output.z * f.z.stride - f.z.pad;
#pragma unroll 1
    for (int x = int(threadIdx.x / table_block_rows); x < f.x.size; x += table_threads / table_block_rows) {
#pragma unroll
      for (int first = 0; first < bins; first += together) {
        const auto bin = [&](int i) { return min_of(first + i, bins - 1); };
        Cell cells[together];
#pragma unroll
        for (int i = 0; i < together; ++i) {
          cells[i] = {output.batch, output.x * f.x.stride - f.x.pad + x,
                      output.y * f.y.stride - f.y.pad + bin(i) / bins_along, (first_z & -2) + bin(i) % bins_along * 2};
        }
        Bits<8> found[together];
        this->input_cells().find(cells, found);
#pragma unroll
        for (int i = 0; i < 2 * together; ++i) {
          const u32 z = bin(i / 2) % bins_along * 2 + i % 2 - (first_z & 1);
          if (z < f.z.size)
            tile(row).set((x * f.y.size + bin(i / 2) / bins_along) * f.z.size + z, found[i / 2].reg[i % 2]);
        }
      }
    }
  }

  TW_DEVICE void read_table() const {
    constexpr SparseFilter f = K::filter;
    constexpr bool own = K::kind == MapKind::transposed;
    const GlobalArray from = own ? this->sort_array(this->layout.sorting.table) : source_;
    const u32 input_rows = this->input_rows();
#pragma unroll 3
    for (u32 entry = threadIdx.x; entry < rows_ * volume; entry += table_threads) {
      const u32 row = first_ + entry / volume;
      const int v = int(entry % volume);
      const u32 input = from.get(u64{row} * (own ? pitch : volume) + (K::torchsparse ? f.torchsparse_offset(v) : v));
      if (input != absent && input >= input_rows) this->report(MapFault::entry, row);
      tile(entry / volume).set(v, input);
    }
  }

  TW_DEVICE void write_masks() const {
    const bool exists = int(threadIdx.x) < rows_;
#pragma unroll
    for (u32 word = 0; word < mask_words_of(volume); ++word) {
      u32 mask = 0;
#pragma unroll
      for (u32 bit = 0; bit < min_of(volume - 32 * word, 32U); ++bit) {
        mask |= u32(tile(threadIdx.x).get(32 * word + bit) != absent) << bit;
      }
      this->sort_array(this->layout.sorting.row_masks)
          .set(u64{first_ + threadIdx.x} * mask_words_of(volume) + word, mask, exists);
#pragma unroll 1
      for (u32 bit = 0; bit < 32 && blockIdx.x % counted_blocks == 0; ++bit) {
        const u32 count = __popc(__ballot_sync(~0U, exists && (mask >> bit & 1) != 0));
        if (bit == lane_index() && count != 0)
          atomic_add(this->sort_array(this->layout.sorting.offset_counts).at(32 * word + bit), count);
      }
    }
  }

  GlobalArray source_;
  u32 first_ = blockIdx.x * table_block_rows;
  int rows_ = min_of(int(this->rows() - first_), table_block_rows);
};

}  // namespace tilewright
