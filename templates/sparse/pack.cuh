// Packs a sparse convolution's weights, with a thread for each element of the result. SparseGeometry describes that.
#pragma once

#include "templates/parts/slices.cuh"
#include "templates/spec/pack.cuh"
#include "templates/spec/sparse.cuh"

namespace tilewright {

/// `K::layout` is the WeightLayout, and `K::filter` the SparseFilter.
template <class K>
TW_DEVICE u64 stated_index(u64 v, u64 channel, u64 col) {
  constexpr SparseGeometry g = K::geometry;
  constexpr SparseFilter filter = K::filter;
  if constexpr (K::layout == WeightLayout::krsc) return (col * g.volume + v) * g.c + channel;
  if constexpr (K::layout == WeightLayout::kcrs) return (col * g.c + channel) * g.volume + v;
  return ((K::layout == WeightLayout::torchsparse ? filter.torchsparse_offset(int(v)) : v) * g.c + channel) * g.k + col;
}

template <class K>
TW_DEVICE void pack_sparse_weights(const PackParameters& parameters) {
  constexpr SparseGeometry g = K::geometry;
  constexpr int element_bytes = bytes_of(g.type);
  constexpr u32 channels = g.offset_bytes / element_bytes;
  follow_previous_kernel();
  const u64 byte = (u64{blockIdx.x} * pack_threads + threadIdx.x) * element_bytes;
  const bool in_plane = g.sliced && byte >= g.planes_offset;
  const u64 place = in_plane ? (byte - g.planes_offset) % g.plane_bytes : byte;
  const u64 row_bytes = in_plane ? g.depth_bytes : g.packed_row_bytes;
  const u64 across = place % row_bytes / element_bytes;
  const u64 down = place / row_bytes;
  const u64 col = g.k_major_weights || in_plane ? down : across;
  const u64 depth = g.k_major_weights || in_plane ? across : down;
  Bits<element_bytes> weight = load_global<element_bytes>(
      parameters.from + stated_index<K>(depth / channels, depth % channels, col) * element_bytes,
      depth / channels < g.volume && col < g.k && depth % channels < g.c);
  if constexpr (K::rounds_to_tf32) weight.reg[0] = round_to_tf32(weight.reg[0]);
  if (in_plane) weight.reg[0] = sliced_for_plane(weight.reg[0], int((byte - g.planes_offset) / g.plane_bytes));
  store_global(parameters.to + byte, weight, byte < g.packed_weights_bytes);
}

}  // namespace tilewright
