// The nodes of dynamic quantization, in which scales and zero points are only known to the run.
#include <algorithm>
#include <numeric>

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

/// With a scale of 1. The zero point is input `zero_index`, and must be a constant unless the model is only listed.
Term less_zero_point(NodeReader& node, const Term& codes, std::size_t zero_index, std::int64_t axis) {
  std::vector<Quantized> numbers{{}};
  if (node.is_constant(zero_index)) {
    numbers.clear();
    for (const double zero : node.numbers(zero_index)) numbers.push_back({1, int(zero)});
    if (std::ranges::count(numbers, numbers.at(0).zero_point, &Quantized::zero_point) == std::ssize(numbers))
      numbers.resize(1);
  } else if (node.has(zero_index)) {
    node.require_listing("its zero point is no constant");
    numbers.assign(count_of(node.input(zero_index).sizes), {1, 1});
  }
  return dequantize_by(node, codes, std::move(numbers), axis);
}

/// The result is int32, or has the type that it is cast to. Only a layer in integers gives int32, so none must be left
/// to floats.
void give_sums(NodeReader& node, const Term& sums) {
  const Type type = node.output_type();
  if (type != Type::s32) {
    node.add(Arithmetic{[](Arguments same) { return same[0]; }}, {sums}, type, sums.sizes);
    return;
  }
  const auto is_all = [&](std::size_t index, double code) {
    if (!node.has(index)) return code == 0;
    return node.is_constant(index) &&
           std::ranges::all_of(node.numbers(index), [&](double each) { return each == code; });
  };
  const Term x = node.input(0);
  const Term weights = node.input(1);
  if (!is_all(2, 0)) refuse("an int32 result takes no zero point");
  if (!is_all(3, weights.type == Type::u8 ? 128 : 0)) refuse("its second operand is not quantized symmetrically");
  const bool is_signed = x.type == Type::s8 && weights.type == Type::s8;
  if (!is_signed && !weights.is_fixed)
    node.require_listing("its operands are not both int8, and its weights are no constant");
  if (!is_signed && node.last_op().is<Product>() && weights.rank() != 2)
    refuse("a batched product takes int8 operands");
  if (!node.last_op().is<Product>() && !node.last_op().is<Convolution>()) refuse("it multiplies a vector");
  node.last_op().type = type;
}

/// The product of `codes` and the weights at input `weights_index`, less their zero points. `zero` need be no constant.
Term product_of_codes(NodeReader& node, const Term& codes, const Term& zero, std::size_t weights_index,
                      std::size_t weights_zero_index) {
  const Term weights = node.input(weights_index);
  const Term real_weights = less_zero_point(node, weights, weights_zero_index, -1);
  if (count_of(zero.sizes) != 1 || zero.rank() > 1) refuse("its input has several zero points");
  Term product = matmul(node, {dequantize_by(node, codes, {{}}, 0), real_weights});
  if (!node.is_constant(weights_index) || weights.rank() != 2) {
    node.require_listing("its zero point is no constant, and its weights are no constant matrix");
    return product;
  }
  const bool has_zeros = node.is_constant(weights_zero_index);
  const std::vector<double> zeros = has_zeros ? node.numbers(weights_zero_index) : std::vector{0.0};
  std::vector<double> sums(weights.sizes[1]);
  const std::vector<double> elements = node.numbers(weights_index);
  for (std::size_t row = 0; row < elements.size(); row += sums.size()) {
    for (std::size_t col = 0; col < sums.size(); ++col)
      sums[col] += zeros[zeros.size() == sums.size() ? col : 0] - elements[row + col];
  }
  const Term shifts = node.add_constant({weights.sizes[1]}, {sums.begin(), sums.end()});
  return node.add(Arithmetic{[](Arguments x) { return expr::fma(x[1], x[2], x[0]); }}, {product, zero, shifts});
}

/// The same for the first two inputs.
Term product_of_inputs(NodeReader& node, std::size_t zero_index, std::size_t weights_zero_index) {
  if (node.has(zero_index) && !node.is_constant(zero_index))
    return product_of_codes(node, node.input(0), node.input(zero_index), 1, weights_zero_index);
  return matmul(node, {less_zero_point(node, node.input(0), zero_index, -2),
                       less_zero_point(node, node.input(1), weights_zero_index, -1)});
}

void conv_integer(NodeReader& node) {
  give_sums(node, convolution(
                      node, {less_zero_point(node, node.input(0), 2, 1), less_zero_point(node, node.input(1), 3, 0)}));
}

void matmul_integer(NodeReader& node) { give_sums(node, product_of_inputs(node, 2, 3)); }

/// The codes, their scale and their zero point.
Terms quantize_dynamically(NodeReader& node, const Term& x) {
  if (x.type != Type::f32 || x.rank() == 0) refuse("its input is no tensor of floats");
  Sizes axes(x.rank());
  std::ranges::iota(axes, 0);
  // Rows come first, so that many blocks share the work.
  const auto largest_of = [&](const Term& each) {
    const Term rows = add_reduce(node, each, {Reduce::Kind::max, {axes.back()}}, Type::f32);
    return add_squeeze(
        node, add_operation(node, Operation::relu, {add_reduce(node, rows, {Reduce::Kind::max, axes}, Type::f32)}),
        axes);
  };
  const Term above = largest_of(x);
  const Term below = largest_of(add_operation(node, Operation::negate, {x}));
  // The second term is 1 if all elements are zero, and else 0.
  const Term scale =
      add_arithmetic(node, {above, below},
                     {[](Arguments y) { return (y[0] + y[1]) / 255 + (1 - expr::min((y[0] + y[1]) * 3e38, 1)); }});
  const Term zero = node.add(Arithmetic{[](Arguments y) { return expr::quantize(y[0], y[1], 0, Type::u8); }},
                             {below, scale}, Type::u8, {});
  const Term codes = node.add(Arithmetic{[](Arguments y) { return expr::quantize(y[0], y[1], y[2], Type::u8); }},
                              {x, scale, zero}, Type::u8, x.sizes);
  return {codes, scale, zero};
}

void dynamic_quantize_linear(NodeReader& node) {
  for (const Term& result : quantize_dynamically(node, node.input(0))) node.add_result(result);
}

void scale_sums(NodeReader& node, const Term& sums, const Term& scale, const Term& weights_scale,
                std::size_t bias_index) {
  Terms terms{sums, scale, weights_scale};
  if (node.has(bias_index)) terms.push_back(node.input(bias_index));
  require_floats(terms);
  const auto formula = [](Arguments x) { return x.size() > 3 ? x[0] * (x[1] * x[2]) + x[3] : x[0] * (x[1] * x[2]); };
  node.add(Arithmetic{formula}, terms, node.output_type(), sums.sizes);
}

void matmul_integer_to_float(NodeReader& node) {
  scale_sums(node, product_of_inputs(node, 4, 5), node.input(2), node.input(3), 6);
}

void dynamic_quantize_matmul(NodeReader& node) {
  const Terms quantized = quantize_dynamically(node, node.input(0));
  scale_sums(node, product_of_codes(node, quantized[0], quantized[2], 1, 3), quantized[1], node.input(2), 4);
}

}  // namespace

Translators integer_nodes() {
  return {{"ConvInteger", conv_integer},
          {"DynamicQuantizeLinear", dynamic_quantize_linear},
          {"MatMulInteger", matmul_integer},
          {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
          {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float}};
}

}  // namespace tilewright::onnx
