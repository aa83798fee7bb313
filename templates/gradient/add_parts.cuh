// The second launch of a split weight gradient. It adds the parts of each sum in a fixed order, so that every run gives
// the same bits. Several threads, its lanes, take turns with the parts of four neighbouring sums.
#pragma once

#include "templates/gradient/output.cuh"

namespace tilewright {

/// `K::parts` are the GradientParts, and `K::out` is the type of dw.
template <class K>
TW_DEVICE void add_gradient_parts(const GradientParameters& parameters) {
  constexpr GradientParts parts = K::parts;
  constexpr u32 col_vectors = K::geometry.depth_bytes / bytes_of(K::geometry.type) / 4;
  constexpr int in_flight = 8;
  const u32 lanes = parameters.lanes;
  const u32 block_vectors = add_parts_threads / lanes;
  const u32 lane = threadIdx.x / block_vectors;
  const u32 vector = blockIdx.x * block_vectors + threadIdx.x % block_vectors;
  const u32 col = vector / col_vectors;
  const u32 m = vector % col_vectors * 4;
  const u32 strip = m / parts.m;
  const bool exists = col < parts.k;
  follow_previous_kernel();

  const Bits<8> shares = load_global<8>(parameters.workspace + u64{8} * strip);
  const u64 first_part = parameters.workspace + (u64{col} * parts.m + m % parts.m) * 4;
  float sums[4] = {};
  const auto add = [&](Vector part) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += from_bits<Type::f32>(part, i);
  };
#pragma unroll 1
  for (u32 share = shares.reg[0] + lane; exists && share <= shares.reg[1]; share += in_flight * lanes) {
    Vector loaded[in_flight];
#pragma unroll
    for (u32 i = 0; i < in_flight; ++i) {
      const u32 each = share + i * lanes;
      loaded[i] = load_global<vector_bytes>(first_part + parts.offset(each + strip), each <= shares.reg[1]);
    }
#pragma unroll
    for (const Vector part : loaded) add(part);
  }

  const u32 own_place = shared_base() + threadIdx.x * vector_bytes;
  if (lane != 0) store_shared(own_place, to_bits<Type::f32>(sums));
  __syncthreads();
  if (lane != 0) return;
#pragma unroll 4
  for (u32 other = 1; other < lanes; ++other)
    add(load_shared<vector_bytes>(own_place + other * block_vectors * vector_bytes));
#pragma unroll
  for (float& sum : sums) sum *= parameters.scalars.alpha;
  store_gradient<K, K::out>(parameters.dw, m, col, sums, exists);
}

}  // namespace tilewright
