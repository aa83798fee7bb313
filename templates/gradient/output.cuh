// Where the sums of a weight gradient go.
#pragma once

#include "templates/parts/element.cuh"
#include "templates/parts/vector.cuh"
#include "templates/spec/gradient.cuh"

namespace tilewright {

/// Stores `Count` neighbours along m in dw, which is [k][volume][c]. `m` is a multiple of Count.
template <class K, Type Out, int Count>
TW_DEVICE void store_gradient(u64 dw, u32 m, u32 col, const float (&sums)[Count], bool exists) {
  constexpr SparseGeometry g = K::geometry;
  constexpr int out_bytes = bytes_of(Out);
  constexpr int align_bytes = power_of_two_in(i64{g.c} * out_bytes, max_of(g.pointer_align_bytes, out_bytes));
  constexpr u32 padded_channels = g.offset_bytes / bytes_of(g.type);
  const u32 offset = m / padded_channels;
  const u32 channel = m % padded_channels;
  const Span span{((u64{col} * g.volume + offset) * g.c + channel) * out_bytes, (g.c - int(channel)) * out_bytes,
                  exists && offset < g.volume};
  store_pieces<align_bytes>(dw, span, to_bits<Out>(sums));
}

}  // namespace tilewright
