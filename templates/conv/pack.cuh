// Packs a convolution's weights, a block per output channel. Geometry describes the result.
#pragma once

#include "templates/parts/slices.cuh"
#include "templates/spec/conv.cuh"
#include "templates/spec/pack.cuh"

namespace tilewright {

/// The weight of `col` for `tap` and channel `channel` of its fused group: an integer's value, or a float's bits.
/// Zero where there is none. `K::layout` is the WeightLayout.
template <class K>
TW_DEVICE int stated_weight(u64 weights, int col, int tap, int channel) {
  constexpr Geometry g = K::geometry;
  constexpr int channels = g.c / g.stated_groups;
  const int own = col / g.group_k * g.group_c + channel - col / (g.k / g.stated_groups) * channels;
  if (col >= g.k || own < 0 || own >= channels) return 0;
  const u64 index =
      u64(col) * g.taps * channels + (K::layout == WeightLayout::krsc ? tap * channels + own : own * g.taps + tap);
  const u32 bits = load_global<bytes_of(g.type)>(weights + index * bits_of(g.type) / 8).reg[0];
  if constexpr (is_nibble(g.type)) return int(bits << (28 - index % 2 * 4)) >> 28;
  return is_float(g.type) ? int(bits) : int(bits << 24) >> 24;
}

/// Packs one element of a column's row of the matrix, or one byte of u4, and returns the sum of its weights.
template <class K>
TW_DEVICE int pack_unit(const PackParameters& parameters, int col, int unit) {
  constexpr Geometry g = K::geometry;
  constexpr int unit_bytes = bytes_of(g.type);
  const int byte = unit * unit_bytes;
  const int in_segment = byte % g.segment_pitch;
  const int tap =
      g.merges_taps ? byte / g.segment_pitch * g.x.filter + in_segment / g.pixel_bytes : byte / g.segment_pitch;
  const int channel = in_segment % g.group_bytes * 8 / bits_of(g.type);
  const bool exists = in_segment < g.segment_bytes;
  const int even = exists ? stated_weight<K>(parameters.from, col, tap, channel) : 0;
  const int odd = exists && is_nibble(g.type) ? stated_weight<K>(parameters.from, col, tap, channel + 1) : 0;
  const i64 row = i64{col} * g.depth_bytes;
  store_global(parameters.to + g.matrix_offset + row + byte,
               Bits<unit_bytes>{is_nibble(g.type) ? u32((even & 15) + 16 * odd) : u32(even)});
  if constexpr (g.has_widened) {
    const u64 widened = parameters.to + g.widened_offset + 2 * row + byte / 32 * 64 + byte % 32;
    store_global(widened, Bits<1>{u32(16 * even)});
    store_global(widened + 32, Bits<1>{u32(odd)});
  }
#pragma unroll
  for (int plane = 0; plane < slice_planes && g.sliced; ++plane) {
    store_global(parameters.to + g.widened_offset + plane * g.matrix_bytes + row + byte,
                 Bits<4>{sliced_for_plane(u32(even), plane)});
  }
  return is_float(g.type) ? 0 : even + odd;
}

template <class K>
TW_DEVICE void pack_weights(const PackParameters& parameters) {
  constexpr Geometry g = K::geometry;
  constexpr int unit_bytes = bytes_of(g.type);
  const int col = int(blockIdx.x);
  follow_previous_kernel();
  u32 sum = 0;
  for (int unit = int(threadIdx.x); unit < (g.depthwise ? g.taps : g.depth_bytes / unit_bytes); unit += pack_threads) {
    if constexpr (g.depthwise) {
      const int weight = stated_weight<K>(parameters.from, col, unit, 0);
      store_global(parameters.to + g.matrix_offset + (i64{unit} * g.packed_cols + col) * unit_bytes,
                   Bits<unit_bytes>{u32(weight)});
      sum += is_float(g.type) ? 0 : weight;
    } else {
      sum += pack_unit<K>(parameters, col, unit);
    }
  }
  store_shared(shared_base() + 4 * threadIdx.x, Bits<4>{sum});
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int thread = 1; thread < pack_threads; ++thread) sum += load_shared<4>(shared_base() + 4 * thread).reg[0];
  store_global(parameters.to + 4 * u64(col), Bits<4>{sum});
}

}  // namespace tilewright
