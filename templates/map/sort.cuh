// Sorts a map's rows by their SortKeys.
//
// It is a stable radix sort in which each pass counts the next one's digits. Rows never leave their window, which
// keeps the time linear and a large cloud's gathers within reach of L2.
#pragma once

#include "templates/map/keys.cuh"

namespace tilewright {

template <class K>
class MapSort : MapStep<K> {
  static constexpr int items = sort_block_rows / map_threads;
  static constexpr u32 window_blocks = 128;

 public:
  TW_DEVICE explicit MapSort(const MapParameters& parameters) : MapStep<K>(parameters) {}

  TW_DEVICE void make_keys() const {
    if (first_ >= rows_) return;
    u32 keys[items];
    SortKeys<K, items>(*this).make(keys, first_, rows_);
#pragma unroll
    for (int i = 0; i < items; ++i) put(0, row_of(i), {keys[i], row_of(i)}, row_of(i) < rows_);
  }

  TW_DEVICE void run_pass(int pass) const {
    if (first_ >= rows_) return;
    Bits<8> pairs[items];
    u32 places[items];
#pragma unroll
    for (int i = 0; i < items; ++i) pairs[i] = load_global<8>(pair_at(pass, row_of(i)), row_of(i) < rows_, absent);
    const u32 first_place = first_place_of_digit(pass);
#pragma unroll
    for (int i = 0; i < items; ++i) places[i] = digit_of(pairs[i], pass);
    rank_by_digit(places, [&](u32 /*count*/) { return first_place; });
#pragma unroll
    for (int i = 0; i < items; ++i) put(pass + 1, places[i], pairs[i], row_of(i) < rows_);
  }

 private:
  TW_DEVICE u32 row_of(int item) const { return first_ + item_index<items>(item); }
  TW_DEVICE u64 pair_at(int pass, u32 place) const {
    return this->sort_array(this->layout.sorting.pairs(pass)).at(2 * u64{place});
  }
  static TW_DEVICE u32 digit_of(Bits<8> pair, int pass) { return (pair.reg[0] >> pass * digit_bits) % map_threads; }

  /// Where this block's first row with this thread's digit goes.
  TW_DEVICE u32 first_place_of_digit(int pass) const {
    constexpr u32 together = 32;
    const u32 first_block = blockIdx.x / window_blocks * window_blocks;
    const u32 end_block = min_of(first_block + window_blocks, ceil_div(rows_, sort_block_rows));
    Scan sums{};
#pragma unroll 1
    for (u32 first = first_block; first < end_block; first += together) {
      const GlobalArray from =
          this->sort_array(this->layout.sorting.digit_counts(pass) + (u64{first} * map_threads + threadIdx.x) * 4);
      u32 counts[together];
#pragma unroll
      for (u32 i = 0; i < together; ++i) counts[i] = from.get(u64{i} * map_threads, first + i < end_block);
#pragma unroll
      for (u32 i = 0; i < together; ++i) {
        sums.before += first + i < blockIdx.x ? counts[i] : 0;
        sums.total += counts[i];
      }
    }
    return first_block * sort_block_rows + sum_across_block(sums.total).before + sums.before;
  }

  /// Hands a pair to pass `pass`. Called by whole warps, whose lanes count equal digits together.
  TW_DEVICE void put(int pass, u32 place, Bits<8> pair, bool exists) const {
    store_global(pair_at(pass, place), pair, exists);
    if (pass == sort_passes_of(K::volume)) return;
    const u32 counter = exists ? place / sort_block_rows * map_threads + digit_of(pair, pass) : absent;
    const u32 alike = __match_any_sync(~0U, counter);
    if (exists && lanes_before(alike) == 0)
      atomic_add(this->sort_array(this->layout.sorting.digit_counts(pass)).at(counter), __popc(alike));
  }

  u32 first_ = blockIdx.x * sort_block_rows;
  u32 rows_ = this->rows();
};

}  // namespace tilewright
