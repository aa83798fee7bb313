// What each GPU architecture has and can do. Host code asks here, and never compares an architecture's number.
#pragma once

namespace tilewright {

struct Architecture {
  /// Dense multiply-adds of one SM in one cycle.
  struct Rates {
    int f32;  // Of the scalar cores.
    int f16, s8;
    /// The f16 rate that the cost model starts from. It is below the peak where that takes tcgen05, which no kernel
    /// uses.
    int usable_f16;
  };

  struct Features {
    bool async_copy = false;  // cp.async
    bool tf32 = false;
    bool fp8 = false;
    bool int4_mma = false;            // Without it, ptxas emulates the instruction.
    bool full_rate_mma_sync = false;  // Without it, the tensor cores' peak takes a later instruction.
    bool wgmma = false;
    bool clusters = false;
    bool bulk_prefetch = false;  // cp.async.bulk.prefetch
    bool dependent_launch = false;
  };

  int number;  // 90 for sm_90.
  int shared_kib_per_block, shared_kib_per_sm;
  int threads_per_sm;
  Rates rates;
  Features has;
};

constexpr int oldest_architecture = 75;

/// One that the table lacks is taken for the nearest before it, less the instructions that only that one has.
Architecture architecture_numbered(int number);

}  // namespace tilewright
