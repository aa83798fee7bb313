// QuantizeLinear and DequantizeLinear.
#include <algorithm>
#include <cmath>

#include "onnxruntime/model/nodes/nodes.hpp"
#include "templates/spec/base.cuh"

namespace tilewright::onnx {
namespace {

/// The axis of the scales. Blocks are taken where each is a whole line of a matrix.
std::int64_t axis_of_scales(NodeReader& node, const Term& codes) {
  const std::int64_t axis = node.integer("axis", 1);
  if (node.integer("block_size", 0) == 0) {
    if (node.input(1).rank() > 1) refuse("its scale is not one float, or a list of floats");
    return axis;
  }
  const Term scales = node.input(1);
  if (codes.rank() != 2 || scales.rank() != 2 || scales.sizes[axis_in(axis, 2)] != 1)
    refuse("it has scales for blocks");
  return 1 - std::int64_t(axis_in(axis, 2));
}

void quantize_linear(NodeReader& node) {
  node.require("block_size", 0);
  node.require("precision", 0);
  for (const char* name : {"axis", "saturate", "output_dtype"}) node.ignore(name);
  quantize_result(node, node.input(0), 1);
}

}  // namespace

std::vector<float> real_values(const Constant& codes, const Quantizer& quantizer) {
  const bool has_axis = quantizer.numbers.size() > 1;
  const std::size_t stride =
      has_axis ? count_of({codes.sizes.begin() + std::ptrdiff_t(quantizer.axis) + 1, codes.sizes.end()}) : 1;
  std::vector<float> values;
  for (const double code : codes.numbers()) {
    const Quantized numbers = quantizer.numbers[values.size() / stride % quantizer.numbers.size()];
    values.push_back(float(code - numbers.zero_point) * numbers.scale);
  }
  return values;
}

std::vector<Quantized> quantizer_numbers(const NodeReader& node, std::size_t first) {
  // No problem depends on a scale, and a zero point that is unknown is not the middle one.
  const auto numbers_at = [&](std::size_t index) {
    if (node.is_constant(index) || !node.is_listed()) return node.numbers(index);
    return std::vector<double>(count_of(node.input(first).sizes), 1);
  };
  require_floats({node.input(first)});
  const std::vector<double> scales = numbers_at(first);
  const std::vector<double> zeros = node.has(first + 1) ? numbers_at(first + 1) : std::vector<double>{0};
  if (zeros.size() != 1 && zeros.size() != scales.size()) refuse("its scales and zero points differ in number");
  std::vector<Quantized> numbers;
  for (const double scale : scales) {
    if (!std::isfinite(scale) || scale < 0) refuse("it has a scale of {}", scale);
    numbers.push_back({float(scale), int(zeros[numbers.size() % zeros.size()])});
  }
  return numbers;
}

Term dequantize_by(NodeReader& node, const Term& codes, std::vector<Quantized> numbers, std::int64_t axis, Type real) {
  if (is_float(codes.type)) refuse("its codes are floats");
  Quantizer quantizer{std::move(numbers), 0, real};
  if (quantizer.numbers.size() != 1) {
    quantizer.axis = axis_in(axis, codes.rank());
    if (!codes.is_fixed) node.require_listing("it has several scales for a tensor that is no constant");
    if (std::ssize(quantizer.numbers) != codes.sizes[quantizer.axis]) refuse("its scales do not fit their axis");
  }
  return node.add(Dequantize{std::move(quantizer)}, {codes}, real, codes.sizes);
}

Term quantize_result(NodeReader& node, const Term& real, std::size_t scale_index) {
  const std::vector<Quantized> numbers = quantizer_numbers(node, scale_index);
  if (numbers.size() != 1) refuse("it quantizes with several scales");
  if (!std::isnormal(numbers[0].scale)) refuse("it quantizes with a scale of {}", numbers[0].scale);
  const Type type = node.output_type();
  if (!is_float(real.type) || !is_quantized(type)) refuse("it does not quantize float to 8 bits");
  return node.add(Quantize{numbers[0]}, {real}, type, real.sizes);
}

void dequantize_linear(NodeReader& node) {
  node.ignore("output_dtype");
  const Term codes = node.input(0);
  const std::int64_t axis = axis_of_scales(node, codes);
  dequantize_by(node, codes, quantizer_numbers(node, 1), axis, node.output_type());
}

Translators quantization_nodes() {
  return {{"DequantizeLinear", dequantize_linear},
          {"QuantizeLinear", quantize_linear},
          {"com.microsoft.DequantizeLinear", dequantize_linear},
          {"com.microsoft.QuantizeLinear", quantize_linear}};
}

}  // namespace tilewright::onnx
