// Shares the work of a weight gradient out among blocks. Every block works out the same schedule from the map alone,
// so the order of every sum is the same in each run.
//
// Offsets differ widely in their rows. The strips are therefore weighed and laid end to end, and each share is an equal
// stretch of that line. A strip's tiles are scattered evenly over its part of the line, so that all blocks sweep the
// whole map together, and find in L2 what the others have read.
#pragma once

#include "templates/gradient/strip.cuh"

namespace tilewright {

/// A block takes those tiles of a strip that fall in [first, end), of `length` places.
struct Stretch {
  u32 first = 0, end = 1, length = 1;

  /// Multiples of the golden ratio leave the most even gaps.
  TW_DEVICE bool takes(u32 rank) const { return u32(u64{rank * 0x9e3779b9U} * length >> 32) - first < end - first; }
};

/// Made and used by a whole block.
template <class K>
class Shares {
  static constexpr GradientSpec spec = K::spec;
  static constexpr int samples = ceil_div(1024, spec.threads);  // Of each thread.

 public:
  TW_DEVICE explicit Shares(const TileRecords<K>& records) {
    const u32 step = max_of(ceil_div(records.count(), samples * spec.threads), 1U);
    start_weight_ = ceil_div(spec.strip_weight, step);
    for (u32 strip = threadIdx.x; strip < spec.strips; strip += spec.threads) ends().set(strip, start_weight_ + 1);
    __syncthreads();
    weigh(records, step);
    __syncthreads();
    if (threadIdx.x < warp_threads) lay_end_to_end();
    __syncthreads();
    length_ = max_of(ceil_div(ends().get(spec.strips - 1), gridDim.x / spec.col_tiles), start_weight_);
  }

  static TW_DEVICE u32 own() { return blockIdx.x / spec.col_tiles; }

  /// This block's strips are from the first to before the end.
  TW_DEVICE u32 first_strip() const { return strips_that_end_by(own() * length_); }
  TW_DEVICE u32 end_strip() const {
    return min_of<u32>(strips_that_end_by((own() + 1) * length_ - 1) + 1, spec.strips);
  }

  /// A strip begins with places that have no tiles. They stand for the time that a block needs to change strips.
  TW_DEVICE Stretch stretch_of(u32 strip) const {
    const u32 first = start_of(strip) + start_weight_;
    const u32 end = ends().get(strip);
    return {clamp_to(own() * length_, first, end) - first, clamp_to((own() + 1) * length_, first, end) - first,
            end - first};
  }

  /// For the second launch. See GradientParts.
  TW_DEVICE void write(u64 workspace) const {
    for (u32 strip = threadIdx.x; strip < spec.strips; strip += spec.threads)
      store_global(workspace + u64{8} * strip, Bits<8>{start_of(strip) / length_, (ends().get(strip) - 1) / length_});
  }

 private:
  static TW_DEVICE SharedArray ends() { return {shared_base() + spec.ends_offset}; }
  static TW_DEVICE u32 start_of(u32 strip) { return strip == 0 ? 0 : ends().get(strip - 1); }

  static TW_DEVICE void weigh(const TileRecords<K>& records, u32 step) {
    Bits<8> masks[samples] = {};
    u32 loaded_word = absent;
#pragma unroll 1
    for (Strip<K> strip{0}; strip.index < spec.strips; ++strip.index) {
      if (strip.first_offset() / 32 != loaded_word) {
        loaded_word = strip.first_offset() / 32;
#pragma unroll
        for (int i = 0; i < samples; ++i)
          masks[i] = records.masks((i * spec.threads + threadIdx.x) * step, strip.first_offset());
      }
      u32 weight = 0;
#pragma unroll
      for (const Bits<8> each : masks) {
        const u32 live = strip.live_offsets(each);
        weight += live == 0 ? 0 : spec.stage_weight + spec.offset_weight * __popc(live);
      }
      atomic_add_shared(ends().at(strip.index), weight);
    }
  }

  static TW_DEVICE void lay_end_to_end() {
    u32 before = 0;
#pragma unroll 1
    for (u32 strip = lane_index(); strip < round_up(spec.strips, warp_threads); strip += warp_threads) {
      const u32 end = before + sum_through_lane(strip < spec.strips ? ends().get(strip) : 0);
      if (strip < spec.strips) ends().set(strip, end);
      before = __shfl_sync(~0U, end, warp_threads - 1);
    }
  }

  static TW_DEVICE u32 strips_that_end_by(u32 place) {
    u32 count = 0;
#pragma unroll 1
    for (u32 strip = lane_index(); strip < round_up(spec.strips, warp_threads); strip += warp_threads)
      count += __popc(__ballot_sync(~0U, strip < spec.strips && ends().get(strip) <= place));
    return count;
  }

  u32 start_weight_, length_;
};

/// The tiles that a block multiplies for a strip, in shared memory, as many at a time as fit. Used by a whole block.
template <class K>
class TileList {
  static constexpr GradientSpec spec = K::spec;
  static constexpr int items = min_of(ceil_div(2048, spec.threads), 8);  // Records of each thread in a batch.

 public:
  struct Entry {
    u32 tile, offsets;
  };

  TW_DEVICE TileList(const TileRecords<K>& records, Strip<K> strip, Stretch stretch)
      : records_(records), strip_(strip), stretch_(stretch) {}

  /// The vote here and the shuffle in refill() tell the compiler that the whole warp agrees.
  TW_DEVICE bool has_more() const { return __any_sync(~0U, first_record_ < records_.count()); }
  TW_DEVICE int size() const { return int(size_); }

  /// Outside the list, an entry has no offsets.
  TW_DEVICE Entry operator[](int index) const {
    const Bits<8> entry = load_shared<8>(place_of(u32(index) % listed_tiles));
    return {entry.reg[0], u32(index) < size_ ? entry.reg[1] : 0};
  }

  /// Lists the next tiles.
  TW_DEVICE void refill() {
    size_ = 0;
#pragma unroll 1
    while (has_more() && size_ < listed_tiles) size_ = __shfl_sync(~0U, size_ + add_batch(), 0);
    __syncthreads();
  }

 private:
  struct Sum {
    u32 before, total;  // Of the threads before this one, and of all.
  };

  static TW_DEVICE u32 place_of(u32 index) { return shared_base() + spec.list_offset + 8 * index; }

  /// Calls take turns with two buffers, so that one barrier is enough.
  static TW_DEVICE Sum sum_over_block(u32 value, int buffer) {
    const SharedArray sums{shared_base() + spec.sums_offset + 4 * spec.warps * buffer};
    const u32 through = sum_through_lane(value);
    if (lane_index() == warp_threads - 1) sums.set(threadIdx.x / warp_threads, through);
    __syncthreads();
    Sum sum{through - value, 0};
#pragma unroll
    for (u32 warp = 0; warp < spec.warps; ++warp) {
      const u32 of_warp = sums.get(warp);
      sum.before += warp < threadIdx.x / warp_threads ? of_warp : 0;
      sum.total += of_warp;
    }
    return sum;
  }

  /// Returns how many tiles it has added. A batch that does not fit is read again for the next list.
  TW_DEVICE u32 add_batch() {
    Entry entries[items];
    Bits<8> masks[items];
#pragma unroll
    for (int i = 0; i < items; ++i) {
      const u32 record = first_record_ + i * spec.threads + threadIdx.x;
      entries[i].tile = records_.tile(record);
      masks[i] = records_.masks(record, strip_.first_offset());
    }
    u32 live = 0;
#pragma unroll
    for (int i = 0; i < items; ++i) {
      entries[i].offsets = strip_.live_offsets(masks[i]);
      live += u32(entries[i].offsets != 0);
    }
    const Sum ranks = sum_over_block(live, 0);
    u32 rank = first_rank_ + ranks.before;
    u32 taken = 0;
#pragma unroll
    for (Entry& entry : entries) {
      if (entry.offsets != 0 && !stretch_.takes(rank++)) entry.offsets = 0;
      taken += u32(entry.offsets != 0);
    }
    const Sum places = sum_over_block(taken, 1);
    const u32 room = listed_tiles - size_;
    u32 place = places.before - already_listed_;
#pragma unroll
    for (const Entry entry : entries) {
      if (entry.offsets != 0 && place < room) store_shared(place_of(size_ + place), Bits<8>{entry.tile, entry.offsets});
      place += u32(entry.offsets != 0);
    }
    const u32 added = min_of(places.total - already_listed_, room);
    already_listed_ += added;
    if (already_listed_ == places.total) {
      already_listed_ = 0;
      first_record_ += items * spec.threads;
      first_rank_ += ranks.total;
    }
    return added;
  }

  const TileRecords<K>& records_;
  Strip<K> strip_;
  Stretch stretch_;
  u32 size_ = 0;
  u32 first_record_ = 0, first_rank_ = 0, already_listed_ = 0;  // Of the next batch.
};

}  // namespace tilewright
