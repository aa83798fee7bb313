// ONNX Runtime's own float nodes, as the standard ones that they stand for.
#include <algorithm>
#include <numeric>

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

Term plus_input(NodeReader& node, const Term& x, std::size_t index) {
  return node.has(index) ? add_operation(node, Operation::add, {x, node.input(index)}) : x;
}

/// The first two, and the bias if there is one.
Terms layer_inputs(const NodeReader& node) {
  Terms inputs{node.input(0), node.input(1)};
  if (node.has(2)) inputs.push_back(node.input(2));
  return inputs;
}

void activate(NodeReader& node, const Term& x) {
  const auto name = node.attribute<std::string>("activation", "");
  std::vector<float> numbers = node.attribute("activation_params", std::vector<float>());
  numbers.push_back(node.attribute("activation_alpha", name == "LeakyRelu" ? 0.01F : 0.2F));
  numbers.push_back(node.attribute("activation_beta", 0.5F));
  const std::map<std::string, Operation> plain{
      {"Relu", Operation::relu}, {"Sigmoid", Operation::sigmoid}, {"Tanh", Operation::tanh}};
  if (plain.contains(name)) {
    add_operation(node, plain.at(name), {x});
  } else if (name == "Clip" && numbers.size() == 4) {
    add_clip(node, x, numbers[0], numbers[1]);
  } else if (name == "LeakyRelu") {
    add_leaky_relu(node, x, numbers[0]);
  } else if (name == "HardSigmoid") {
    add_hard_sigmoid(node, x, numbers[0], numbers[1]);
  } else if (!name.empty()) {
    node.require_listing(fmt::format("the provider does not take activation={:?}", name));
    for (const char* other : {"activation_gamma", "activation_axis"}) node.ignore(other);
  }
}

void fused_conv(NodeReader& node) { activate(node, plus_input(node, convolution(node, layer_inputs(node)), 3)); }

void nhwc_fused_conv(NodeReader& node) {
  activate(node, plus_input(node, with_channels_last(node, layer_inputs(node), convolution), 3));
}

/// It alone has channels-last weights too.
void nhwc_conv(NodeReader& node) {
  Terms inputs = layer_inputs(node);
  if (inputs[1].rank() != 4) refuse("it has {} spatial axes", inputs[1].rank() - 2);
  const bool is_fixed = inputs[1].is_fixed;
  if (is_fixed) node.require_producer(inputs[1]);
  inputs[1] = add_transpose(node, inputs[1], {0, 3, 1, 2});
  inputs[1].is_fixed = is_fixed;
  with_channels_last(node, inputs, convolution);
}

void nhwc_max_pool(NodeReader& node) { with_channels_last(node, node.inputs(), windowed_pool(true)); }

void fused_gemm(NodeReader& node) { activate(node, gemm(node, layer_inputs(node))); }

void fused_matmul(NodeReader& node) {
  const auto arranged = [&](std::size_t index, const std::string& side) {
    const Term x = node.input(index);
    Sizes order(x.rank());
    std::ranges::iota(order, 0);
    if (node.integer("transBatch" + side, 0) != 0 && x.rank() > 2)
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (node.integer("trans" + side, 0) != 0 && x.rank() > 1) std::swap(order.back(), order[order.size() - 2]);
    return add_transpose(node, x, order);
  };
  const Term product = matmul(node, {arranged(0, "A"), arranged(1, "B")});
  activate(node, add_scaled(node, product, node.attribute("alpha", 1.0F)));
}

void gemm_fast_gelu(NodeReader& node) {
  add_operation(node, Operation::gelu_tanh, {plus_input(node, matmul(node, {node.input(0), node.input(1)}), 2)});
}

NodeTranslator after_bias(Operation activation) {
  return [activation](NodeReader& node) { add_operation(node, activation, {plus_input(node, node.input(0), 1)}); };
}

void quick_gelu(NodeReader& node) { add_swish(node, node.input(0), node.attribute("alpha", 1.702F)); }

void bias_add(NodeReader& node) {
  add_operation(node, Operation::add, {plus_input(node, node.input(0), 1), node.input(2)});
}

void blocked_conv(NodeReader& /*node*/) {
  refuse("its channels are padded for one CPU; save the model with ORT_ENABLE_EXTENDED");
}

}  // namespace

Translators fused_nodes() {
  return {{"com.microsoft.BiasAdd", bias_add},
          {"com.microsoft.BiasGelu", after_bias(Operation::gelu)},
          {"com.microsoft.FastGelu", after_bias(Operation::gelu_tanh)},
          {"com.microsoft.FusedConv", fused_conv},
          {"com.microsoft.FusedGemm", fused_gemm},
          {"com.microsoft.FusedMatMul", fused_matmul},
          {"com.microsoft.FusedMatMulActivation", fused_matmul},
          {"com.microsoft.Gelu", after_bias(Operation::gelu)},
          {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
          {"com.microsoft.NhwcConv", nhwc_conv},
          {"com.microsoft.NhwcFusedConv", nhwc_fused_conv},
          {"com.microsoft.NhwcMaxPool", nhwc_max_pool},
          {"com.microsoft.QuickGelu", quick_gelu},
          {"com.microsoft.TransposeMatMul", fused_matmul},
          {"com.microsoft.nchwc.Conv", blocked_conv},
          {"com.ms.internal.nhwc.Conv", nhwc_fused_conv}};
}

}  // namespace tilewright::onnx
