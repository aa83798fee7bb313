// The translators of nodes. Each file here has those of one kind, and these are the parts that they share.
#pragma once

#include "onnxruntime/model/node_reader.hpp"

namespace tilewright::onnx {

using Terms = std::vector<Term>;
using Arguments = const std::vector<Expression>&;

/// Writes the ops of a standard node. Its tensors are given apart, so that a QLinear node can dequantize them first.
using Translator = std::function<Term(NodeReader& node, const Terms& inputs)>;
using NodeTranslator = std::function<void(NodeReader&)>;
using Translators = std::map<std::string, NodeTranslator>;  // By Node::op.

inline NodeTranslator standard(Translator translator) {
  return [translator = std::move(translator)](NodeReader& node) { translator(node, node.inputs()); };
}

Translators arithmetic_nodes();
void require_floats(const Terms& terms);
/// With the type of the first input.
Term add_arithmetic(NodeReader& node, const Terms& inputs, Arithmetic arithmetic);
Term add_operation(NodeReader& node, Operation which, const Terms& inputs);
Translator operation(std::size_t input_count, Operation which);
Term add_scaled(NodeReader& node, const Term& x, float factor);
Term add_clip(NodeReader& node, const Term& x, float low, float high);
Term add_leaky_relu(NodeReader& node, const Term& x, float slope);
Term add_hard_sigmoid(NodeReader& node, const Term& x, float slope, float shift);
Term add_swish(NodeReader& node, const Term& x, float alpha);

/// ONNX Runtime's own, which its optimizers write.
Translators fused_nodes();

Translators image_nodes();
/// One for each spatial axis.
std::vector<Slide> slides_of(NodeReader& node, const Sizes& filter);
Translator windowed_pool(bool takes_max);

/// Those that multiply codes without their scales, and the quantizer that feeds them.
Translators integer_nodes();

Translators layer_nodes();
Term convolution(NodeReader& node, const Terms& inputs);
Term matmul(NodeReader& node, const Terms& inputs);
Term gemm(NodeReader& node, const Terms& inputs);

/// Those whose result is int64.
Translators list_nodes();

Translators qlinear_nodes();

Translators quantization_nodes();
void dequantize_linear(NodeReader& node);
/// From the scale at input `first`, and the zero point after it.
std::vector<Quantized> quantizer_numbers(const NodeReader& node, std::size_t first);
Term dequantize_by(NodeReader& node, const Term& codes, std::vector<Quantized> numbers, std::int64_t axis,
                   Type real = Type::f32);
/// To the node's own type.
Term quantize_result(NodeReader& node, const Term& real, std::size_t scale_index);

Translators reduction_nodes();
Term add_reduce(NodeReader& node, const Term& x, Reduce reduce, Type type);
Translator global_pool(bool takes_max);
Term add_softmax(NodeReader& node, const Term& x, std::int64_t version);

Translators view_nodes();
/// An attribute in older versions, and the second input in later ones. They count from the front, and are sorted.
Sizes axes_of(NodeReader& node, const std::function<std::int64_t(std::int64_t count)>& rank_for);
/// These two take such axes.
Term add_squeeze(NodeReader& node, const Term& x, const Sizes& axes);
Term add_unsqueeze(NodeReader& node, const Term& x, const Sizes& axes);
Term add_transpose(NodeReader& node, const Term& x, const Sizes& order);
/// From images whose channels are blocks of `block` pixels: either with the pixels first, or with the channels first.
Term add_depth_to_space(NodeReader& node, const Term& x, Pair block, bool has_pixels_first);
/// As Slice has it, on a tensor of these sizes. The step is positive.
Range range_of(const Sizes& sizes, std::size_t axis, std::int64_t start, std::int64_t end, std::int64_t step);
Term concat(NodeReader& node, const Terms& inputs);
/// What `translator` gives, for a node whose first input and result have their channels last.
Term with_channels_last(NodeReader& node, Terms inputs, const Translator& translator);

}  // namespace tilewright::onnx
