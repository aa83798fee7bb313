// Nodes that compute floats element by element.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "onnxruntime/model/nodes/nodes.hpp"
#include "templates/spec/base.cuh"
#include "tilewright/fusion.hpp"

namespace tilewright::onnx {
namespace {

Term leaky_relu(NodeReader& node, const Terms& inputs) {
  return add_leaky_relu(node, inputs.at(0), node.attribute("alpha", 0.01F));
}

Term hard_sigmoid(NodeReader& node, const Terms& inputs) {
  return add_hard_sigmoid(node, inputs.at(0), node.attribute("alpha", 0.2F), node.attribute("beta", 0.5F));
}

Term swish(NodeReader& node, const Terms& inputs) {
  return add_swish(node, inputs.at(0), node.attribute("alpha", 1.0F));
}

Term elu(NodeReader& node, const Terms& inputs) {
  const Expression alpha = node.attribute("alpha", 1.0F);
  return add_arithmetic(node, {inputs.at(0)}, {[alpha](Arguments x) {
                          return expr::relu(x[0]) + (expr::exp(expr::min(x[0], 0)) - 1) * alpha;
                        }});
}

/// The polynomial is a least-squares fit of atanh(erf(x)) / x, and the result is within 5e-6.
Expression fitted_erf(Arguments given) {
  const Expression x = expr::clamp(given[0], -4, 4);
  Expression polynomial = 3.277995e-5;
  for (const double factor : {-4.194987e-4, -4.864103e-4, 0.10292499, 1.1283596})
    polynomial = expr::fma(polynomial, x * x, factor);
  return expr::tanh(polynomial * x);
}

Term error_function(NodeReader& node, const Terms& inputs) {
  return add_arithmetic(node, {inputs.at(0)}, {.formula = [](Arguments x) { return erf(x[0]); }, .alone = fitted_erf});
}

void power(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<double> exponent = node.numbers(1);
  if (node.output_sizes().size() != x.sizes.size() || (exponent != std::vector{2.0} && exponent != std::vector{3.0}))
    refuse("its exponent is neither 2 nor 3");
  add_arithmetic(node, {x},
                 {[cubes = exponent[0] == 3](Arguments y) { return cubes ? y[0] * y[0] * y[0] : y[0] * y[0]; }});
}

Term gelu(NodeReader& node, const Terms& inputs) {
  const bool is_exact = node.choice("approximate", {"none", "tanh"}) == 0;
  return operation(1, is_exact ? Operation::gelu : Operation::gelu_tanh)(node, inputs);
}

void clip(NodeReader& node) {
  const auto bound = [&](std::size_t index, const char* name, float otherwise) {
    return node.has(index) ? float(node.numbers(index).at(0)) : node.attribute(name, otherwise);
  };
  const float low = bound(1, "min", std::numeric_limits<float>::lowest());
  const float high = bound(2, "max", std::numeric_limits<float>::max());
  add_clip(node, node.input(0), low, high);
}

void cast(NodeReader& node) {
  for (const char* name : {"to", "saturate", "round_mode"}) node.ignore(name);
  const Term x = node.input(0);
  require_floats({x, node.add(Arithmetic{[](Arguments same) { return same[0]; }}, {x}, node.output_type(), x.sizes)});
}

void batch_normalization(NodeReader& node) {
  node.require("training_mode", 0);
  node.require("spatial", 1);
  node.ignore("momentum");
  const double epsilon = node.attribute("epsilon", 1e-5F);
  const Term x = node.input(0);
  const std::array numbers{node.numbers(1), node.numbers(2), node.numbers(3), node.numbers(4)};
  const auto& [gain, bias, mean, variance] = numbers;
  const auto fits = [&](const std::vector<double>& list) { return std::ssize(list) == x.sizes[1]; };
  if (x.rank() < 2 || !std::ranges::all_of(numbers, fits)) refuse("its channels are open, or do not fit its numbers");
  std::vector<float> scales;
  std::vector<float> shifts;
  for (std::size_t channel = 0; channel < gain.size(); ++channel) {
    const double scale = gain[channel] / std::sqrt(variance[channel] + epsilon);
    scales.push_back(float(scale));
    shifts.push_back(float(bias[channel] - mean[channel] * scale));
  }
  Sizes sizes(x.rank() - 1, 1);
  sizes.front() = x.sizes[1];
  add_operation(node, Operation::fma, {x, node.add_constant(sizes, scales), node.add_constant(sizes, shifts)});
}

}  // namespace

void require_floats(const Terms& terms) {
  if (!std::ranges::all_of(terms, [](const Term& term) { return is_float(term.type); }))
    refuse("the provider takes it for floats only");
}

Term add_arithmetic(NodeReader& node, const Terms& inputs, Arithmetic arithmetic) {
  require_floats(inputs);
  const Sizes& sizes = std::ranges::max_element(inputs, std::less(), &Term::rank)->sizes;
  return node.add(std::move(arithmetic), inputs, inputs.front().type, sizes);
}

Term add_operation(NodeReader& node, Operation which, const Terms& inputs) {
  static const std::map<Operation, Activation> activations{
      {Operation::relu, Activation::relu}, {Operation::gelu, Activation::gelu}, {Operation::silu, Activation::silu}};
  return add_arithmetic(node, inputs,
                        {.formula = [which](Arguments x) { return Expression::make(which, x); },
                         .is_add = which == Operation::add,
                         .activation = activations.contains(which) ? activations.at(which) : Activation::none});
}

Translator operation(std::size_t input_count, Operation which) {
  return [input_count, which](NodeReader& node, const Terms& inputs) {
    if (inputs.size() != input_count) refuse("it has {} inputs, not {}", inputs.size(), input_count);
    return add_operation(node, which, inputs);
  };
}

Term add_scaled(NodeReader& node, const Term& x, float factor) {
  return factor == 1 ? x : add_arithmetic(node, {x}, {[by = Expression(factor)](Arguments y) { return y[0] * by; }});
}

Term add_clip(NodeReader& node, const Term& x, float low, float high) {
  const auto formula = [ends = std::pair<Expression, Expression>(low, high)](Arguments y) {
    return expr::clamp(y[0], ends.first, ends.second);
  };
  return add_arithmetic(
      node, {x}, {.formula = formula, .activation = low == 0 && high == 6 ? Activation::relu6 : Activation::none});
}

Term add_leaky_relu(NodeReader& node, const Term& x, float slope) {
  return add_arithmetic(node, {x}, {[by = Expression(slope)](Arguments y) { return expr::leaky_relu(y[0], by); }});
}

Term add_hard_sigmoid(NodeReader& node, const Term& x, float slope, float shift) {
  return add_arithmetic(node, {x}, {[by = Expression(slope), plus = Expression(shift)](Arguments y) {
                          return expr::clamp(y[0] * by + plus, 0, 1);
                        }});
}

Term add_swish(NodeReader& node, const Term& x, float alpha) {
  if (alpha == 1) return add_operation(node, Operation::silu, {x});
  return add_arithmetic(node, {x}, {[by = Expression(alpha)](Arguments y) { return y[0] * expr::sigmoid(y[0] * by); }});
}

Translators arithmetic_nodes() {
  return {{"Abs", standard(operation(1, Operation::abs))},
          {"Add", standard(operation(2, Operation::add))},
          {"BatchNormalization", batch_normalization},
          {"Cast", cast},
          {"Clip", clip},
          {"Div", standard(operation(2, Operation::divide))},
          {"Elu", standard(elu)},
          {"Erf", standard(error_function)},
          {"Exp", standard(operation(1, Operation::exp))},
          {"Gelu", standard(gelu)},
          {"HardSigmoid", standard(hard_sigmoid)},
          {"HardSwish", standard(operation(1, Operation::hardswish))},
          {"LeakyRelu", standard(leaky_relu)},
          {"Max", standard(operation(2, Operation::max))},
          {"Min", standard(operation(2, Operation::min))},
          {"Mul", standard(operation(2, Operation::multiply))},
          {"Neg", standard(operation(1, Operation::negate))},
          {"PRelu", standard(operation(2, Operation::leaky_relu))},
          {"Pow", power},
          {"Relu", standard(operation(1, Operation::relu))},
          {"Sigmoid", standard(operation(1, Operation::sigmoid))},
          {"Sub", standard(operation(2, Operation::subtract))},
          {"Sum", standard(operation(2, Operation::add))},
          {"Swish", standard(swish)},
          {"Tanh", standard(operation(1, Operation::tanh))}};
}

}  // namespace tilewright::onnx
