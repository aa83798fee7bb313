// Arrays of u32 in global and in shared memory.
#pragma once

#include "templates/ptx/core.cuh"

namespace tilewright {

struct GlobalArray {
  u64 address;

  TW_DEVICE u64 at(u64 index) const { return address + 4 * index; }
  TW_DEVICE u32 get(u64 index, bool wanted = true, u32 otherwise = 0) const {
    return load_global<4>(at(index), wanted, otherwise).reg[0];
  }
  TW_DEVICE void set(u64 index, u32 value, bool wanted = true) const {
    store_global(at(index), Bits<4>{value}, wanted);
  }
};

struct SharedArray {
  u32 address;

  TW_DEVICE u32 at(u32 index) const { return address + 4 * index; }
  TW_DEVICE u32 get(u32 index) const { return load_shared<4>(at(index)).reg[0]; }
  TW_DEVICE void set(u32 index, u32 value) const { store_shared(at(index), Bits<4>{value}); }
};

TW_DEVICE u32 lane_index() { return threadIdx.x % warp_threads; }

/// Of this lane's value and those of all lanes before it.
TW_DEVICE u32 sum_through_lane(u32 value) {
#pragma unroll
  for (u32 distance = 1; distance < warp_threads; distance *= 2) {
    const u32 earlier = __shfl_sync(~0U, value, int(lane_index() - distance));
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

/// How many of the `lanes`, a mask, come before this one.
TW_DEVICE u32 lanes_before(u32 lanes) { return __popc(lanes & ((1U << lane_index()) - 1)); }

}  // namespace tilewright
