// Writes a Program: its buffers, the names that formulas have for them, and the glue that moves tensors about.
#pragma once

#include "onnxruntime/lowering/tensor.hpp"
#include "tilewright/fusion.hpp"

namespace tilewright::onnx {

class Builder {
 public:
  Tensor add_tensor(ProgramBuffer::Kind kind, Type type, const Sizes& sizes, const Order& order, std::size_t place = 0);
  Tensor add_constant(std::shared_ptr<const Constant> constant);

  [[nodiscard]] const ProgramBuffer& buffer_of(const Tensor& tensor) const { return program_.buffers[tensor.buffer]; }
  [[nodiscard]] bool is_constant(const Tensor& tensor) const { return buffer_of(tensor).constant != nullptr; }
  /// Of a constant, in row-major order.
  [[nodiscard]] std::shared_ptr<const Constant> elements_of(const Tensor& tensor) const;

  // Parts of formulas. Quantization numbers are operands, so that steps which differ only in those share a kernel.

  /// The name by which a formula reads the tensor.
  std::string name_for(const Tensor& tensor);
  Expression scalar(float number);
  Expression quantized(const Expression& real, Quantized numbers, Type type);
  /// The value of `tensor`, where `stored` is an element of its buffer. It has at most one scale.
  Expression value_of(const Expression& stored, const Tensor& tensor);
  Expression dequantized(const Expression& code, Quantized numbers);

  void add_layer(LayerWork layer, const Tensor& input, const Tensor& output, const std::vector<FusedOperand>& operands);
  /// `input` and the full operands broadcast to `output`. With a window, all are images.
  void add_glue(const GlueFusion& fusion, const Tensor& input, const Tensor& output,
                std::optional<ImageWindow> window = {});
  /// Stores the value of `input`: as floats, or as codes by `numbers`, or as it is if neither has a quantizer.
  void add_copy(Tensor input, Tensor output, std::optional<Quantized> numbers = {});

  // These give the tensor itself where it already is what is asked for.

  /// A constant without its quantizer.
  Tensor folded(const Tensor& tensor);
  /// Any tensor without its quantizer.
  Tensor as_floats(const Tensor& tensor, const Order& order);
  Tensor as_dense(const Tensor& tensor, const Order& order);
  /// Only glue's input and output may start inside their buffers.
  Tensor without_offset(const Tensor& tensor);

  Program finish(std::vector<Sizes> output_sizes) &&;

 private:
  Expression named_scalar(const std::string& name, float number);
  [[nodiscard]] std::map<std::string, BufferId> buffers_for(const std::vector<FusedOperand>& operands) const;

  Program program_;
  std::map<std::string, Tensor> named_;
  /// What as_dense() has made, by the buffer, offset, sizes and strides that it read, and the order that it wrote.
  std::map<std::tuple<BufferId, std::int64_t, Sizes, Sizes, Order>, Tensor> copies_;
};

/// The glue that has this formula, and nothing after it.
GlueFusion glue_of(const Expression& formula, Type input, Type out);

}  // namespace tilewright::onnx
