// QLinear nodes are the standard ones, between dequantizers and a quantizer.

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

/// An input that its scale and zero point follow.
Term dequantized(NodeReader& node, std::size_t index, std::int64_t axis = 1) {
  return dequantize_by(node, node.input(index), quantizer_numbers(node, index + 1), axis);
}

/// The dequantized input and weights, and the bias at `bias_index` in units of their product.
Terms quantized_layer_inputs(NodeReader& node, std::int64_t weights_axis, std::size_t bias_index) {
  Terms inputs{dequantized(node, 0), dequantized(node, 3, weights_axis)};
  if (!node.has(bias_index)) return inputs;
  const std::vector<Quantized> input = quantizer_numbers(node, 1);
  std::vector<Quantized> numbers = quantizer_numbers(node, 4);
  if (input.size() != 1) refuse("its input has several scales");
  for (Quantized& each : numbers) each = {input[0].scale * each.scale, 0};
  inputs.push_back(dequantize_by(node, node.input(bias_index), std::move(numbers), -1));
  return inputs;
}

/// `translator` for a node that may have its channels last.
Term in_its_layout(NodeReader& node, const Terms& inputs, const Translator& translator) {
  return node.integer("channels_last", 0) != 0 ? with_channels_last(node, inputs, translator)
                                               : translator(node, inputs);
}

void qlinear_conv(NodeReader& node) {
  quantize_result(node, in_its_layout(node, quantized_layer_inputs(node, 0, 8), convolution), 6);
}

void nhwc_qlinear_conv(NodeReader& node) {
  quantize_result(node, with_channels_last(node, quantized_layer_inputs(node, 0, 8), convolution), 6);
}

void qlinear_matmul(NodeReader& node) {
  quantize_result(node, matmul(node, {dequantized(node, 0, -2), dequantized(node, 3, -1)}), 6);
}

void qgemm(NodeReader& node) {
  // It would multiply the bias too.
  if (node.attribute("alpha", 1.0F) != 1) node.require_listing("its alpha is not 1");
  if (quantizer_numbers(node, 1).size() != 1) refuse("its input has several scales");
  const Term product = gemm(node, quantized_layer_inputs(node, node.integer("transB", 0) == 0 ? 1 : 0, 6));
  if (node.has(7)) quantize_result(node, product, 7);
}

void qlinear_concat(NodeReader& node) {
  Terms inputs;
  for (std::size_t index = 2; index < node.input_count(); index += 3) inputs.push_back(dequantized(node, index));
  quantize_result(node, concat(node, inputs), 0);
}

NodeTranslator qlinear(std::size_t input_count, Translator translator) {
  return [input_count, translator = std::move(translator)](NodeReader& node) {
    Terms inputs;
    for (std::size_t index = 0; index < input_count; ++index) inputs.push_back(dequantized(node, 3 * index));
    quantize_result(node, in_its_layout(node, inputs, translator), 3 * input_count);
  };
}

}  // namespace

Translators qlinear_nodes() {
  const auto leaky_relu = [](NodeReader& node, const Terms& x) {
    return add_leaky_relu(node, x[0], node.attribute("alpha", 0.01F));
  };
  const auto softmax = [](NodeReader& node, const Terms& x) {
    return add_softmax(node, x[0], node.integer("opset", 13));
  };
  return {{"QLinearConv", qlinear_conv},
          {"QLinearMatMul", qlinear_matmul},
          {"com.microsoft.QGemm", qgemm},
          {"com.microsoft.QLinearAdd", qlinear(2, operation(2, Operation::add))},
          {"com.microsoft.QLinearAveragePool", qlinear(1, windowed_pool(false))},
          {"com.microsoft.QLinearConcat", qlinear_concat},
          {"com.microsoft.QLinearConv", qlinear_conv},
          {"com.microsoft.QLinearGlobalAveragePool", qlinear(1, global_pool(false))},
          {"com.microsoft.QLinearLeakyRelu", qlinear(1, leaky_relu)},
          {"com.microsoft.QLinearMul", qlinear(2, operation(2, Operation::multiply))},
          {"com.microsoft.QLinearSigmoid", qlinear(1, operation(1, Operation::sigmoid))},
          {"com.microsoft.QLinearSoftmax", qlinear(1, softmax)},
          {"com.ms.internal.nhwc.QLinearConv", nhwc_qlinear_conv}};
}

}  // namespace tilewright::onnx
