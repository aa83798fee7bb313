// Convolutions and products.
#include <algorithm>

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

/// A plain convolution gives every phase of the stride, and its channels are then spread over the pixels.
Term transposed_convolution(NodeReader& node, const Terms& inputs) {
  require_floats(inputs);
  node.require("group", 1);
  node.choice("auto_pad", {"NOTSET", "VALID"});
  const Term& weights = inputs.at(1);
  if (inputs[0].rank() != 4 || weights.rank() != 4) refuse("it has {} spatial axes", inputs[0].rank() - 2);
  const std::vector<Slide> slides = slides_of(node, {weights.sizes[2], weights.sizes[3]});
  const Sizes extra = node.attribute("output_padding", Sizes(2, 0));
  std::vector<Slide> plain;
  std::vector<std::pair<std::int64_t, std::int64_t>> margins;  // Rows or columns that are cut off the result.
  for (const Slide& slide : slides) {
    const std::int64_t more = extra.size() == 2 ? extra[plain.size()] : -1;
    if (slide.dilation != 1 || more < 0 || more >= slide.stride)
      refuse("it is dilated, or its output_padding is not below its stride");
    const auto strides_in = [&](std::int64_t size) { return (std::max<std::int64_t>(size, 1) - 1) / slide.stride + 1; };
    const std::int64_t reach = slide.filter + more - slide.back;  // Of the last input pixel.
    plain.push_back(
        {.filter = strides_in(slide.filter), .front = strides_in(slide.filter) - 1, .back = strides_in(reach) - 1});
    margins.emplace_back(slide.front, strides_in(reach) * slide.stride - reach);
  }
  const Pair stride{slides[0].stride, slides[1].stride};
  Terms operands{inputs[0]};
  for (std::size_t index = 1; index < inputs.size(); ++index) {
    if (!inputs[index].is_fixed) refuse("its weights or its bias are no constant");
    node.require_producer(inputs[index]);
    operands.push_back(node.add(Phases{stride}, {inputs[index]}));
  }
  const auto cropped = [margins](const Sizes& before, const Lists&) {
    std::vector<Range> ranges;
    for (const auto& [front, back] : margins) {
      const std::size_t axis = 2 + ranges.size();
      ranges.push_back(range_of(before, axis, front, std::max<std::int64_t>(before[axis] - back, 0), 1));
    }
    return ranges;
  };
  const Term phases = node.add(Convolution{plain[0], plain[1], 1}, operands);
  return node.add(Slice{cropped}, {add_depth_to_space(node, phases, stride, /*has_pixels_first=*/true)});
}

}  // namespace

Term convolution(NodeReader& node, const Terms& inputs) {
  require_floats(inputs);
  const Term& weights = inputs.at(1);
  const std::int64_t rank = inputs[0].rank();
  if ((rank != 3 && rank != 4) || weights.rank() != rank) refuse("it has {} spatial axes", rank - 2);
  if (!weights.is_fixed) node.require_listing("its weights are no constant");
  if (weights.is_fixed && !node.is_listed()) node.require_producer(weights);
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
    return add_transpose(node, matrix, {1, 0});
  };
  const Term a = oriented(inputs.at(0), "transA");
  const Term b = oriented(inputs.at(1), "transB");
  const float alpha = node.attribute("alpha", 1.0F);
  const float beta = node.attribute("beta", 1.0F);
  const bool adds = inputs.size() > 2 && beta != 0;
  if (adds && alpha == 1 && beta == 1 && b.sizes[1] > 0 && inputs[2].sizes == Sizes{b.sizes[1]})
    return matmul(node, {a, b, inputs[2]});
  Term result = add_scaled(node, matmul(node, {a, b}), alpha);
  if (!adds) return result;
  if (beta == 1) return add_operation(node, Operation::add, {result, inputs[2]});
  return add_arithmetic(node, {result, inputs[2]},
                        {[factor = Expression(beta)](Arguments x) { return x[0] + x[1] * factor; }});
}

Translators layer_nodes() {
  return {{"Conv", standard(convolution)},
          {"ConvTranspose", standard(transposed_convolution)},
          {"Gemm", standard(gemm)},
          {"MatMul", standard(matmul)}};
}

}  // namespace tilewright::onnx
