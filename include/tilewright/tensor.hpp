// For callers that hold strided tensors, such as a framework's: the GEMM that reads two of them in place, and whether
// one has the type and layout that a problem states. None of this needs a GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/problem.hpp"

namespace tilewright {

/// A tensor without its address. Strides count elements. u4 and s4 values are given as their bytes, u8 or s8.
struct TensorLayout {
  Type type = Type::f16;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
};

/// The GEMM of [..., m, k] and [..., k, n] into a dense [..., m, n], with the leading dimensions broadcast. Nothing
/// if it cannot read them where they are; it can if both are dense and have the same leading dimensions.
/// Throws InputError if they cannot be multiplied.
std::optional<Gemm> gemm_of(const TensorLayout& a, const TensorLayout& b);

/// What an operand is for. A GEMM's A, B and C are its input, weights and output, as are a weight gradient's x, dy and
/// dw. Those from `workspace` to `row_count`, which is the `count` of a map's source, are not tensors of the caller's.
/// All that an expression names are `epilogue`.
enum class Operand { input, weights, output, bias, residual, workspace, quantization, map, row_count, epilogue };

/// One of the things in device memory that a run takes.
struct OperandInfo {
  std::string name;
  Operand role = Operand::input;
  /// As it is stored. A sparse layer's features have as many rows as their map says, so their first size is -1.
  TensorLayout layout;
  int align_bytes = 1;
};

/// Throws InputError unless the tensor holds the operand's elements, where the problem says that they are.
///
/// Any dimension may be split into several. A transposed GEMM operand may also be given as the view that is
/// multiplied, and an NHWC image as an [n][c][h][w] view. A sparse layer's features have `rows` rows or more.
void check_operand(const Problem& problem, Operand operand, const TensorLayout& tensor, std::int64_t rows = 0);

/// The same for the weights that Plan::pack() takes, which have the type `stored` or else the problem's.
void check_weights(const Problem& problem, WeightLayout layout, const TensorLayout& tensor,
                   std::optional<Type> stored = {});

}  // namespace tilewright
