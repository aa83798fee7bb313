// Fetches a small problem's inputs into L2 while the previous kernel ends. L2 is coherent, so this is safe even if
// that kernel is still writing them. Blocks divide the bytes among them: lines that many ask for arrive slowly.
#pragma once

#include "templates/ptx/core.cuh"

namespace tilewright {

/// Called by `threads` threads of every block.
TW_DEVICE void prefetch_share(u64 address, u32 bytes, u32 thread, u32 threads) {
  constexpr u32 granule_bytes = 64;
#pragma unroll 1
  for (u64 byte = (u64{blockIdx.x} * threads + thread) * granule_bytes; byte < bytes;
       byte += u64{gridDim.x} * threads * granule_bytes) {
    prefetch_to_l2(address + byte);
  }
}

}  // namespace tilewright
