// Problems: everything about an operation that decides which kernel is best. See docs/workloads.md.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "tilewright/expression.hpp"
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
  std::optional<Type> out{};  ///< The input type if left out, but s32 for s8 and bf16 for e4m3.
  Math math = Math::native;
  bool bias = false;
  bool residual = false;
  Activation activation = Activation::none;
  bool intermediate = false;  ///< Quantize once more before the residual is added, as ONNX graphs do.
  int align = 16;             ///< The bytes that every pointer is aligned to.
  Expression epilogue{};      ///< Any other epilogue, in place of `bias`, `residual`, `activation` and `intermediate`.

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
  Expression epilogue{};

  bool operator==(const Conv2d&) const = default;
};

/// The output's height and width. Throws InputError for a problem that makes no sense.
Pair output_size(const Conv2d& conv);

/// One number for every axis of a cloud, or one for each of its two or three.
struct Axes {
  constexpr Axes(std::int64_t all) : values{all, all, all}, count(0) {}
  constexpr Axes(std::int64_t x, std::int64_t y) : values{x, y, 0}, count(2) {}
  constexpr Axes(std::int64_t x, std::int64_t y, std::int64_t z) : values{x, y, z}, count(3) {}
  constexpr std::int64_t operator[](int axis) const { return values[axis]; }
  bool operator==(const Axes&) const = default;

  std::array<std::int64_t, 3> values;
  int count;
};

/// A point cloud on the host.
struct Cloud {
  int axes = 3;
  std::vector<std::int32_t> coords;  ///< Rows of (batch, x, y, z), or (batch, x, y).

  [[nodiscard]] std::int64_t rows() const { return std::int64_t(coords.size()) / (1 + axes); }
};

/// What a sparse problem computes from dy, the gradient of its layer's sums.
enum class Gradient {
  none,    ///< The layer itself.
  input,   ///< dx, from dy and the weights.
  weight,  ///< dw, from x and dy.
};

/// y[i] = the sum over offsets v of x[map[i, v]] W[v], from `c` channels to `k`, with the same epilogue as Gemm's.
/// A plan runs on maps of any size: the cloud here only decides which kernel is best.
struct SparseConv {
  Type type = Type::f16;
  std::int64_t c = 0;
  std::int64_t k = 0;
  Axes filter = 3;            ///< Two values make it a layer of two axes.
  Axes stride = 1;            ///< 1 is a submanifold convolution.
  std::optional<Axes> pad{};  ///< (filter - 1) / 2 if left out.
  bool transposed = false;    ///< Leads from the strided convolution's outputs back to the cloud.
  std::int64_t rows = 100000;
  /// Occupied cells in the filter's window around a row, on average; with a stride, in 3 cells a side. 0 stands for a
  /// third of the window.
  double neighbours = 0;
  std::shared_ptr<const Cloud> coords{};  ///< To tune on instead of a generated cloud: see with_cloud().
  std::optional<Type> out{};              ///< The input type if left out.
  Math math = Math::native;
  bool bias = false;
  bool residual = false;
  Activation activation = Activation::none;
  int align = 16;
  Expression epilogue{};
  /// With one, `out` is the gradient's type, and all other fields still describe the layer.
  Gradient gradient = Gradient::none;

  /// As a cache does, it compares clouds by their rows to two digits and their neighbours to a whole number.
  bool operator==(const SparseConv& other) const;
};

using Problem = std::variant<Gemm, Conv2d, SparseConv>;

}  // namespace tilewright
