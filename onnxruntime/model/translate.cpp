#include "onnxruntime/model/translate.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "onnxruntime/model/node_reader.hpp"
#include "onnxruntime/model/windows.hpp"

namespace tilewright::onnx {
namespace {

using Terms = std::vector<Term>;
using Arguments = const std::vector<Expression>&;

/// Writes the ops of a standard node. Its tensors are given apart, so that a QLinear node can dequantize them first.
using Translator = std::function<Term(NodeReader& node, const Terms& inputs)>;

void require_floats(const Terms& terms) {
  for (const Term& term : terms) {
    if (term.type != Type::f32 && term.type != Type::f16) refuse("the provider takes it for floats only");
  }
}

// Quantization

/// From the scale at input `first`, and the zero point after it.
std::vector<Quantized> quantizer_numbers(const NodeReader& node, std::size_t first) {
  const std::vector<double> scales = node.numbers(first);
  if (node.input(first).type != Type::f32 || node.input(first).rank() > 1)
    refuse("its scale is not one float, or a list of floats");
  const std::vector<double> zeros = node.has(first + 1) ? node.numbers(first + 1) : std::vector<double>{0};
  if (zeros.size() != 1 && zeros.size() != scales.size()) refuse("its scales and zero points differ in number");
  std::vector<Quantized> numbers;
  for (const double scale : scales) {
    if (!std::isfinite(scale) || scale < 0) refuse("it has a scale of {}", scale);
    numbers.push_back({float(scale), int(zeros[numbers.size() % zeros.size()])});
  }
  return numbers;
}

Term dequantize_by(NodeReader& node, const Term& codes, std::vector<Quantized> numbers, std::int64_t axis) {
  if (codes.type == Type::f32 || codes.type == Type::f16) refuse("its codes are floats");
  Quantizer quantizer{std::move(numbers)};
  if (quantizer.numbers.size() != 1) {
    quantizer.axis = axis_in(axis, codes.rank());
    if (!codes.is_fixed) refuse("it has several scales for a tensor that is no constant");
    if (std::ssize(quantizer.numbers) != codes.sizes[quantizer.axis]) refuse("its scales do not fit their axis");
  }
  return node.add(Dequantize{std::move(quantizer)}, {codes}, Type::f32, codes.sizes);
}

/// An input that its scale and zero point follow.
Term dequantized(NodeReader& node, std::size_t index, std::int64_t axis = 1) {
  return dequantize_by(node, node.input(index), quantizer_numbers(node, index + 1), axis);
}

/// To the node's own type.
void quantize_result(NodeReader& node, const Term& real, std::size_t scale_index) {
  const std::vector<Quantized> numbers = quantizer_numbers(node, scale_index);
  if (numbers.size() != 1) refuse("it quantizes with several scales");
  if (!std::isnormal(numbers[0].scale)) refuse("it quantizes with a scale of {}", numbers[0].scale);
  const Type type = node.output_type();
  if (real.type != Type::f32 || (type != Type::u8 && type != Type::s8)) refuse("it does not quantize float to 8 bits");
  node.add(Quantize{numbers[0]}, {real}, type, real.sizes);
}

void quantize_linear(NodeReader& node) {
  node.require("block_size", 0);
  node.require("precision", 0);
  for (const char* name : {"axis", "saturate", "output_dtype"}) node.ignore(name);
  quantize_result(node, node.input(0), 1);
}

void dequantize_linear(NodeReader& node) {
  node.require("block_size", 0);
  node.ignore("output_dtype");
  dequantized(node, 0, node.integer("axis", 1));
}

// Arithmetic

Term add_arithmetic(NodeReader& node, const Terms& inputs, Arithmetic arithmetic) {
  require_floats(inputs);
  const Sizes& sizes = std::ranges::max_element(inputs, std::less(), &Term::rank)->sizes;
  return node.add(std::move(arithmetic), inputs, inputs.front().type, sizes);
}

Translator arithmetic(std::size_t input_count, Arithmetic work) {
  return [input_count, work = std::move(work)](NodeReader& node, const Terms& inputs) {
    if (inputs.size() != input_count) refuse("it has {} inputs, not {}", inputs.size(), input_count);
    return add_arithmetic(node, inputs, work);
  };
}

/// A node that is one operation of an expression.
Translator operation(std::size_t input_count, Operation which) {
  return arithmetic(input_count, {.formula = [which](Arguments x) { return Expression::make(which, x); },
                                  .is_add = which == Operation::add,
                                  .activation = which == Operation::relu ? Activation::relu : Activation::none});
}

Term leaky_relu(NodeReader& node, const Terms& inputs) {
  const Expression slope = node.attribute("alpha", 0.01F);
  return add_arithmetic(node, inputs, {[slope](Arguments x) { return expr::leaky_relu(x[0], slope); }});
}

Term hard_sigmoid(NodeReader& node, const Terms& inputs) {
  const Expression slope = node.attribute("alpha", 0.2F);
  const Expression shift = node.attribute("beta", 0.5F);
  return add_arithmetic(node, inputs, {[=](Arguments x) { return expr::clamp(x[0] * slope + shift, 0, 1); }});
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
  add_arithmetic(node, {node.input(0)},
                 {.formula = [low = Expression(low),
                              high = Expression(high)](Arguments x) { return expr::clamp(x[0], low, high); },
                  .activation = low == 0 && high == 6 ? Activation::relu6 : Activation::none});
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
  operation(3, Operation::fma)(node, {x, node.add_constant(sizes, scales), node.add_constant(sizes, shifts)});
}

// Axes of one element, which are listed from the front and in order

Term add_squeeze(NodeReader& node, const Term& x, const Sizes& axes) {
  const auto sizes = [axes](const Sizes& before) {
    Sizes after;
    for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
      if (!std::ranges::contains(axes, axis)) after.push_back(before[axis]);
    }
    return after;
  };
  return node.add(Reshape{sizes}, {x}, x.type, sizes(x.sizes));
}

Term add_unsqueeze(NodeReader& node, const Term& x, const Sizes& axes) {
  const auto sizes = [axes](Sizes each) {
    for (const std::int64_t axis : axes) each.insert(each.begin() + axis, 1);
    return each;
  };
  return node.add(Reshape{sizes}, {x}, x.type, sizes(x.sizes));
}

// Layers

/// One for each spatial axis.
std::vector<Slide> slides_of(NodeReader& node, const Sizes& filter) {
  const std::size_t axes = filter.size();
  const auto list = [&](const char* name, const Sizes& otherwise, std::int64_t least) {
    const Sizes values = node.attribute(name, otherwise);
    const auto suits = [&](std::int64_t value) { return value >= least && value < (1 << 24); };
    if (values.size() != otherwise.size() || !std::ranges::all_of(values, suits))
      refuse("the provider does not take {}={}", name, values);
    return values;
  };
  if (list("kernel_shape", filter, 1) != filter) refuse("its kernel_shape is not that of its weights");
  const Sizes strides = list("strides", Sizes(axes, 1), 1);
  const Sizes dilations = list("dilations", Sizes(axes, 1), 1);
  const Sizes pads = list("pads", Sizes(2 * axes, 0), 0);
  const std::size_t mode = node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  if (mode != 0 && pads != Sizes(2 * axes, 0)) refuse("it has both pads and auto_pad");
  const auto pad = mode == 1 ? Slide::Pad::same_upper : mode == 2 ? Slide::Pad::same_lower : Slide::Pad::stated;
  std::vector<Slide> slides;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (pad != Slide::Pad::stated && strides[axis] > filter[axis]) refuse("its auto_pad could be negative");
    slides.push_back({filter[axis], strides[axis], dilations[axis], pad, pads[axis], pads[axes + axis]});
  }
  return slides;
}

Term convolution(NodeReader& node, const Terms& inputs) {
  require_floats(inputs);
  const Term& weights = inputs.at(1);
  const std::int64_t rank = inputs[0].rank();
  if ((rank != 3 && rank != 4) || weights.rank() != rank) refuse("it has {} spatial axes", rank - 2);
  if (!weights.is_fixed) refuse("its weights are no constant");
  const std::vector<Slide> slides = slides_of(node, {weights.sizes.begin() + 2, weights.sizes.end()});
  return node.add(Convolution{rank == 4 ? slides.front() : Slide(), slides.back(), node.integer("group", 1)}, inputs);
}

/// A vector is a matrix of one row on the left, and of one column on the right. The result lacks that axis.
Term matmul(NodeReader& node, const Terms& inputs) {
  require_floats(inputs);
  if (inputs.at(0).rank() == 0 || inputs.at(1).rank() == 0) refuse("it multiplies a scalar");
  const std::int64_t rank = std::max({inputs[0].rank(), inputs[1].rank(), std::int64_t{2}});
  Terms matrices = inputs;
  Sizes added;
  for (const int side : {0, 1}) {
    if (inputs[side].rank() != 1) continue;
    matrices[side] = add_unsqueeze(node, inputs[side], {side});
    added.push_back(rank - 2 + side);
  }
  const Term product = node.add(Product{}, matrices, inputs[0].type, Sizes(rank, -1));
  return added.empty() ? product : add_squeeze(node, product, added);
}

Term gemm(NodeReader& node, const Terms& inputs) {
  const auto oriented = [&](const Term& matrix, const char* flag) {
    if (matrix.rank() != 2) refuse("it has an operand that is no matrix");
    if (node.integer(flag, 0) == 0) return matrix;
    return node.add(Transpose{{1, 0}}, {matrix}, matrix.type, {matrix.sizes[1], matrix.sizes[0]});
  };
  const Term a = oriented(inputs.at(0), "transA");
  const Term b = oriented(inputs.at(1), "transB");
  const float alpha = node.attribute("alpha", 1.0F);
  const float beta = node.attribute("beta", 1.0F);
  const bool adds = inputs.size() > 2 && beta != 0;
  if (adds && alpha == 1 && beta == 1 && b.sizes[1] > 0 && inputs[2].sizes == Sizes{b.sizes[1]})
    return matmul(node, {a, b, inputs[2]});
  Term result = matmul(node, {a, b});
  if (alpha != 1)
    result = add_arithmetic(node, {result}, {[factor = Expression(alpha)](Arguments x) { return x[0] * factor; }});
  if (!adds) return result;
  if (beta == 1) return operation(2, Operation::add)(node, {result, inputs[2]});
  return add_arithmetic(node, {result, inputs[2]},
                        {[factor = Expression(beta)](Arguments x) { return x[0] + x[1] * factor; }});
}

// Pooling and resizing

Term add_resample(NodeReader& node, const Term& image, Resample resample) {
  if (image.rank() != 4) refuse("it has {} spatial axes", image.rank() - 2);
  if (!resample.takes_max) require_floats({image});
  return node.add(std::move(resample), {image});
}

Term pool(NodeReader& node, const Term& image, bool takes_max) {
  const bool rounds_up = node.integer("ceil_mode", 0) != 0;
  const bool counts_pads = node.integer("count_include_pad", 0) != 0;
  node.ignore("storage_order");
  const std::vector<Slide> slides = slides_of(node, node.attribute("kernel_shape", Sizes()));
  if (slides.size() != 2) refuse("it has {} spatial axes", slides.size());
  // Versions of ONNX and of ONNX Runtime disagree on these.
  if (rounds_up && (counts_pads || node.attribute<std::string>("auto_pad", "NOTSET") != "NOTSET"))
    refuse("it has ceil_mode beside count_include_pad or auto_pad");
  for (const Slide& slide : slides) {
    if (slide.dilation != 1) refuse("its window is dilated");
    if (std::max(slide.front, slide.back) >= slide.filter) refuse("its pads are as large as its window");
  }
  return add_resample(
      node, image, {Pooling{slides[0], rounds_up, counts_pads}, Pooling{slides[1], rounds_up, counts_pads}, takes_max});
}

Translator windowed_pool(bool takes_max) {
  return [takes_max](NodeReader& node, const Terms& inputs) { return pool(node, inputs.at(0), takes_max); };
}

Translator global_pool(bool takes_max) {
  return [takes_max](NodeReader& node, const Terms& inputs) {
    return add_resample(node, inputs.at(0), {whole_axis, whole_axis, takes_max});
  };
}

/// An attribute in older versions, and the second input in later ones. They count from the front, and are sorted.
Sizes axes_of(NodeReader& node, const std::function<std::int64_t(std::int64_t count)>& rank_for) {
  Sizes axes = node.has(1) ? node.integers(1) : node.attribute("axes", Sizes());
  for (std::int64_t& axis : axes) axis = std::int64_t(axis_in(axis, rank_for(std::ssize(axes))));
  std::ranges::sort(axes);
  if (axes.empty() || std::ranges::adjacent_find(axes) != axes.end()) refuse("it does not name distinct axes");
  return axes;
}

void reduce_mean(NodeReader& node) {
  node.ignore("noop_with_empty_axes");
  const Term x = node.input(0);
  const Sizes axes = axes_of(node, [&](std::int64_t /*count*/) { return x.rank(); });
  if (x.rank() != 4 || axes != Sizes{2, 3}) refuse("it is no mean over the pixels of images");
  const Term mean = global_pool(false)(node, {x});
  if (node.integer("keepdims", 1) == 0) add_squeeze(node, mean, axes);
}

void resize(NodeReader& node) {
  if (node.version() < 11) refuse("it is older than opset 11");
  node.require("antialias", 0);
  node.require("exclude_outside", 0);
  node.choice("keep_aspect_ratio_policy", {"stretch"});
  for (const char* name : {"cubic_coeff_a", "extrapolation_value"}) node.ignore(name);
  const bool is_nearest = node.choice("mode", {"nearest", "linear"}) == 0;
  const std::size_t rounding =
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const Resizing rule{
      .coordinates = Resizing::Coordinates(node.choice(
          "coordinate_transformation_mode", {"half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"})),
      .sampling = is_nearest ? Resizing::Sampling(1 + rounding) : Resizing::Sampling::linear};

  const Term x = node.input(0);
  const bool has_sizes = node.has(3);
  const std::vector<double> numbers = node.numbers(has_sizes ? 3 : 2);
  const auto keeps = [&](int axis) { return numbers[axis] == double(has_sizes ? x.sizes[axis] : 1); };
  if (x.rank() != 4 || numbers.size() != 4 || !keeps(0) || !keeps(1))
    refuse("it may resize more than rows and columns");
  const auto along = [&](int axis) {
    const double number = numbers[axis];
    if (std::isnan(number) || number <= 0 || number > INT32_MAX) refuse("it resizes by {}", number);
    return Resizing{rule.coordinates, rule.sampling, has_sizes ? 0 : float(number), std::int64_t(number)};
  };
  // The nearest pixel is the largest of one.
  add_resample(node, x, {along(2), along(3), is_nearest});
}

// Shapes

Term identity(NodeReader& node, const Terms& inputs) { return node.add(Reshape{std::identity()}, inputs); }

Term flatten(NodeReader& node, const Terms& inputs) {
  const Term& x = inputs.at(0);
  const std::int64_t given = node.integer("axis", 1);
  const auto axis = std::ptrdiff_t(given == x.rank() ? given : axis_in(given, x.rank()));
  const auto sizes = [axis](const Sizes& before) {
    return Sizes{count_of({before.begin(), before.begin() + axis}), count_of({before.begin() + axis, before.end()})};
  };
  return node.add(Reshape{sizes}, {x}, x.type, {-1, -1});
}

void reshape(NodeReader& node) {
  const Term x = node.input(0);
  const Sizes wanted = node.integers(1);
  const bool allows_zero = node.integer("allowzero", 0) != 0;
  for (std::int64_t axis = 0; axis < std::ssize(wanted); ++axis) {
    if (wanted[axis] < -1 || (wanted[axis] == 0 && (allows_zero || axis >= x.rank())))
      refuse("it reshapes to {}", wanted);
  }
  const auto sizes = [wanted](const Sizes& before) {
    Sizes after = wanted;
    for (std::size_t axis = 0; axis < after.size(); ++axis) after[axis] = after[axis] == 0 ? before[axis] : after[axis];
    if (const auto open = std::ranges::find(after, -1); open != after.end()) {
      *open = 1;
      // In an empty batch, the other axes tell the size.
      const auto filled = [](Sizes each) {
        std::ranges::replace(each, 0, 1);
        return count_of(each);
      };
      *open = count_of(after) == 0 ? filled(before) / filled(after) : count_of(before) / count_of(after);
    }
    return after;
  };
  node.add(Reshape{sizes}, {x}, x.type, wanted);
}

void squeeze(NodeReader& node) {
  const Term x = node.input(0);
  add_squeeze(node, x, axes_of(node, [&](std::int64_t /*count*/) { return x.rank(); }));
}

void unsqueeze(NodeReader& node) {
  const Term x = node.input(0);
  add_unsqueeze(node, x, axes_of(node, [&](std::int64_t count) { return x.rank() + count; }));
}

Term transpose(NodeReader& node, const Terms& inputs) {
  Sizes reversed(inputs.at(0).rank());
  std::ranges::iota(std::views::reverse(reversed), 0);
  const Sizes order = node.attribute("perm", reversed);
  if (!std::ranges::is_permutation(order, reversed)) refuse("its perm is no permutation");
  return node.add(Transpose{order}, inputs);
}

Term concat(NodeReader& node, const Terms& inputs) {
  return node.add(Concat{axis_in(node.integer("axis", 0), inputs.at(0).rank())}, inputs);
}

// QLinear nodes are the standard ones, between dequantizers and a quantizer.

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

void qlinear_conv(NodeReader& node) { quantize_result(node, convolution(node, quantized_layer_inputs(node, 0, 8)), 6); }

void qlinear_matmul(NodeReader& node) {
  quantize_result(node, matmul(node, {dequantized(node, 0, -2), dequantized(node, 3, -1)}), 6);
}

void qgemm(NodeReader& node) {
  // It would multiply the bias too.
  if (node.attribute("alpha", 1.0F) != 1) refuse("its alpha is not 1");
  if (node.numbers(1).size() != 1) refuse("its input has several scales");
  const Term product = gemm(node, quantized_layer_inputs(node, node.integer("transB", 0) == 0 ? 1 : 0, 6));
  if (node.has(7)) quantize_result(node, product, 7);
}

void qlinear_concat(NodeReader& node) {
  Terms inputs;
  for (std::size_t index = 2; index < node.input_count(); index += 3) inputs.push_back(dequantized(node, index));
  quantize_result(node, concat(node, inputs), 0);
}

using NodeTranslator = std::function<void(NodeReader&)>;

NodeTranslator standard(Translator translator) {
  return [translator = std::move(translator)](NodeReader& node) { translator(node, node.inputs()); };
}

NodeTranslator qlinear(std::size_t input_count, Translator translator) {
  return [input_count, translator = std::move(translator)](NodeReader& node) {
    node.require("channels_last", 0);
    Terms inputs;
    for (std::size_t index = 0; index < input_count; ++index) inputs.push_back(dequantized(node, 3 * index));
    quantize_result(node, translator(node, inputs), 3 * input_count);
  };
}

const std::map<std::string, NodeTranslator>& translators() {
  static const std::map<std::string, NodeTranslator> known{
      {"Abs", standard(operation(1, Operation::abs))},
      {"Add", standard(operation(2, Operation::add))},
      {"AveragePool", standard(windowed_pool(false))},
      {"BatchNormalization", batch_normalization},
      {"Cast", cast},
      {"Clip", clip},
      {"Concat", standard(concat)},
      {"Conv", standard(convolution)},
      {"DequantizeLinear", dequantize_linear},
      {"Div", standard(operation(2, Operation::divide))},
      {"Exp", standard(operation(1, Operation::exp))},
      {"Flatten", standard(flatten)},
      {"Gelu", standard(gelu)},
      {"Gemm", standard(gemm)},
      {"GlobalAveragePool", standard(global_pool(false))},
      {"GlobalMaxPool", standard(global_pool(true))},
      {"HardSigmoid", standard(hard_sigmoid)},
      {"HardSwish", standard(operation(1, Operation::hardswish))},
      {"Identity", standard(identity)},
      {"LeakyRelu", standard(leaky_relu)},
      {"MatMul", standard(matmul)},
      {"Max", standard(operation(2, Operation::max))},
      {"MaxPool", standard(windowed_pool(true))},
      {"Min", standard(operation(2, Operation::min))},
      {"Mul", standard(operation(2, Operation::multiply))},
      {"Neg", standard(operation(1, Operation::negate))},
      {"PRelu", standard(operation(2, Operation::leaky_relu))},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"ReduceMean", reduce_mean},
      {"Relu", standard(operation(1, Operation::relu))},
      {"Reshape", reshape},
      {"Resize", resize},
      {"Sigmoid", standard(operation(1, Operation::sigmoid))},
      {"Squeeze", squeeze},
      {"Sub", standard(operation(2, Operation::subtract))},
      {"Sum", standard(operation(2, Operation::add))},
      {"Tanh", standard(operation(1, Operation::tanh))},
      {"Transpose", standard(transpose)},
      {"Unsqueeze", unsqueeze},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QLinearAdd", qlinear(2, operation(2, Operation::add))},
      {"com.microsoft.QLinearAveragePool", qlinear(1, windowed_pool(false))},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear(1, global_pool(false))},
      {"com.microsoft.QLinearLeakyRelu", qlinear(1, leaky_relu)},
      {"com.microsoft.QLinearMul", qlinear(2, operation(2, Operation::multiply))},
      {"com.microsoft.QLinearSigmoid", qlinear(1, operation(1, Operation::sigmoid))},
      {"com.microsoft.QuantizeLinear", quantize_linear}};
  return known;
}

void translate_node(const Model& model, const Node& node, Graph& graph) {
  if (node.unavailable) refuse("{}", *node.unavailable);
  const auto translator = translators().find(node.op);
  if (translator == translators().end()) refuse("the provider has no such op");
  const auto is_used = [](const std::string& name) { return !name.empty(); };
  if (std::ranges::count_if(node.outputs, is_used) != 1 || !is_used(node.outputs[0])) refuse("it has several results");
  NodeReader reader(model, node, graph);
  translator->second(reader);
  reader.finish();
}

}  // namespace

Rejection reject(const Model& model, const Node& node) try {
  Graph unused;
  translate_node(model, node, unused);
  // Its weights count as a constant only if their dequantizer comes along.
  if (node.op == "Conv") {
    if (const auto producer = model.values.at(node.inputs[1]).producer;
        producer && reject(model, model.nodes[*producer]))
      return "the provider cannot dequantize its weights";
  }
  return std::nullopt;
} catch (const std::exception& error) {
  return error.what();
}

Graph translate(const Model& model) {
  Graph graph;
  for (const Node& node : model.nodes) translate_node(model, node, graph);
  for (const std::string& name : model.inputs) graph.inputs.push_back({name, type_of(model.values.at(name).type)});
  graph.outputs = model.outputs;
  return graph;
}

}  // namespace tilewright::onnx
