// One sum of an f32 convolution by FFMA, for what slices cannot carry. `K::geometry` is the Geometry.
#pragma once

#include "templates/spec/conv.cuh"
#include "templates/warpgroup/sliced_products.cuh"

namespace tilewright {

/// `at.batch` is the group. It is 0 outside the output.
template <class K>
TW_DEVICE float plain_sum(const ConvParameters& parameters, int rows, Origin at) {
  constexpr Geometry g = K::geometry;
  if (at.row >= u32(rows) || at.col >= g.group_k) return 0;
  const Corner corner = g.corner(at.row);
  const u64 weights = parameters.weights + g.matrix_offset + i64{at.batch * g.group_k + at.col} * g.depth_bytes;
  float sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < g.taps; ++tap) {
    const int down = tap / g.x.filter * g.y.dilation;
    const int across = tap % g.x.filter * g.x.dilation;
    const i64 pixel = corner.pixel + i64{down} * g.x.size + across;
    const u64 input = parameters.input + pixel * g.pixel_bytes + i64{at.batch} * g.group_bytes;
    const int byte =
        g.merges_taps ? tap / g.x.filter * g.segment_pitch + across * g.pixel_bytes : tap * g.segment_pitch;
    sum = add_plain_products(sum, {g.inside(corner.y + down, corner.x + across) ? input : 0}, {weights + byte},
                             g.group_c);
  }
  return sum;
}

}  // namespace tilewright
