// f32 on bf16 tensor cores, which docs/arithmetic.md describes. A value is the exact sum of three bf16 slices, x0 + x1
// + x2, and six of the nine products of two values' slices matter. A register holds two slices of one value, so three
// instructions make all six, and a tile of slices has the shape of the f32 tile:
//
//   (x2, x0) . (y0, y2)  +  (x1, x1) . (y0, y1)  +  (x0, x0) . (y0, y1)
//
// X is sliced in registers. Y is sliced beforehand, into a plane of (y0, y1) and a plane of (y0, y2).
#pragma once

#include "templates/spec/base.cuh"

namespace tilewright {

constexpr int slice_planes = 2;
constexpr int slice_passes = 3;

/// Values are scaled first, so that not even the slices of a subnormal are subnormal. What then overflows shows as a
/// sum that is not finite, and is made again without tensor cores.
constexpr float slice_scale = 0x1p24F;
constexpr float slice_product_scale = 1 / (slice_scale * slice_scale);

/// Tensor cores truncate, so a sum is promoted after at most so many steps of eight products.
constexpr int max_sliced_steps = 4;

/// The error of a short sum is that of one promotion, which FFMA's reaches only at about this depth.
constexpr int least_sliced_depth = 64;

/// Whether tensor cores may make a problem's products this way.
constexpr bool allows_slices(Type type, Math math, i64 depth) {
  return type == Type::f32 && math == Math::native && depth >= least_sliced_depth;
}

/// Beside the accumulators, for `steps` steps of a slab that is `width` columns wide.
constexpr int slicing_registers(int width, int steps) { return width / 2 + 4 * slice_passes * steps; }

}  // namespace tilewright
