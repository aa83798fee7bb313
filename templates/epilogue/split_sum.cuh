// The end of a split sum whose parts were left in the workspace: adds them in a fixed order, so that every run gives
// the same bits, then applies the rule and stores the results.
#pragma once

#include "templates/epilogue/tile_store.cuh"

namespace tilewright {

/// Finishes the four neighbouring columns from `at`. `load_part(i)` gives part i of their sums.
/// `E::value` is an EpilogueSpec.
template <class E, Type SumType, class LoadPart>
TW_DEVICE void finish_split_sum(const EpilogueArguments& arguments, const OutputShape& shape, Origin at,
                                u32 parts, LoadPart load_part) {
  using Arithmetic = EpilogueRule<E>;
  constexpr Type out = E::value.out;
  constexpr int out_bytes = bytes_of(out);
  constexpr int in_flight = 8;
  constexpr int run = min_of(4, E::value.align_bytes / out_bytes);  // Elements in one aligned access.
  const i64 offset = shape.strides.offset(at.batch, at.row) + i64{at.col} * out_bytes;
  const auto exists = [&](int e) { return at.col + e < u32(shape.cols); };

  typename Arithmetic::Column columns[4];
  Bits<run * out_bytes> residuals[4 / run] = {};
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    columns[e] = Arithmetic::column(arguments, at.batch, exists(e) ? at.col + e : at.col);
    if (E::value.residual && e % run == 0) {
      residuals[e / run] = load_global<run * out_bytes>(arguments.residual + offset + e * out_bytes, exists(e));
    }
  }

  Number<SumType> sums[4] = {};
#pragma unroll 1
  for (u32 first = 0; first < parts; first += in_flight) {
    Word loaded[in_flight] = {};
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (first + i < parts) loaded[i] = load_part(first + i);
    }
#pragma unroll
    for (int i = 0; i < in_flight * 4; ++i) sums[i % 4] += unpack<SumType>(loaded[i / 4], i % 4);
  }

#pragma unroll
  for (int first = 0; first < 4; first += run) {
    Number<out> results[run];
#pragma unroll
    for (int e = 0; e < run; ++e) {
      results[e] = Arithmetic::apply(sums[first + e], columns[first + e], unpack<out>(residuals[first / run], e),
                                     arguments.scalars);
    }
    store_global(arguments.out + offset + first * out_bytes, pack<out>(results), exists(first));
  }
}

}  // namespace tilewright
