// Packs a sparse convolution's weights, with a thread for each element of the result. SparseGeometry describes that.
#pragma once

#include "templates/parts/slices.cuh"
#include "templates/spec/pack.cuh"
#include "templates/spec/sparse.cuh"

namespace tilewright {

/// `K::layout` is the WeightLayout, and `K::filter` the SparseFilter. The weights are those of a layer from `c`
/// channels to `k`.
template <class K>
TW_DEVICE u64 stated_index(u64 v, u64 channel, u64 c, u64 col, u64 k) {
  constexpr SparseFilter filter = K::filter;
  if constexpr (K::layout == WeightLayout::krsc) return (col * filter.volume() + v) * c + channel;
  if constexpr (K::layout == WeightLayout::kcrs) return (col * c + channel) * filter.volume() + v;
  return ((K::layout == WeightLayout::torchsparse ? filter.torchsparse_offset(int(v)) : v) * c + channel) * k + col;
}

/// For an input gradient, `K::transposes` swaps the channels and the columns, and `K::mirrors` reverses the offsets.
/// `K::stored` is the type of the caller's weights.
template <class K>
TW_DEVICE auto load_weight(u64 weights, u64 offset, u64 channel, u64 col) {
  constexpr SparseGeometry g = K::geometry;
  constexpr int stored_bytes = bytes_of(K::stored);
  const u64 v = K::mirrors ? g.volume - 1 - offset : offset;
  const u64 index =
      K::transposes ? stated_index<K>(v, col, g.k, channel, g.c) : stated_index<K>(v, channel, g.c, col, g.k);
  const auto weight =
      load_global<stored_bytes>(weights + index * stored_bytes, offset < g.volume && col < g.k && channel < g.c);
  if constexpr (K::stored == g.type) {
    return weight;
  } else {
    const float value[1] = {from_bits<K::stored>(weight)};
    return to_bits<K::geometry.type>(value);
  }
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
  Bits<element_bytes> weight = load_weight<K>(parameters.from, depth / channels, depth % channels, col);
  if constexpr (K::rounds_to_tf32) weight.reg[0] = round_to_tf32(weight.reg[0]);
  if (in_plane) weight.reg[0] = sliced_for_plane(weight.reg[0], int((byte - g.planes_offset) / g.plane_bytes));
  store_global(parameters.to + byte, weight, byte < g.packed_weights_bytes);
}

}  // namespace tilewright
