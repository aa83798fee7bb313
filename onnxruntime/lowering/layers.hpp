// Convolutions and products as problems, with the epilogues that they can have.
#pragma once

#include "onnxruntime/lowering/lowering.hpp"

namespace tilewright::onnx {

/// False, having added nothing, unless its input and its weights are codes that a kernel takes.
bool lower_in_integers(Lowering& lowering, const Op& op);
void lower_in_floats(Lowering& lowering, const Op& op);

// What those two share

/// A layer's problem without an epilogue, and how its result lies in memory.
struct Layer {
  Problem problem;
  Sizes sizes;
  Order order;
  bool is_product = false;

  [[nodiscard]] std::size_t channel_axis() const { return order.back(); }
  [[nodiscard]] std::int64_t channels() const { return sizes[channel_axis()]; }
  [[nodiscard]] bool has_one_for_each_channel(const Tensor& tensor) const {
    return count_of(tensor.sizes) == channels() && tensor.expanded(sizes).strides[channel_axis()] == 1;
  }
  [[nodiscard]] OperandRule operand_rule(Builder& builder) const;
};

Layer convolution_layer(const Convolution& work, Type type, const Sizes& x, const Sizes& weights);
/// Copies the operands if one GEMM cannot read them where they are.
Layer product_layer(Builder& builder, Tensor& a, Tensor& b);
void check_bias(const Tensor& bias, const Layer& layer);

/// Adds `work` with this problem. Its result is that of the last of `ops`.
void add_layer(Lowering& lowering, const Layer& layer, const Fusion& fusion, std::span<const Op* const> ops,
               const Tensor& input, LayerWork work);

}  // namespace tilewright::onnx
