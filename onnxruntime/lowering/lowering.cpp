#include "onnxruntime/lowering/lowering.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "onnxruntime/lowering/layers.hpp"

namespace tilewright::onnx {
namespace {

using Kind = ProgramBuffer::Kind;

bool is_pointwise(const Op& op) { return op.is<Arithmetic>() || op.is<Quantize>() || op.is<Dequantize>(); }

std::optional<Operation> any_operand(const Tensor& tensor) {
  return count_of(tensor.sizes) == 1 ? Operation::scalar : Operation::full;
}

auto ops_at(const std::multimap<std::string, const Op*>& ops, const std::string& name) {
  const auto [first, end] = ops.equal_range(name);
  return std::views::values(std::ranges::subrange(first, end));
}

}  // namespace

Program lower(const Graph& graph, const std::vector<Sizes>& input_sizes, bool fuses) {
  return Lowering(graph, fuses).run(input_sizes);
}

Lowering::Lowering(const Graph& graph, bool fuses) : graph_(graph), fuses_(fuses) {
  for (const Op& op : graph.ops) {
    producers_[op.output] = &op;
    for (const std::string& input : op.inputs) readers_.emplace(input, &op);
  }
  for (const auto& [name, constant] : graph.constants) tensors_.emplace(name, builder_.add_constant(constant));
}

Program Lowering::run(const std::vector<Sizes>& input_sizes) && {
  for (std::size_t index = 0; index < graph_.inputs.size(); ++index) {
    const GraphInput& input = graph_.inputs[index];
    const Sizes& sizes = input_sizes.at(index);
    tensors_.emplace(input.name, builder_.add_tensor(Kind::input, input.type, sizes, row_major(sizes.size()), index));
  }
  for (const Op& op : graph_.ops) {
    if (!done_.contains(&op)) with_subject(fmt::format("node {:?}", op.node), [&] { lower(op); });
  }
  std::vector<Sizes> output_sizes;
  for (const std::string& name : graph_.outputs) {
    const Tensor& tensor = tensors_.at(name);
    const ProgramBuffer& buffer = builder_.buffer_of(tensor);
    const std::size_t index = output_sizes.size();
    if (buffer.kind != Kind::output || buffer.place != index) {
      const Type type = producers_.at(name)->type;
      builder_.add_copy(tensor, builder_.add_tensor(Kind::output, type, tensor.sizes, row_major(tensor.rank()), index));
    }
    output_sizes.push_back(tensor.sizes);
  }
  return std::move(builder_).finish(std::move(output_sizes));
}

std::optional<Tensor> Lowering::find(const std::string& name) {
  if (!tensors_.contains(name)) {
    // What only renames a tensor need not wait for its turn.
    const Op& op = *producers_.at(name);
    const bool renames = op.is<Dequantize>() || op.is<Transpose>() || op.is<Reshape>();
    if (!renames || !find(op.inputs.front())) return std::nullopt;
    lower(op);
  }
  return tensors_.at(name);
}

Tensor Lowering::input_of(const Op& op, std::size_t index) {
  Tensor tensor = find(op.inputs.at(index)).value();
  if (std::ssize(tensor.sizes) != op.input_ranks[index])
    refuse("its input has {} axes, but the model says {}", tensor.rank(), op.input_ranks[index]);
  return tensor;
}

bool Lowering::is_output(const std::string& name) const { return std::ranges::contains(graph_.outputs, name); }

const Op* Lowering::sole_reader(const std::string& name) const {
  const Op* reader = readers_.count(name) == 1 && !is_output(name) ? readers_.find(name)->second : nullptr;
  return reader != nullptr && (fuses_ || reader->is<Quantize>()) ? reader : nullptr;
}

Order Lowering::order_for(const std::string& name, Order otherwise) const {
  const std::size_t rank = otherwise.size();
  if (is_output(name)) return row_major(rank);
  for (const Op* reader : ops_at(readers_, name)) {
    if (reader->is<Convolution>() || reader->is<Resample>()) return channels_last(rank);
    if (reader->is<Dequantize>()) otherwise = order_for(reader->output, otherwise);
  }
  return otherwise;
}

Tensor Lowering::finish(std::span<const Op* const> ops, const Sizes& sizes, const Order& order) {
  done_.insert(ops.begin(), ops.end());
  const Op& last = *ops.back();
  const Tensor layout{0, last.type, sizes, dense_strides(sizes, order)};
  const bool is_in_place = is_output(last.output) && layout.is_dense(row_major(sizes.size()));
  const std::size_t place = is_in_place ? std::ranges::find(graph_.outputs, last.output) - graph_.outputs.begin() : 0;
  const Tensor result = builder_.add_tensor(is_in_place ? Kind::output : Kind::scratch, last.type, sizes, order, place);
  return tensors_.emplace(last.output, result).first->second;
}

std::optional<Expression> Lowering::operand_for(const Tensor& tensor, const OperandRule& rule) {
  const Tensor plain = builder_.folded(tensor);
  // A number in the formula lets fuse() find the activations that were spelled out.
  if (builder_.is_constant(plain) && count_of(plain.sizes) == 1) {
    if (const double number = builder_.elements_of(plain)->numbers().front(); std::isfinite(number)) return number;
  }
  const std::optional<Operation> kind = rule(plain);
  if (!kind) return std::nullopt;
  return builder_.value_of(Expression::make(*kind, {}, builder_.name_for(plain), plain.type), plain);
}

Expression Lowering::formula_of(const Op& op, const std::vector<Expression>& arguments) {
  if (op.is<Quantize>()) return builder_.quantized(arguments[0], std::get<Quantize>(op.work).numbers, op.type);
  if (op.is<Arithmetic>()) return std::get<Arithmetic>(op.work).formula(arguments);
  return builder_.dequantized(arguments[0], std::get<Dequantize>(op.work).quantizer.numbers.front());
}

Chain Lowering::chain_from(const Op& first, const Expression& formula, const Sizes& sizes, const OperandRule& rule) {
  constexpr std::size_t longest_chain = 24;
  Chain chain;
  std::set<const Op*> candidates;  // Their addresses are in the graph's order.
  const auto add = [&](const Op& op, const Expression& own) {
    // Floats that only stand for codes are never stored: their readers take the codes.
    const std::optional<Type> type = op.is<Dequantize>() ? std::nullopt : std::optional(op.type);
    chain.nodes.push_back({.name = fmt::format("node{}", chain.ops.size()), .formula = own, .type = type});
    chain.ops.push_back(&op);
    for (const Op* reader : ops_at(readers_, op.output)) candidates.insert(reader);
  };
  const auto argument_for = [&](const std::string& name) -> std::optional<Expression> {
    const auto earlier = std::ranges::find(chain.ops, name, &Op::output);
    if (earlier != chain.ops.end()) return expr::full(chain.nodes[earlier - chain.ops.begin()].name);
    const std::optional<Tensor> tensor = find(name);
    return tensor && broadcast(sizes, tensor->sizes) == sizes ? operand_for(*tensor, rule) : std::nullopt;
  };

  add(first, formula);
  while (fuses_ && !candidates.empty() && chain.ops.size() < longest_chain) {
    const Op& op = *candidates.extract(candidates.begin()).value();
    if (!is_pointwise(op)) continue;
    std::vector<Expression> arguments;
    for (const std::string& input : op.inputs) {
      if (const std::optional<Expression> argument = argument_for(input)) arguments.push_back(*argument);
    }
    if (arguments.size() == op.inputs.size()) add(op, formula_of(op, arguments));
  }

  for (std::size_t index = 0; index < chain.ops.size(); ++index) {
    const std::string& result = chain.ops[index]->output;
    std::size_t last = index;
    for (const Op* reader : ops_at(readers_, result))
      last = std::max<std::size_t>(last, std::ranges::find(chain.ops, reader) - chain.ops.begin());
    if (last > index && last < chain.ops.size() && !is_output(result)) chain.nodes[index].last_reader = last;
  }
  return chain;
}

void Lowering::add_fused_glue(const Op& op, const Expression& formula, const Tensor& input, const Sizes& sizes,
                              std::optional<ImageWindow> window) {
  const Chain chain = chain_from(op, formula, sizes, any_operand);
  const GlueFusion fusion = fuse_glue(input.type, chain.nodes);
  const auto ops = std::span(chain.ops).first(fusion.nodes);
  const Order own = window                 ? channels_last(sizes.size())
                    : input.sizes == sizes ? input.order()
                                           : row_major(sizes.size());
  builder_.add_glue(fusion, input, finish(ops, sizes, order_for(ops.back()->output, own)), 0, std::move(window));
}

void Lowering::lower_pointwise(const Op& op) {
  std::vector<Tensor> inputs;
  Sizes sizes;
  for (std::size_t index = 0; index < op.inputs.size(); ++index) {
    inputs.push_back(builder_.folded(input_of(op, index)));
    sizes = broadcast(sizes, inputs.back().sizes);
  }
  const Tensor& largest = *std::ranges::max_element(inputs, std::less(), [&](const Tensor& each) {
    return std::pair(!builder_.is_constant(each), count_of(each.sizes));
  });
  const auto* quantize = std::get_if<Quantize>(&op.work);
  if (quantize != nullptr && largest.quantizer && largest.quantizer->has_only(quantize->numbers) &&
      largest.type == op.type) {
    tensors_.emplace(op.output, largest).first->second.quantizer.reset();
    return;
  }
  std::vector<Expression> arguments;
  arguments.reserve(inputs.size());
  for (const Tensor& input : inputs)
    arguments.push_back(&input == &largest ? builder_.value_of(expr::acc(), input) : *operand_for(input, any_operand));
  add_fused_glue(op, formula_of(op, arguments), largest, sizes);
}

void Lowering::lower_resample(const Op& op, const Resample& resample) {
  const Tensor x = builder_.folded(input_of(op, 0));
  AxisTaps rows = resample.rows(x.sizes.at(2));
  AxisTaps cols = resample.cols(x.sizes.at(3));
  const Sizes sizes{x.sizes[0], x.sizes[1], rows.outputs, cols.outputs};
  ImageWindow window{{x.sizes[2], x.sizes[3]}, std::move(rows.taps), std::move(cols.taps), resample.takes_max};
  if (!x.quantizer) return add_fused_glue(op, expr::acc(), x, sizes, std::move(window));
  if (resample.takes_max) {
    // The largest code stands for the largest value.
    Tensor codes = builder_.add_tensor(Kind::scratch, x.type, sizes, channels_last(sizes.size()));
    builder_.add_glue(glue_of(expr::acc(), x.type, x.type), x, codes, 0, std::move(window));
    codes.quantizer = x.quantizer;
    tensors_.emplace(op.output, codes);
    return;
  }
  const Quantized numbers = x.quantizer->numbers.front();
  window.zero_point = numbers.zero_point;
  add_fused_glue(op, expr::acc() * builder_.scalar(numbers.scale), x, sizes, std::move(window));
}

void Lowering::lower_concat(const Op& op, std::size_t axis) {
  const Tensor first = input_of(op, 0);
  Sizes sizes = first.sizes;
  for (std::size_t index = 1; index < op.inputs.size(); ++index) {
    const Sizes own = input_of(op, index).sizes;
    Sizes expected = first.sizes;
    if (own.size() == expected.size()) expected.at(axis) = own[axis];
    if (own != expected) refuse("the sizes {} and {} cannot be joined", first.sizes, own);
    sizes[axis] += own[axis];
  }
  std::vector<const Op*> ops{&op};
  std::optional<Quantized> numbers;
  if (const Op* next = sole_reader(op.output); next != nullptr && next->is<Quantize>()) {
    ops.push_back(next);
    numbers = std::get<Quantize>(next->work).numbers;
  }
  Tensor piece = finish(ops, sizes, order_for(ops.back()->output, first.order()));
  std::int64_t offset = 0;
  for (std::size_t index = 0; index < op.inputs.size(); ++index) {
    const Tensor input = input_of(op, index);
    piece.sizes = input.sizes;
    builder_.add_copy(input, piece, numbers, offset);
    offset += input.sizes[axis] * piece.strides[axis];
  }
}

Tensor Lowering::reshaped(const Tensor& tensor, const Sizes& sizes) {
  const auto is_negative = [](std::int64_t size) { return size < 0; };
  if (std::ranges::any_of(sizes, is_negative) || count_of(sizes) != count_of(tensor.sizes))
    refuse("the sizes {} cannot be reshaped to {}", tensor.sizes, sizes);
  const Tensor plain = builder_.folded(tensor);
  Tensor result{plain.buffer, plain.type, sizes, dense_strides(sizes, row_major(sizes.size())), plain.quantizer};
  // Axes of one element come and go in any layout.
  const auto long_axes = [](const Sizes& each) {
    Order axes = row_major(each.size());
    std::erase_if(axes, [&](std::int64_t axis) { return each[axis] == 1; });
    return axes;
  };
  const Order before = long_axes(plain.sizes);
  const Order after = long_axes(sizes);
  if (std::ranges::equal(before, after, [&](std::int64_t a, std::int64_t b) { return plain.sizes[a] == sizes[b]; })) {
    for (std::size_t index = 0; index < after.size(); ++index)
      result.strides[after[index]] = plain.strides[before[index]];
  } else {
    result.buffer = builder_.as_dense(plain, row_major(plain.rank())).buffer;
  }
  return result;
}

void Lowering::lower(const Op& op) {
  done_.insert(&op);
  if (op.is<Convolution>() || op.is<Product>()) return lower_layer(*this, op);
  if (op.is<Quantize>() || op.is<Arithmetic>()) return lower_pointwise(op);
  if (op.is<Resample>()) return lower_resample(op, std::get<Resample>(op.work));
  if (op.is<Concat>()) return lower_concat(op, std::get<Concat>(op.work).axis);
  Tensor tensor = input_of(op, 0);
  if (op.is<Dequantize>()) tensor.quantizer = std::get<Dequantize>(op.work).quantizer;
  if (op.is<Transpose>()) tensor = tensor.transposed(std::get<Transpose>(op.work).order);
  if (op.is<Reshape>()) tensor = reshaped(tensor, std::get<Reshape>(op.work).sizes(tensor.sizes));
  tensors_.emplace(op.output, std::move(tensor));
}

}  // namespace tilewright::onnx
