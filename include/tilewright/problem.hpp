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

using Problem = std::variant<Gemm>;

}  // namespace tilewright
