// A value while a subgraph is lowered. Its sizes are ONNX's, and its strides say how it lies in memory, so NHWC and a
// transpose are only strides. Dequantizing is put off likewise, until something needs the floats.
#pragma once

#include "onnxruntime/lowering/program.hpp"
#include "onnxruntime/model/ops.hpp"

namespace tilewright::onnx {

/// Axes, from the outermost in memory.
using Order = Sizes;

Order row_major(std::size_t rank);
Order channels_last(std::size_t rank);

Sizes dense_strides(const Sizes& sizes, const Order& order);

/// Throws InputError if they do not broadcast.
Sizes broadcast(const Sizes& a, const Sizes& b);

struct Tensor {
  BufferId buffer;
  Type type;
  Sizes sizes, strides;
  std::optional<Quantizer> quantizer{};  // With one, the value is what the codes in the buffer stand for.
  std::int64_t offset = 0;               // Of the first element, in its buffer.

  [[nodiscard]] std::size_t rank() const { return sizes.size(); }
  [[nodiscard]] Order order() const;
  /// From the start of its buffer.
  [[nodiscard]] bool is_dense(const Order& wanted) const;
  [[nodiscard]] Tensor transposed(const Order& axes) const;
  /// To sizes that it is known to broadcast to.
  [[nodiscard]] Tensor expanded(const Sizes& wanted) const;
  /// Reshaped to sizes of as many elements, if other strides can do that.
  [[nodiscard]] std::optional<Tensor> viewed(const Sizes& wanted) const;
  /// The type of its value.
  [[nodiscard]] Type real_type() const { return quantizer ? quantizer->real : type; }
  [[nodiscard]] bool has_several_scales() const { return quantizer && quantizer->numbers.size() > 1; }
};

/// The elements of a constant's tensor, in row-major order.
std::shared_ptr<const Constant> gathered(const std::shared_ptr<const Constant>& constant, const Tensor& tensor);

}  // namespace tilewright::onnx
