// The weight gradient's core in the `warp` family. A band is a warp's share of m. `K::warp` is a WarpSpec.
#pragma once

#include "templates/gradient/kernel.cuh"
#include "templates/warp/cores.cuh"

namespace tilewright {

template <class K>
class WarpGradientCore {
  struct Warp {
    static constexpr WarpSpec spec = K::warp;
  };
  using Inner = decltype(make_core<Warp>());
  static constexpr WarpSpec spec = K::warp;

  Inner inner_;
  u32 band_offsets_;

 public:
  static constexpr int rows = Inner::rows;
  static constexpr int cols = Inner::cols;
  static constexpr u32 row(int i) { return spread(8, spec.a_tile.run, i, 0); }
  static constexpr u32 col(int j) { return Inner::col(j); }

  u32 first_row = inner_.warp_row + inner_.first_row * spec.a_tile.run;
  u32 first_col = inner_.warp_col + inner_.first_col;

  TW_DEVICE explicit WarpGradientCore(Strip<K> strip)
      : band_offsets_(strip.band_offsets(inner_.warp_row / spec.warp_m)) {}

  static TW_DEVICE void publish() {}
  static TW_DEVICE void start(u32 /*stage*/, u32 /*offsets*/) {}

  TW_DEVICE void finish(u32 stage, u32 offsets) {
    if (!__any_sync(~0U, (offsets & band_offsets_) != 0)) return;  // The vote tells the compiler that the warp agrees.
    const u32 x = Gathered<K, Features::x>::address(stage);
    const u32 dy = Gathered<K, Features::dy>::address(stage);
    typename Inner::Fragments fragments[2];
    inner_.load(fragments[0], x, dy, 0);
#pragma unroll
    for (int step = 0; step < spec.steps; ++step) {
      if (step + 1 < spec.steps) inner_.load(fragments[(step + 1) % 2], x, dy, step + 1);
      inner_.multiply(fragments[step % 2]);
    }
  }

  TW_DEVICE float at(int i, int j) const { return inner_.at(i, j); }
};

}  // namespace tilewright
