// The weight gradient's core in the `warpgroup` family. A band is a slab, and wgmma runs while the threads copy.
//
// Both operands have the summed rows outermost, which wgmma takes only of 16-bit types. So f32 comes as planes of bf16
// slices: three, of whose products six matter, or for tf32 two, with three products.
#pragma once

#include "templates/gradient/kernel.cuh"
#include "templates/warpgroup/accumulators.cuh"
#include "templates/warpgroup/descriptor.cuh"

namespace tilewright {

template <class K, class Wgmma>
class WarpgroupGradientCore {
  static constexpr GradientSpec spec = K::spec;
  static constexpr int slabs = spec.tile.m / slab_rows / (spec.warps / 4);  // Of one warpgroup.
  static constexpr int steps = spec.tile.rows / 16;
  // Tensor cores truncate, so each stage's sum of exact products is promoted.
  static constexpr bool promotes = spec.slices == 3;
  using Accumulators = WarpgroupAccumulators<float, slabs, spec.tile.n, 1, false>;
  using X = Gathered<K, Features::x>;
  using Dy = Gathered<K, Features::dy>;

  Accumulators acc_, promoted_;
  // The shuffle tells the compiler that the whole warp agrees.
  u32 first_slab_ = __shfl_sync(~0U, threadIdx.x / warpgroup_threads, 0) * slabs;
  u32 slab_offsets_[slabs];

 public:
  static constexpr int rows = Accumulators::rows;
  static constexpr int cols = Accumulators::cols;
  static constexpr u32 row(int i) { return Accumulators::row(i); }
  static constexpr u32 col(int j) { return Accumulators::col(j); }

  u32 first_row = first_slab_ * slab_rows + acc_.first_row;
  u32 first_col = acc_.first_col;

  TW_DEVICE explicit WarpgroupGradientCore(Strip<K> strip) {
    acc_.clear();
    acc_.template pin<Wgmma>();
    promoted_.clear();
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) slab_offsets_[slab] = strip.band_offsets(first_slab_ + slab);
  }

  static TW_DEVICE void publish() { publish_to_async_units(); }

  TW_DEVICE void start(u32 stage, u32 offsets) {
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) {
      if (!is_live(slab, offsets)) continue;
      begin_wgmma_group();
      multiply(stage, slab);
      commit_wgmma_group();
    }
  }

  TW_DEVICE void finish(u32 /*stage*/, u32 offsets) {
    acc_.template wait<Wgmma>();
#pragma unroll
    for (int slab = 0; slab < slabs && promotes; ++slab) {
      if (!is_live(slab, offsets)) continue;
#pragma unroll
      for (int i = 0; i < spec.tile.n / 2; ++i) promoted_.slabs[slab][i] += acc_.slabs[slab][i];
    }
  }

  TW_DEVICE float at(int i, int j) { return promotes ? promoted_.at(i, j) : acc_.at(i, j); }

 private:
  TW_DEVICE bool is_live(int slab, u32 offsets) const { return __any_sync(~0U, (offsets & slab_offsets_[slab]) != 0); }

  /// The smallest products come first, before the sum has grown.
  TW_DEVICE void multiply(u32 stage, int slab) {
    bool adds = !promotes;
#pragma unroll
    for (int order = spec.slices - 1; order >= 0; --order) {
#pragma unroll
      for (int i = 0; i < (order + 1) * steps; ++i) {
        const u32 x = X::address(stage, i / steps) + (first_slab_ + slab) * X::Tile::panel_bytes;
        Wgmma::multiply(acc_.slabs[slab], descriptor<typename X::Tile, false>(x, i % steps),
                        descriptor<typename Dy::Tile, false>(Dy::address(stage, order - i / steps), i % steps), adds);
        adds = true;
      }
    }
  }
};

}  // namespace tilewright
