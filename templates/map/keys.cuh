// The keys that a map's rows are sorted by: their masks in Gray-code order, with the rarest offsets in the highest
// bits. What is rare differs between walls, floors and edges, so each bucket of rows that agree in the highest bits
// has its own order of the others.
#pragma once

#include "templates/map/block.cuh"
#include "templates/map/step.cuh"

namespace tilewright {

/// Called by a whole block, for `Items` rows in each thread. Uses rank_shared_bytes.
template <class K, int Items>
class SortKeys : MapStep<K> {
  static constexpr int volume = K::volume;
  static constexpr int mask_words = mask_words_of(volume);
  // A small filter has few masks anyway, and the offsets of a large one share their bits.
  static constexpr bool has_buckets = sort_passes_of(volume) != 1 && key_bits_of(volume) == volume;
  static constexpr int bucket_bits = has_buckets ? 5 : 0;  // A bucket for each lane.
  static constexpr int buckets = 1 << bucket_bits;
  static constexpr int samples = has_buckets ? 4 : 0;  // Of each thread.

 public:
  TW_DEVICE explicit SortKeys(const MapStep<K>& step) : MapStep<K>(step) {}

  /// For the block's share of `rows` rows, which starts at `first`.
  TW_DEVICE void make(u32 (&keys)[Items], u32 first, u32 rows) const {
    // Behind its own rows, every block takes the same sample of them all, and so finds the same orders.
    u32 masks[Items + samples][mask_words];
#pragma unroll
    for (int i = 0; i < (Items + samples) * mask_words; ++i) {
      const int item = i / mask_words;
      const u64 row = item < Items ? first + item_index<Items>(item)
                                   : u64{item_index<samples>(item - Items)} * rows / max_of(samples * map_threads, 1);
      masks[item][i % mask_words] =
          this->sort_array(this->layout.sorting.row_masks).get(row * mask_words + i % mask_words, row < rows);
    }
    rank_offsets();
    u32 rarest[bucket_bits + 1];
#pragma unroll
    for (int bit = 0; bit < bucket_bits; ++bit) rarest[bit] = by_rank().get(volume - bucket_bits + bit);
    if constexpr (has_buckets) rank_in_buckets(masks + Items, rarest);
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      u32 bucket = 0;
#pragma unroll
      for (int bit = 0; bit < bucket_bits; ++bit) bucket |= (masks[i][0] >> rarest[bit] & 1) << bit;
      keys[i] = 0;
#pragma unroll
      for (int v = 0; v < volume; ++v) {
        const u32 bit = SharedArray{bits().at(bucket)}.get(v * buckets);
        if ((masks[i][v / 32] >> v % 32 & 1) != 0) keys[i] |= bit;
      }
#pragma unroll
      for (int shift = 1; shift < 32; shift *= 2) keys[i] ^= keys[i] >> shift;
    }
  }

 private:
  static TW_DEVICE SharedArray table(int index) { return {shared_base() + index * 4 * 32 * warp_threads}; }
  static TW_DEVICE SharedArray counts() { return table(0); }
  static TW_DEVICE SharedArray by_rank() { return table(1); }
  static TW_DEVICE SharedArray bucket_counts() { return table(2); }  // [overall rank][bucket]
  static TW_DEVICE SharedArray bits() { return table(3); }           // [offset][bucket]

  /// The place of the `own`-th count in a stable sort, largest first. The counts lie `Apart` apart.
  template <int Apart>
  static TW_DEVICE u32 rank_of(SharedArray counts, u32 own) {
    const u32 own_count = counts.get(own * Apart);
    u32 before = 0;
#pragma unroll
    for (u32 other = 0; other < volume; ++other)
      before += u32(counts.get(other * Apart) + u32(other < own) > own_count);
    return before;
  }

  TW_DEVICE void rank_offsets() const {
    const u32 v = threadIdx.x;
    counts().set(v, this->sort_array(this->layout.sorting.offset_counts).get(v));
    store_shared(bucket_counts().at(2 * v), Bits<8>{});
    __syncthreads();
    if (v < volume) {
      const u32 rank = rank_of<1>(counts(), v);
      by_rank().set(rank, v);
      if constexpr (!has_buckets) bits().set(v, 1U << rank * key_bits_of(volume) / volume);
    }
    __syncthreads();
  }

  /// The rarest offsets are not counted, so they keep their ranks.
  static TW_DEVICE void rank_in_buckets(const u32 (*sample)[mask_words], const u32* rarest) {
    const auto lanes_with = [&](int i, u32 v) { return __ballot_sync(~0U, (sample[i][0] & 1U << v) != 0); };
    u32 members[samples];  // Of this lane's bucket.
#pragma unroll
    for (int i = 0; i < samples; ++i) {
      members[i] = ~0U;
#pragma unroll
      for (int bit = 0; bit < bucket_bits; ++bit)
        members[i] &= lanes_with(i, rarest[bit]) ^ ((lane_index() >> bit & 1) - 1);
    }
#pragma unroll 2
    for (u32 rank = 0; rank < volume - bucket_bits; ++rank) {
      const u32 v = by_rank().get(rank);
      u32 count = 0;
#pragma unroll
      for (int i = 0; i < samples; ++i) count += __popc(members[i] & lanes_with(i, v));
      atomic_add_shared(bucket_counts().at(rank * buckets + lane_index()), count);
    }
    __syncthreads();
#pragma unroll 1
    for (u32 rank = threadIdx.x / warp_threads; rank < volume; rank += map_warps) {
      bits().set(by_rank().get(rank) * buckets + lane_index(),
                 1U << rank_of<buckets>({bucket_counts().at(lane_index())}, rank));
    }
    __syncthreads();
  }
};

}  // namespace tilewright
