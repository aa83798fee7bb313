// Multiplies f32 operands as bf16 slices, by wgmma. See spec/slices.cuh.
#pragma once

#include "templates/parts/slices.cuh"
#include "templates/warpgroup/accumulators.cuh"

namespace tilewright {

/// A thread's share of `Steps` steps of one slab of X.
template <int Steps>
class SlicedFragments {
 public:
  /// `fragment_of(step)` gives the f32 values.
  template <class FragmentOf>
  TW_DEVICE explicit SlicedFragments(FragmentOf fragment_of) {
#pragma unroll
    for (int i = 0; i < 4 * Steps; ++i) {
      const auto pairs = slice_pairs(fragment_of(i / 4).reg[i % 4]);
#pragma unroll
      for (int pass = 0; pass < slice_passes; ++pass)
        passes_[pass][i / 4].reg[i % 4] = pinned(pairs.reg[pass]);  // Complete before the group begins.
    }
  }

  /// Multiplies, waits, and promotes the products into `sums`. `y(step, plane)` gives Y's descriptors.
  template <class Wgmma, int Count, class DescriptorOf>
  TW_DEVICE void add_products(float (&sums)[Count], DescriptorOf y, u32 nth) const {
    promote_group<Wgmma>(sums, slice_product_scale, nth, [&](auto& partial) {
#pragma unroll
      for (int i = 0; i < slice_passes * Steps; ++i) {
        const int pass = i / Steps;
        Wgmma::multiply(partial, passes_[pass][i % Steps], y(i % Steps, pass == 0 ? 1 : 0), i > 0);
      }
    });
  }

 private:
  Vector passes_[slice_passes][Steps];
};

/// Floats in global memory, `step_bytes` apart. Without an address, and from `count` on, they are zeros.
struct FloatRun {
  u64 address;
  i64 step_bytes = 4;

  TW_DEVICE float at(int index, int count) const {
    return from_bits<Type::f32>(load_global<4>(address + index * step_bytes, address != 0 && index < count));
  }
};

/// Adds `count` products to `sum` by FFMA. A NaN stays one, so it ends the work.
TW_DEVICE float add_plain_products(float sum, FloatRun x, FloatRun y, int count) {
  constexpr int batch = 8;  // Whose loads are in flight together.
#pragma unroll 1
  for (int first = 0; first < count && sum == sum; first += batch) {  // NOLINT(misc-redundant-expression)
#pragma unroll
    for (int i = first; i < first + batch; ++i) sum = fmaf(x.at(i, count), y.at(i, count), sum);
  }
  return sum;
}

/// Slices cannot carry an infinity or a huge value, and make NaN of them. Every sum that is not finite is therefore
/// replaced by `plain_sum(row, col)`, whose arguments count from the first of the warpgroup's tile.
template <class Accumulators, class PlainSum>
TW_DEVICE void redo_non_finite_sums(Accumulators& acc, PlainSum plain_sum) {
  constexpr int cols = Accumulators::cols;
  constexpr int count = Accumulators::rows * cols;
  float zero_if_finite = 0;
#pragma unroll
  for (int i = 0; i < count; ++i) zero_if_finite = fmaf(acc.raw(i / cols, i % cols), 0, zero_if_finite);
  // Registers have no index, so each turn picks its own out of all.
#pragma unroll 1
  for (int turn = 0; zero_if_finite != 0 && turn < count; ++turn) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < count; ++i) sum = i == turn ? acc.raw(i / cols, i % cols) : sum;
    if (sum * 0 == 0) continue;
    sum = plain_sum(acc.first_row + Accumulators::row(turn / cols), acc.first_col + Accumulators::col(turn % cols));
#pragma unroll
    for (int i = 0; i < count; ++i) acc.raw(i / cols, i % cols) = i == turn ? sum : acc.raw(i / cols, i % cols);
  }
  __syncwarp();
}

}  // namespace tilewright
