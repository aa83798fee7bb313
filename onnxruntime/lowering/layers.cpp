#include "onnxruntime/lowering/layers.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "tilewright/tensor.hpp"

namespace tilewright::onnx {
namespace {

/// A layer's problem without an epilogue, and how its result lies in memory.
struct Layer {
  Problem problem;
  Sizes sizes;
  Order order;

  [[nodiscard]] std::size_t channel_axis() const { return order.back(); }
  [[nodiscard]] std::int64_t channels() const { return sizes[channel_axis()]; }
  [[nodiscard]] bool has_layout_of(const Tensor& tensor) const {
    return tensor.sizes == sizes && tensor.is_dense(order);
  }

  /// As an OperandRule.
  std::optional<Operation> operator()(const Tensor& tensor) const {
    if (count_of(tensor.sizes) == 1) return Operation::scalar;
    if (count_of(tensor.sizes) == channels() && tensor.expanded(sizes).strides[channel_axis()] == 1)
      return Operation::col;
    return has_layout_of(tensor) ? std::optional(Operation::full) : std::nullopt;
  }
};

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

/// A product of codes is matched as a 1 x 1 convolution of its rows, and stays one only if it has unsigned codes.
Problem final_form(const Problem& problem, const Op& op) {
  const auto* conv = std::get_if<Conv2d>(&problem);
  if (conv == nullptr || !op.is<Product>() || conv->type == Type::u8 || conv->out == Type::u8) return problem;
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

// In floats

/// The sizes of a stack of matrices, and then `rows` and `cols`.
Sizes stack_of(Sizes stack, std::int64_t rows, std::int64_t cols) {
  stack.insert(stack.end(), {rows, cols});
  return stack;
}

/// Copies the operands if one GEMM cannot read them where they are.
Layer product_layer(Builder& builder, Tensor& a, Tensor& b) {
  const auto gemm = [&] { return gemm_of({a.type, a.sizes, a.strides}, {b.type, b.sizes, b.strides}); };
  const bool reads_in_place = gemm().has_value();
  const Sizes stack = broadcast({a.sizes.begin(), a.sizes.end() - 2}, {b.sizes.begin(), b.sizes.end() - 2});
  const Sizes sizes = stack_of(stack, a.sizes[a.rank() - 2], b.sizes.back());
  if (!reads_in_place) {
    for (Tensor* each : {&a, &b}) {
      const Sizes whole = stack_of(stack, each->sizes[each->rank() - 2], each->sizes.back());
      if (each->rank() > 2) *each = builder.as_dense(each->expanded(whole), row_major(whole.size()));
    }
  }
  return {gemm().value(), sizes, row_major(sizes.size())};
}

/// With as many of the ops after it as fuse() allows.
void add_fused_layer(Lowering& lowering, const Op& op, const Layer& layer, const Expression& formula,
                     const Tensor& input, LayerWork work) {
  const Chain chain = lowering.chain_from(op, formula, layer.sizes, layer);
  const Fusion fusion = fuse(layer.problem, chain.nodes, {.fold_columns = false});
  work.problem = final_form(fusion.problem, op);
  const Tensor output = lowering.finish(std::span(chain.ops).first(fusion.nodes), layer.sizes, layer.order);
  lowering.builder().add_layer(std::move(work), input, output, fusion.operands);
}

void check_bias(const Tensor& bias, const Layer& layer) {
  if (bias.sizes != Sizes{layer.channels()})
    refuse("its bias has the sizes {}, for {} channels", bias.sizes, layer.channels());
}

void lower_in_floats(Lowering& lowering, const Op& op) {
  Builder& builder = lowering.builder();
  const auto* convolution = std::get_if<Convolution>(&op.work);
  const auto floats_at = [&](std::size_t index) {
    const Tensor tensor = lowering.input_of(op, index);
    return builder.as_floats(tensor, convolution != nullptr ? channels_last(tensor.rank()) : row_major(tensor.rank()));
  };
  Tensor input = floats_at(0);
  Tensor weights = floats_at(1);
  const Layer layer = convolution != nullptr ? convolution_layer(*convolution, op.type, input.sizes, weights.sizes)
                                             : product_layer(builder, input, weights);
  if (convolution != nullptr) input = builder.as_dense(input, layer.order);
  Expression formula = expr::acc();
  if (op.inputs.size() > 2) {
    const Tensor bias = floats_at(2);
    check_bias(bias, layer);
    formula = formula + expr::col(builder.name_for(bias), bias.type);
  }
  add_fused_layer(lowering, op, layer, formula, input, {op.output, {}, weights.buffer});
}

// In integers

/// With the output channels first. Weights must be symmetric, with at most one scale for each channel.
bool suits_integers(const Tensor& weights) {
  if (!weights.quantizer || weights.type == Type::s32) return false;
  const auto is_symmetric = [&](Quantized each) { return each.zero_point == (weights.type == Type::u8 ? 128 : 0); };
  return std::ranges::all_of(weights.quantizer->numbers, is_symmetric) &&
         (weights.quantizer->numbers.size() == 1 || weights.quantizer->axis == 0);
}

std::shared_ptr<const Constant> as_signed(std::shared_ptr<const Constant> codes) {
  if (codes->type == DataType::s8) return codes;
  Constant result{DataType::s8, codes->sizes, codes->bytes};
  for (char& code : result.bytes) code = char(code ^ 0x80);
  return std::make_shared<Constant>(std::move(result));
}

/// A bias that is counted in the units of the sum is added to it exactly.
void set_bias(Quantization& numbers, const Tensor& bias, Builder& builder) {
  const auto counts_like_sum = [&](std::int64_t channel) {
    const Quantized own = bias.quantizer->numbers[channel % bias.quantizer->numbers.size()];
    const float unit = numbers.input.scale * numbers.weight_scales[channel % numbers.weight_scales.size()];
    return own.zero_point == 0 && std::abs(own.scale - unit) <= 0x1p-22F * unit;
  };
  if (bias.quantizer && std::ranges::all_of(std::views::iota(std::int64_t{0}, bias.sizes[0]), counts_like_sum)) {
    for (const double code : builder.elements_of(bias)->numbers()) numbers.int_bias.push_back(std::int32_t(code));
  } else {
    for (const double real : builder.elements_of(builder.folded(bias))->numbers())
      numbers.float_bias.push_back(float(real));
  }
}

/// The ops from a layer to a quantizer, where the problem's short spellings say all that they do. Such a problem is
/// faster than one with an expression, and rounds as QLinearConv does.
struct ShortEpilogue {
  std::vector<const Op*> ops;
  std::optional<Quantized> intermediate{};
  std::optional<Tensor> residual{};
  Activation activation = Activation::none;
};

enum class Residual { none, direct, after_quantizer };

/// layer [Quantize Dequantize] [Add] [Relu or Clip] Quantize
std::optional<ShortEpilogue> match_short_epilogue(Lowering& lowering, const Op& op, const Layer& layer, Residual form) {
  ShortEpilogue found{{&op}};
  const auto take = [&]<class Kind>(std::type_identity<Kind>, const auto& suits) -> const Kind* {
    const Op* next = lowering.sole_reader(found.ops.back()->output);
    if (next == nullptr || !next->is<Kind>() || !suits(std::get<Kind>(next->work))) return nullptr;
    return &std::get<Kind>(found.ops.emplace_back(next)->work);
  };
  const auto take_quantizer = [&] {
    return take(std::type_identity<Quantize>(), [](const Quantize&) { return true; });
  };
  std::vector<Type> code_types;

  if (form == Residual::after_quantizer) {
    const Quantize* first = take_quantizer();
    if (first == nullptr) return std::nullopt;
    code_types.push_back(found.ops.back()->type);
    found.intermediate = first->numbers;
    const auto undoes_it = [&](const Dequantize& each) { return each.quantizer.has_only(first->numbers); };
    if (take(std::type_identity<Dequantize>(), undoes_it) == nullptr) return std::nullopt;
  }
  if (form != Residual::none) {
    const std::string& own = found.ops.back()->output;
    if (take(std::type_identity<Arithmetic>(), std::mem_fn(&Arithmetic::is_add)) == nullptr) return std::nullopt;
    const std::vector<std::string>& terms = found.ops.back()->inputs;
    found.residual = lowering.find(terms[0] == own ? terms[1] : terms[0]);
    if (!found.residual || !found.residual->quantizer || found.residual->quantizer->numbers.size() != 1 ||
        !layer.has_layout_of(*found.residual)) {
      return std::nullopt;
    }
    code_types.push_back(found.residual->type);
  }
  const auto is_activation = [](const Arithmetic& each) { return each.activation != Activation::none; };
  if (const Arithmetic* activation = take(std::type_identity<Arithmetic>(), is_activation))
    found.activation = activation->activation;
  if (take_quantizer() == nullptr) return std::nullopt;
  if (std::ranges::count(code_types, found.ops.back()->type) != std::ssize(code_types)) return std::nullopt;
  return found;
}

void add_short_layer(Lowering& lowering, const ShortEpilogue& epilogue, const Layer& layer, const Tensor& input,
                     LayerWork work) {
  Quantization& numbers = *work.quantization;
  Conv2d conv = std::get<Conv2d>(layer.problem);
  conv.out = epilogue.ops.back()->type;
  conv.bias = !numbers.int_bias.empty() || !numbers.float_bias.empty();
  conv.residual = epilogue.residual.has_value();
  conv.intermediate = epilogue.intermediate.has_value();
  numbers.output = std::get<Quantize>(epilogue.ops.back()->work).numbers;
  // Quantizers drop a Relu by making zero the lowest code. Stating it again changes no bit, and the kernel is faster.
  const bool starts_at_zero = numbers.output.zero_point == (conv.out == Type::u8 ? 0 : -128);
  conv.activation = epilogue.activation == Activation::none && starts_at_zero ? Activation::relu : epilogue.activation;
  work.problem = final_form(conv, *epilogue.ops.front());
  numbers.intermediate = epilogue.intermediate.value_or(Quantized());
  std::vector<FusedOperand> operands;
  if (epilogue.residual) {
    numbers.residual = epilogue.residual->quantizer->numbers.front();
    operands.push_back({"residual", {{Operation::add, lowering.builder().name_for(*epilogue.residual)}}});
  }
  lowering.builder().add_layer(std::move(work), input, lowering.finish(epilogue.ops, layer.sizes, layer.order),
                               operands);
}

/// Where other codes follow from the quantizer's codes alone, as after a quantized SiLU, the layer looks them up in a
/// table. Glue fills that by running those ops on all 256 codes. False if there are no such ops.
bool add_table_layer(Lowering& lowering, const Op& op, const Layer& layer, const Tensor& input, LayerWork work) {
  const Op* quantizer = lowering.sole_reader(op.output);
  if (quantizer == nullptr || !quantizer->is<Quantize>()) return false;
  const auto no_operands = [](const Tensor&) { return std::optional<Operation>(); };
  const Chain chain = lowering.chain_from(*quantizer, expr::acc(), layer.sizes, no_operands);
  const GlueFusion function = fuse_glue(quantizer->type, chain.nodes);
  if (function.nodes == 1) return false;

  Builder& builder = lowering.builder();
  Constant codes{quantizer->type == Type::u8 ? DataType::u8 : DataType::s8, {256}, {}};
  for (int byte = 0; byte < 256; ++byte) codes.bytes.push_back(char(byte));
  const Tensor table = builder.add_tensor(ProgramBuffer::Kind::table, function.out, codes.sizes, row_major(1));
  builder.add_glue(function, builder.add_constant(std::make_shared<Constant>(codes)), table);

  // The sum is scaled straight to the quantizer's units, so that it rounds as QLinearConv does.
  const Quantized first = std::get<Quantize>(quantizer->work).numbers;
  Quantization& numbers = *work.quantization;
  for (float& scale : numbers.weight_scales) scale = numbers.input.scale * scale / first.scale;
  for (float& bias : numbers.float_bias) bias /= first.scale;
  numbers.input.scale = 1;
  const Expression code =
      expr::quantize(expr::dequantize(expr::acc()), 1, builder.scalar(float(first.zero_point)), quantizer->type);
  const PointwiseNode whole{"layer", expr::lookup(builder.name_for(table), code, function.out), function.out};
  const Fusion fusion = fuse(layer.problem, std::span(&whole, 1));
  work.problem = final_form(fusion.problem, op);
  const Tensor output = lowering.finish(std::span(chain.ops).first(function.nodes), layer.sizes, layer.order);
  builder.add_layer(std::move(work), input, output, fusion.operands);
  return true;
}

Layer integer_layer(const Op& op, const Tensor& input, const Sizes& weights) {
  if (op.is<Convolution>()) return convolution_layer(std::get<Convolution>(op.work), input.type, input.sizes, weights);
  if (input.sizes.back() != weights[1])
    refuse("it multiplies rows of {} by columns of {}", input.sizes.back(), weights[1]);
  Sizes sizes = input.sizes;
  sizes.back() = 1;
  const Conv2d conv{.type = input.type, .n = count_of(sizes), .h = 1, .w = 1, .c = weights[1], .k = weights[0]};
  sizes.back() = weights[0];
  return {conv, sizes, row_major(sizes.size())};
}

/// False if it cannot be.
bool lower_in_integers(Lowering& lowering, const Op& op) {
  // A deeper sum could overflow int32.
  constexpr std::int64_t deepest_sum = 1 << 16;
  Builder& builder = lowering.builder();
  const Tensor codes = lowering.input_of(op, 0);
  Tensor weights = lowering.input_of(op, 1);
  const std::optional<Tensor> bias = op.inputs.size() > 2 ? std::optional(lowering.input_of(op, 2)) : std::nullopt;
  if (!codes.quantizer || builder.is_constant(codes) || !builder.is_constant(weights)) return false;
  if ((bias && !builder.is_constant(*bias)) || (op.is<Product>() && weights.rank() != 2)) return false;
  if (op.is<Product>()) weights = weights.transposed({1, 0});
  if (!suits_integers(weights) || count_of(weights.sizes) / weights.sizes[0] > deepest_sum) return false;

  const Layer layer = integer_layer(op, codes, weights.sizes);
  const Tensor input = builder.as_dense(codes, layer.order);
  Quantization numbers{.input = codes.quantizer->numbers.front(), .weight_scales = {}};
  for (const Quantized each : weights.quantizer->numbers) numbers.weight_scales.push_back(each.scale);
  if (bias) {
    check_bias(*bias, layer);
    set_bias(numbers, *bias, builder);
  }
  const LayerWork work{op.output, {}, builder.add_constant(as_signed(builder.elements_of(weights))).buffer, numbers};

  for (const Residual form : {Residual::after_quantizer, Residual::direct, Residual::none}) {
    if (form == Residual::none && add_table_layer(lowering, op, layer, input, work)) return true;
    if (const std::optional<ShortEpilogue> epilogue = match_short_epilogue(lowering, op, layer, form)) {
      add_short_layer(lowering, *epilogue, layer, input, work);
      return true;
    }
  }
  add_fused_layer(lowering, op, layer, expr::dequantize(expr::acc()), input, work);
  return true;
}

}  // namespace

void lower_layer(Lowering& lowering, const Op& op) {
  if (!lower_in_integers(lowering, op)) lower_in_floats(lowering, op);
}

}  // namespace tilewright::onnx
