// Problems: everything about an operation that decides which kernel is best. See docs/workloads.md.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "tilewright/types.hpp"

namespace tilewright {

/// C[m,n] = activation(alpha op(A) op(B) + bias[col] + beta residual), row-major, `batch` times.
/// Sizes and strides count elements. Strides that are left out are dense.
struct Gemm {
  Type type = Type::f16;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  bool trans_a = false;  ///< A is stored [k,m].
  bool trans_b = false;  ///< B is stored [n,k].
  std::optional<std::int64_t> lda{};
  std::optional<std::int64_t> ldb{};
  std::optional<std::int64_t> ldc{};
  std::optional<std::int64_t> stride_a{};  ///< 0 uses one A for the whole batch; likewise B.
  std::optional<std::int64_t> stride_b{};
  std::optional<std::int64_t> stride_c{};
  std::optional<Type> out{};  ///< The input type if left out, or s32 for s8.
  Math math = Math::native;
  bool bias = false;
  bool residual = false;
  Activation activation = Activation::none;
  bool intermediate = false;  ///< Quantize once more before the residual is added, as ONNX graphs do.
  int align = 16;             ///< The bytes that every pointer is aligned to.

  bool operator==(const Gemm&) const = default;
};

/// One number for both directions of an image, or {h, w}.
struct Pair {
  constexpr Pair(std::int64_t both) : Pair(both, both) {}
  constexpr Pair(std::int64_t down, std::int64_t across) : h(down), w(across) {}
  bool operator==(const Pair&) const = default;

  std::int64_t h, w;
};

/// One number for all sides, {h, w}, or {top, left, bottom, right}.
struct Padding {
  constexpr Padding(std::int64_t all) : Padding(all, all) {}
  constexpr Padding(std::int64_t h, std::int64_t w) : Padding(h, w, h, w) {}
  constexpr Padding(std::int64_t top, std::int64_t left, std::int64_t bottom, std::int64_t right)
      : front(top, left), back(bottom, right) {}
  bool operator==(const Padding&) const = default;

  Pair front, back;
};

/// Cross-correlation of `n` images of h x w x c with `k` filters, and the same epilogue as Gemm's.
/// Integer weights are signed: s8, or s4 for u4 inputs.
struct Conv2d {
  Type type = Type::f16;
  std::int64_t n = 0;
  std::int64_t h = 0;
  std::int64_t w = 0;
  std::int64_t c = 0;
  std::int64_t k = 0;
  Pair filter = 1;
  Pair stride = 1;
  Pair dilation = 1;
  Padding pad = 0;
  std::int64_t groups = 1;
  Layout layout = Layout::nhwc;
  std::optional<Type> out{};  ///< The input type if left out.
  Math math = Math::native;
  bool bias = false;
  bool residual = false;
  Activation activation = Activation::none;
  bool intermediate = false;
  int align = 16;

  bool operator==(const Conv2d&) const = default;
};

/// The output's height and width. Throws InputError for a problem that makes no sense.
Pair output_size(const Conv2d& conv);

using Problem = std::variant<Gemm, Conv2d>;

}  // namespace tilewright
