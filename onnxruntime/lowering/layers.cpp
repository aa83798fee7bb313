#include "onnxruntime/lowering/layers.hpp"

#include <fmt/ranges.h>

#include "generator/problem.hpp"
#include "tilewright/tensor.hpp"

namespace tilewright::onnx {
namespace {

/// A product of codes is matched as a 1 x 1 convolution of its rows, and stays one only if it has unsigned codes.
Problem final_form(const Problem& problem, const Layer& layer) {
  const auto* conv = std::get_if<Conv2d>(&problem);
  if (conv == nullptr || !layer.is_product || conv->type != Type::s8 || conv->out == Type::u8 || conv->out == Type::u4)
    return problem;
  return Gemm{.type = conv->type,
              .m = conv->n,
              .n = conv->k,
              .k = conv->c,
              .trans_b = true,
              .out = conv->out.value_or(conv->type),
              .bias = conv->bias,
              .residual = conv->residual,
              .activation = conv->activation,
              .intermediate = conv->intermediate,
              .epilogue = conv->epilogue};
}

/// The sizes of a stack of matrices, and then `rows` and `cols`.
Sizes stack_of(Sizes stack, std::int64_t rows, std::int64_t cols) {
  stack.insert(stack.end(), {rows, cols});
  return stack;
}

}  // namespace

OperandRule Layer::operand_rule(Builder& builder) const {
  return [this, &builder](Tensor& tensor) -> std::optional<Operation> {
    if (count_of(tensor.sizes) == 1) return Operation::scalar;
    if (has_one_for_each_channel(tensor)) return Operation::col;
    if (tensor.sizes != sizes) return std::nullopt;
    tensor = builder.as_dense(tensor, order);
    return Operation::full;
  };
}

Layer convolution_layer(const Convolution& work, Type type, const Sizes& x, const Sizes& weights) {
  const bool has_rows = x.size() == 4;
  const std::int64_t height = has_rows ? x[2] : 1;
  if (count_of({weights[1], work.groups}) != x[1])
    refuse("its weights read {} channels, but its input has {}", weights[1] * work.groups, x[1]);
  const Slide rows = work.rows.over(height);
  const Slide cols = work.cols.over(x.back());
  const Conv2d conv{.type = type,
                    .n = x[0],
                    .h = height,
                    .w = x.back(),
                    .c = x[1],
                    .k = weights[0],
                    .filter = {rows.filter, cols.filter},
                    .stride = {rows.stride, cols.stride},
                    .dilation = {rows.dilation, cols.dilation},
                    .pad = {rows.front, cols.front, rows.back, cols.back},
                    .groups = work.groups};
  const Pair size = output_size(conv);
  return {conv, has_rows ? Sizes{conv.n, conv.k, size.h, size.w} : Sizes{conv.n, conv.k, size.w},
          channels_last(x.size())};
}

Layer product_layer(Builder& builder, Tensor& a, Tensor& b) {
  a = builder.without_offset(a);
  b = builder.without_offset(b);
  const auto gemm = [&] { return gemm_of({a.type, a.sizes, a.strides}, {b.type, b.sizes, b.strides}); };
  const bool reads_in_place = gemm().has_value();
  const Sizes stack = broadcast({a.sizes.begin(), a.sizes.end() - 2}, {b.sizes.begin(), b.sizes.end() - 2});
  const Sizes sizes = stack_of(stack, a.sizes[a.rank() - 2], b.sizes.back());
  if (!reads_in_place) {
    for (Tensor* each : {&a, &b}) {
      const Sizes whole = stack_of(stack, each->sizes[each->rank() - 2], each->sizes.back());
      if (each->rank() > 2) *each = each->expanded(whole);
      if (each->rank() > 2 || !each->is_dense({1, 0})) *each = builder.as_dense(*each, row_major(each->rank()));
    }
  }
  return {gemm().value(), sizes, row_major(sizes.size()), true};
}

void add_layer(Lowering& lowering, const Layer& layer, const Fusion& fusion, std::span<const Op* const> ops,
               const Tensor& input, LayerWork work) {
  for (const Op* op : ops) work.nodes.push_back(op->node);
  work.problem = canonical(final_form(fusion.problem, layer));
  lowering.builder().add_layer(std::move(work), input, lowering.finish(ops, layer.sizes, layer.order), fusion.operands);
}

void check_bias(const Tensor& bias, const Layer& layer) {
  if (bias.sizes != Sizes{layer.channels()})
    refuse("its bias has the sizes {}, for {} channels", bias.sizes, layer.channels());
}

void lower_in_floats(Lowering& lowering, const Op& op) {
  if (op.type == Type::s32) refuse("its sums could overflow int32");
  Builder& builder = lowering.builder();
  const auto* convolution = std::get_if<Convolution>(&op.work);
  const auto floats_at = [&](std::size_t index) {
    const Tensor tensor = lowering.input_of(op, index);
    return builder.as_floats(tensor, convolution != nullptr ? channels_last(tensor.rank()) : row_major(tensor.rank()));
  };
  Tensor input = floats_at(0);
  Tensor weights = floats_at(1);
  Layer layer = convolution != nullptr ? convolution_layer(*convolution, op.type, input.sizes, weights.sizes)
                                       : product_layer(builder, input, weights);
  if (convolution != nullptr) input = builder.as_dense(input, layer.order);
  if (convolution != nullptr && builder.is_constant(weights))
    weights = builder.as_dense(weights, row_major(weights.rank()));
  Expression formula = expr::acc();
  if (op.inputs.size() > 2) {
    check_bias(lowering.input_of(op, 2), layer);
    const Tensor bias = builder.as_dense(floats_at(2), {0});
    formula = formula + expr::col(builder.name_for(bias), bias.type);
  }
  const Op& last = *lowering.take_views(&op, layer.sizes, layer.order);
  const Chain chain = lowering.chain_from(last, formula, layer.sizes, layer.operand_rule(builder));
  const Fusion fusion = fuse(layer.problem, chain.nodes, {.fold_columns = false});
  add_layer(lowering, layer, fusion, std::span(chain.ops).first(fusion.nodes), input,
            {op.output, {op.node}, {}, weights.buffer});
}

}  // namespace tilewright::onnx
