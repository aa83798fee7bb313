// The one mainloop of the `warp` family.
//
// While a stage is multiplied, the one `stages - 1` ahead is loaded. The multiplication runs one step behind the
// fragments, across the barrier too, so the last step of a stage hides the first loads of the next. That step
// stands at the top of the loop, because ptxas would otherwise move it above the barrier.
#pragma once

#include "templates/warp/cores.cuh"

namespace tilewright {

/// `a` and `b` are TileCopys, which must stay in bounds if they are advanced past `stages` stages.
template <class K, class Core, class CopyA, class CopyB>
TW_DEVICE void run_mainloop(Core& core, CopyA& a, CopyB& b, int stages) {
  constexpr WarpSpec spec = K::spec;
  // With room to spare, copies are spread over the steps rather than queued at once.
  constexpr int shares = spec.stages > 2 ? ceil_div(spec.steps, 2) : 1;
  const u32 pipeline = shared_base();
  const auto start = [&](u32 slot, int share, int of) {
    a.start(pipeline + slot, share, of);
    b.start(pipeline + slot + spec.a_tile.bytes, share, of);
  };
  const auto finish = [&](u32 slot) {
    a.finish(pipeline + slot);
    b.finish(pipeline + slot + spec.a_tile.bytes);
    commit_copies();
    // The next loads into registers go between two barriers. Any earlier they would need registers of their own,
    // and any later ptxas would move them down to their use.
    if constexpr (!K::spec.a_tile.async || !K::spec.b_tile.async) __syncwarp();
    a.prime();
    b.prime();
  };

  a.prime();
  b.prime();
#pragma unroll 1
  for (int stage = 0; stage < spec.stages - 1; ++stage) {
    start(stage * spec.stage_bytes, 0, 1);
    finish(stage * spec.stage_bytes);
  }

  u32 reading = 0;
  u32 writing = (spec.stages - 1) * spec.stage_bytes;
  typename Core::Fragments fragments[2] = {};
#pragma unroll 1
  for (int stage = 0; stage < stages; ++stage) {
    wait_for_copies<spec.stages - 2>();
    __syncthreads();  // This stage is complete, and all have read the last one, which refills now.
#pragma unroll
    for (int step = 0; step < spec.steps; ++step) {
      core.load(fragments[step % 2], pipeline + reading, pipeline + reading + spec.a_tile.bytes, step);
      if (step < shares) start(writing, step, shares);
      core.multiply(fragments[(step + 1) % 2]);
      if constexpr (is_fp8(spec.type)) {
        if ((step + 1) % spec.promoted_steps == 0) core.promote();
      }
    }
    if constexpr (spec.steps == 1) fragments[1] = fragments[0];
    finish(writing);
    writing = reading;
    reading = reading == (spec.stages - 1) * spec.stage_bytes ? 0 : reading + spec.stage_bytes;
  }
  core.multiply(fragments[1]);
  if constexpr (is_fp8(spec.type)) core.promote();
  wait_for_copies<0>();
  __syncthreads();  // The epilogue takes over the pipeline's memory.
}

}  // namespace tilewright
