// Layers whose input and weights stay codes.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "onnxruntime/lowering/layers.hpp"
#include "templates/spec/base.cuh"

namespace tilewright::onnx {
namespace {

/// All of a layer but its epilogue.
struct IntegerLayer {
  Layer layer;
  Tensor input;
  LayerWork work;
  const Op* last;  // The layer's op, or a view or a bias after it.

  /// One GEMM of strided operands has only signed codes.
  [[nodiscard]] bool can_store(Type type) const {
    return std::holds_alternative<Conv2d>(layer.problem) || (type != Type::u8 && type != Type::u4);
  }
};

/// The code that a kernel takes for zero.
int middle_code(const Tensor& weights) { return weights.type == Type::u8 ? 128 : 0; }

bool is_symmetric(const Tensor& weights) {
  return std::ranges::all_of(weights.quantizer->numbers,
                             [&](Quantized each) { return each.zero_point == middle_code(weights); });
}

std::shared_ptr<const Constant> as_signed(std::shared_ptr<const Constant> codes) {
  if (codes->type != DataType::u8) return codes;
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
  if (bias.quantizer && std::ranges::all_of(std::views::iota(std::int64_t{0}, count_of(bias.sizes)), counts_like_sum)) {
    for (const double code : builder.elements_of(bias)->numbers()) numbers.int_bias.push_back(std::int32_t(code));
  } else {
    for (const double real : builder.elements_of(builder.folded(bias))->numbers())
      numbers.float_bias.push_back(float(real));
  }
}

/// Exporters write the bias of a MatMul as an Add.
void take_added_bias(Lowering& lowering, IntegerLayer& found) {
  const Op* next = lowering.sole_reader(found.last->output);
  if (next == nullptr || !next->is<Arithmetic>() || !std::get<Arithmetic>(next->work).is_add) return;
  const std::optional<Tensor> bias = lowering.find(next->inputs[next->inputs[0] == found.last->output ? 1 : 0]);
  if (!bias || !lowering.builder().is_constant(*bias) ||
      broadcast(found.layer.sizes, bias->sizes) != found.layer.sizes || !found.layer.has_one_for_each_channel(*bias))
    return;
  set_bias(*found.work.quantization, *bias, lowering.builder());
  found.last = next;
}

/// The ops from a layer to its result, where the problem's short spellings say all that they do. Such a problem is
/// faster than one with an expression, and rounds as QLinearConv does.
struct ShortEpilogue {
  std::vector<const Op*> ops;
  std::optional<Quantized> intermediate{};
  std::optional<Tensor> residual{};
  Activation activation = Activation::none;
};

enum class Residual { none, direct, after_quantizer };

/// layer [Quantize Dequantize] [Add] [Relu or Clip] Quantize
std::optional<ShortEpilogue> match_short_epilogue(Lowering& lowering, const IntegerLayer& layer, Residual form) {
  ShortEpilogue found{{layer.last}};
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
    if (!found.residual || !found.residual->quantizer || found.residual->has_several_scales() ||
        found.residual->sizes != layer.layer.sizes) {
      return std::nullopt;
    }
    code_types.push_back(found.residual->type);
  }
  const auto is_activation = [](const Arithmetic& each) {
    return each.activation == Activation::relu || each.activation == Activation::relu6;
  };
  if (const Arithmetic* activation = take(std::type_identity<Arithmetic>(), is_activation))
    found.activation = activation->activation;
  if (take_quantizer() == nullptr || !layer.can_store(found.ops.back()->type)) return std::nullopt;
  if (std::ranges::count(code_types, found.ops.back()->type) != std::ssize(code_types)) return std::nullopt;
  return found;
}

void add_short_layer(Lowering& lowering, ShortEpilogue epilogue, IntegerLayer found) {
  Quantization& numbers = *found.work.quantization;
  const Op& last = *epilogue.ops.back();
  if (last.is<Quantize>()) {
    numbers.output = std::get<Quantize>(last.work).numbers;
    // Quantizers drop a Relu by making zero the lowest code. Stating it again changes no bit, and the kernel is faster.
    if (epilogue.activation == Activation::none && last.type != Type::u4 &&
        numbers.output.zero_point == quantized_min(last.type))
      epilogue.activation = Activation::relu;
  }
  Fusion fusion{epilogue.ops.size(), found.layer.problem, {}};
  const auto spell = [&](auto& problem) {
    problem.out = last.type;
    problem.bias = !numbers.int_bias.empty() || !numbers.float_bias.empty();
    problem.residual = epilogue.residual.has_value();
    problem.activation = epilogue.activation;
    if constexpr (requires { problem.intermediate; }) problem.intermediate = epilogue.intermediate.has_value();
  };
  std::visit(spell, fusion.problem);
  numbers.intermediate = epilogue.intermediate.value_or(Quantized());
  if (epilogue.residual) {
    numbers.residual = epilogue.residual->quantizer->numbers.front();
    if (last.type != Type::u4) epilogue.residual = lowering.builder().as_dense(*epilogue.residual, found.layer.order);
    fusion.operands.push_back({"residual", {{Operation::add, lowering.builder().name_for(*epilogue.residual)}}});
  }
  add_layer(lowering, found.layer, fusion, epilogue.ops, found.input, std::move(found.work));
}

/// False unless the layer's codes only go through a table.
bool add_table_layer(Lowering& lowering, IntegerLayer found) {
  const Op* quantizer = lowering.sole_reader(found.last->output);
  if (quantizer == nullptr || !quantizer->is<Quantize>()) return false;
  const std::optional<Table> table = lowering.table_after(*quantizer);
  if (!table || !found.can_store(table->entries.type)) return false;

  Builder& builder = lowering.builder();
  // The sum is scaled straight to the quantizer's units, so that it rounds as QLinearConv does.
  const Quantized first = std::get<Quantize>(quantizer->work).numbers;
  Quantization& numbers = *found.work.quantization;
  for (float& scale : numbers.weight_scales) scale = numbers.input.scale * scale / first.scale;
  for (float& bias : numbers.float_bias) bias /= first.scale;
  numbers.input.scale = 1;
  const Expression code =
      expr::quantize(expr::dequantize(expr::acc()), 1, builder.scalar(float(first.zero_point)), quantizer->type);
  const Type out = table->entries.type;
  const PointwiseNode whole{"layer", expr::lookup(builder.name_for(table->entries), code, out), out};
  add_layer(lowering, found.layer, fuse(found.layer.problem, std::span(&whole, 1)), table->ops, found.input,
            std::move(found.work));
  return true;
}

/// `formula` gives the layer's real result.
void add_any_epilogue(Lowering& lowering, IntegerLayer found, const Expression& formula) {
  const Chain chain =
      lowering.chain_from(*found.last, formula, found.layer.sizes, found.layer.operand_rule(lowering.builder()));
  const Fusion fusion = fuse(found.layer.problem, chain.nodes, {.fold_columns = false});
  const auto ops = std::span(chain.ops).first(fusion.nodes);
  // Floats after at most an activation have short spellings too.
  const Expression epilogue = std::visit([](const auto& problem) { return problem.epilogue; }, fusion.problem);
  const Expression real = expr::dequantize(expr::acc());
  for (const auto& [activation, spelled] : {std::pair{Activation::none, real},
                                            {Activation::relu, expr::relu(real)},
                                            {Activation::relu6, expr::relu6(real)},
                                            {Activation::relu6, expr::clamp(real, 0, 6)},
                                            {Activation::gelu, expr::gelu(real)},
                                            {Activation::silu, expr::silu(real)}}) {
    if (epilogue == spelled)
      return add_short_layer(lowering, {.ops = {ops.begin(), ops.end()}, .activation = activation}, found);
  }
  add_layer(lowering, found.layer, fusion, ops, found.input, std::move(found.work));
}

/// What weights around another zero point add to a layer's result: the sum of the inputs under its filter, times a
/// number for each channel. A layer of one channel, whose weights are all 1, gives those sums.
Expression zero_point_term(Lowering& lowering, const IntegerLayer& found, const Tensor& weights,
                           const Expression& real) {
  Builder& builder = lowering.builder();
  const Quantized input = found.work.quantization->input;
  Conv2d conv = std::get<Conv2d>(found.layer.problem);
  conv.k = 1;
  conv.out = Type::f32;
  Constant ones{DataType::s8, weights.sizes, std::string(count_of(weights.sizes) / weights.sizes[0], 1)};
  ones.sizes[0] = 1;
  Sizes sizes = found.layer.sizes;
  sizes[found.layer.channel_axis()] = 1;
  const Tensor sums = builder.add_tensor(ProgramBuffer::Kind::scratch, Type::f32, sizes, found.layer.order);
  const BufferId filter = builder.add_constant(std::make_shared<Constant>(std::move(ones))).buffer;
  builder.add_layer({found.work.name + '\0', found.work.nodes, conv, filter, Quantization{.input = input}}, found.input,
                    sums, {});

  std::vector<float> factors(weights.sizes[0]);
  for (std::size_t channel = 0; channel < factors.size(); ++channel) {
    const Quantized own = weights.quantizer->numbers[channel % weights.quantizer->numbers.size()];
    factors[channel] = float(middle_code(weights) - own.zero_point) * own.scale;
  }
  const Tensor column = builder.add_constant(Constant::of_floats({weights.sizes[0]}, factors));
  return expr::fma(expr::row(builder.name_for(sums), Type::f32), expr::col(builder.name_for(column), Type::f32), real);
}

/// The weights have their output channels first.
Layer layer_of_filters(const Op& op, const Tensor& input, const Sizes& weights) {
  if (op.is<Convolution>()) return convolution_layer(std::get<Convolution>(op.work), input.type, input.sizes, weights);
  if (input.sizes.back() != weights[1])
    refuse("it multiplies rows of {} by columns of {}", input.sizes.back(), weights[1]);
  Sizes sizes = input.sizes;
  sizes.back() = 1;
  const Conv2d conv{.type = input.type, .n = count_of(sizes), .h = 1, .w = 1, .c = weights[1], .k = weights[0]};
  sizes.back() = weights[0];
  return {conv, sizes, row_major(sizes.size()), true};
}

/// `weights` then have their output channels first, unless the layer is one GEMM that reads them in place.
std::optional<IntegerLayer> match_integer_layer(Lowering& lowering, const Op& op, Tensor& weights) {
  // A deeper sum could overflow int32.
  constexpr std::int64_t deepest_sum = 1 << 16;
  Builder& builder = lowering.builder();
  Tensor input = lowering.input_of(op, 0);
  if (!input.quantizer || input.has_several_scales() || input.type == Type::s32 || !weights.quantizer ||
      weights.type == Type::s32 || weights.type == Type::u4)
    return std::nullopt;
  const bool is_constant = builder.is_constant(weights);
  const bool has_nibbles = is_constant && builder.buffer_of(weights).constant->type == DataType::s4;
  const std::size_t channel_axis = op.is<Product>() ? weights.rank() - 1 : 0;
  const std::int64_t depth = op.is<Product>() ? input.sizes.back() : count_of(weights.sizes) / weights.sizes[0];
  if (has_nibbles != (input.type == Type::u4) || depth > deepest_sum || count_of(weights.sizes) == 0 ||
      (weights.has_several_scales() && weights.quantizer->axis != channel_axis))
    return std::nullopt;

  if (op.is<Product>() && (!is_constant || weights.rank() != 2) && input.type == Type::s8 && weights.type == Type::s8) {
    if (!is_symmetric(weights)) return std::nullopt;
    const Layer layer = product_layer(builder, input, weights);
    return IntegerLayer{layer, input, {op.output, {op.node}, {}, weights.buffer}, &op};
  }
  const bool has_groups = op.is<Convolution>() && std::get<Convolution>(op.work).groups != 1;
  if ((!is_constant && !lowering.is_listed()) || (op.is<Product>() && weights.rank() != 2)) return std::nullopt;
  if (!is_symmetric(weights) && (has_groups || !is_constant || has_nibbles)) return std::nullopt;
  if (op.is<Product>()) weights = weights.transposed({1, 0});
  const Layer layer = layer_of_filters(op, input, weights.sizes);
  const BufferId filters =
      is_constant ? builder.add_constant(as_signed(builder.elements_of(weights))).buffer : weights.buffer;
  // No glue moves 4-bit codes, which are only listed.
  return IntegerLayer{
      layer, has_nibbles ? input : builder.as_dense(input, layer.order), {op.output, {op.node}, {}, filters}, &op};
}

}  // namespace

bool lower_in_integers(Lowering& lowering, const Op& op) {
  Builder& builder = lowering.builder();
  const std::optional<Tensor> bias = op.inputs.size() > 2 ? std::optional(lowering.input_of(op, 2)) : std::nullopt;
  if (bias && !builder.is_constant(*bias) && !lowering.is_listed()) return false;
  Tensor weights = lowering.input_of(op, 1);
  std::optional<IntegerLayer> found = match_integer_layer(lowering, op, weights);
  if (!found) return false;
  if (bias) check_bias(*bias, found->layer);
  found->last = lowering.take_views(&op, found->layer.sizes, found->layer.order);
  if (op.type == Type::s32) {
    std::visit([](auto& problem) { problem.out = Type::s32; }, found->layer.problem);
    add_layer(lowering, found->layer, {1, found->layer.problem, {}}, std::span(&found->last, 1), found->input,
              found->work);
    return true;
  }

  Quantization& numbers = found->work.quantization.emplace(
      Quantization{.input = found->input.quantizer->numbers.front(), .weight_scales = {}});
  for (const Quantized each : weights.quantizer->numbers) numbers.weight_scales.push_back(each.scale);
  if (!bias) {
    take_added_bias(lowering, *found);
  } else if (builder.is_constant(*bias)) {
    set_bias(numbers, *bias, builder);
  } else {
    numbers.float_bias.resize(bias->sizes[0]);  // It is only listed.
  }

  const Expression real = expr::dequantize(expr::acc());
  if (!is_symmetric(weights)) {
    add_any_epilogue(lowering, *found, zero_point_term(lowering, *found, weights, real));
    return true;
  }
  for (const Residual form : {Residual::after_quantizer, Residual::direct, Residual::none}) {
    if (form == Residual::none && add_table_layer(lowering, *found)) return true;
    if (const std::optional<ShortEpilogue> epilogue = match_short_epilogue(lowering, *found, form)) {
      add_short_layer(lowering, *epilogue, *found);
      return true;
    }
  }
  add_any_epilogue(lowering, *found, real);
  return true;
}

}  // namespace tilewright::onnx
