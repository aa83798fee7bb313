#include "onnxruntime/lowering/lowering.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "onnxruntime/lowering/layers.hpp"

namespace tilewright::onnx {
namespace {

using Kind = ProgramBuffer::Kind;

bool is_pointwise(const Op& op) { return op.is<Arithmetic>() || op.is<Quantize>() || op.is<Dequantize>(); }

auto ops_at(const std::multimap<std::string, const Op*>& ops, const std::string& name) {
  const auto [first, end] = ops.equal_range(name);
  return std::views::values(std::ranges::subrange(first, end));
}

auto for_node(const Op& op, const auto& action) {
  try {
    return action();
  } catch (const NodeError&) {
    throw;
  } catch (const std::exception& error) {
    throw NodeError(op.node, error.what());
  }
}

}  // namespace

std::optional<Operation> scalar_operand(const Tensor& tensor) {
  return count_of(tensor.sizes) == 1 ? std::optional(Operation::scalar) : std::nullopt;
}

std::optional<Operation> any_operand(const Tensor& tensor) { return scalar_operand(tensor).value_or(Operation::full); }

Program lower(const Graph& graph, const std::vector<Sizes>& input_sizes, bool fuses) {
  Builder builder;
  std::vector<Sizes> output_sizes = Lowering(graph, builder, fuses).run(input_sizes);
  return std::move(builder).finish(std::move(output_sizes));
}

Lowering::Lowering(const Graph& graph, Builder& builder, bool fuses)
    : graph_(graph), builder_(builder), fuses_(fuses), lists_(graph.lists) {
  for (const Op& op : graph.ops) {
    producers_[op.output] = &op;
    for (const std::string& input : op.inputs) readers_.emplace(input, &op);
  }
  for (const auto& [name, constant] : graph.constants) tensors_.emplace(name, builder_.add_constant(constant));
}

std::vector<Sizes> Lowering::run(const std::vector<Sizes>& input_sizes) {
  for (std::size_t index = 0; index < graph_.inputs.size(); ++index) {
    const auto& [name, type] = graph_.inputs[index];
    const Sizes& sizes = input_sizes.at(index);
    if (type) {
      tensors_.emplace(name, builder_.add_tensor(Kind::input, *type, sizes, row_major(sizes.size()), index));
    } else {
      lists_[name] = sizes;
    }
  }
  for (const Op& op : graph_.ops) {
    if (!done_.contains(&op)) for_node(op, [&] { lower(op); });
  }
  std::vector<Sizes> output_sizes;
  output_sizes.reserve(graph_.outputs.size());
  for (const std::string& name : graph_.outputs)
    output_sizes.push_back(for_node(*producers_.at(name), [&] { return add_output(name, output_sizes.size()); }));
  return output_sizes;
}

Sizes Lowering::add_output(const std::string& name, std::size_t index) {
  const Op& op = *producers_.at(name);
  const auto copy_out = [&](const Tensor& tensor, Type type) {
    builder_.add_copy(tensor, builder_.add_tensor(Kind::output, type, tensor.sizes, row_major(tensor.rank()), index));
  };
  if (const auto* calculation = std::get_if<Calculation>(&op.work)) {
    const std::shared_ptr<const Constant> list = Constant::of_integers(lists_.at(name));
    copy_out(
        builder_.add_constant(std::make_shared<Constant>(DataType::u8, Sizes{std::ssize(list->bytes)}, list->bytes)),
        Type::u8);
    return calculation->is_scalar ? Sizes() : list->sizes;
  }
  const Tensor& tensor = tensors_.at(name);
  const ProgramBuffer& buffer = builder_.buffer_of(tensor);
  if (buffer.kind != Kind::output || buffer.place != index) copy_out(tensor, op.type);
  return tensor.sizes;
}

std::optional<Tensor> Lowering::find(const std::string& name) {
  if (!tensors_.contains(name)) {
    // What only renames a tensor need not wait for its turn.
    const Op& op = *producers_.at(name);

    if (!(op.is<Dequantize>() || op.is_view()) || !has_lists(op) || !find(op.inputs.front())) return std::nullopt;
    lower(op);
  }
  return tensors_.at(name);
}

bool Lowering::has_lists(const Op& op) const {
  return std::ranges::all_of(op.lists, [&](const std::string& list) { return lists_.contains(list); });
}

Lists Lowering::lists_of(const Op& op) {
  Lists lists;
  if (op.is<Calculation>() && !op.inputs.empty()) lists.push_back(input_of(op, 0).sizes);
  for (const std::string& name : op.lists) lists.push_back(lists_.at(name));
  return lists;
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
  return reader != nullptr && (fuses_ || reader->is<Quantize>() || reader->is_view()) ? reader : nullptr;
}

Order Lowering::order_for(const std::string& name, Order otherwise) const {
  const std::size_t rank = otherwise.size();
  if (is_output(name)) return row_major(rank);
  std::set<const Op*> later;  // Their addresses are in the graph's order.
  for (const Op* reader : ops_at(readers_, name)) later.insert(reader);
  while (!later.empty()) {
    const Op& op = *later.extract(later.begin()).value();
    if (op.is<Convolution>() || op.is<Resample>()) return channels_last(rank);
    if (!is_pointwise(op) && !op.is<Slice>() && !op.is<Concat>()) continue;
    for (const Op* reader : ops_at(readers_, op.output)) later.insert(reader);
  }
  return otherwise;
}

Tensor Lowering::finish(std::span<const Op* const> ops, const Sizes& sizes, const Order& order) {
  done_.insert(ops.begin(), ops.end());
  const Op& last = *ops.back();
  const Tensor layout{0, last.type, sizes, dense_strides(sizes, order)};
  const bool is_in_place = is_output(last.output) && layout.is_dense(row_major(sizes.size()));
  const std::size_t place = is_in_place ? std::ranges::find(graph_.outputs, last.output) - graph_.outputs.begin() : 0;
  const Tensor result = builder_.add_tensor(is_in_place ? Kind::output : results_, last.type, sizes, order, place);
  return tensors_.emplace(last.output, result).first->second;
}

std::optional<Expression> Lowering::operand_for(const Tensor& tensor, const OperandRule& rule) {
  Tensor plain = builder_.without_offset(builder_.folded(tensor));
  // A number in the formula lets fuse() find the activations that were spelled out. Those have no tiny ones.
  // A tiny one is more likely one layer's scale, which would give that layer a kernel to itself.
  if (builder_.is_constant(plain) && count_of(plain.sizes) == 1) {
    const double number = builder_.elements_of(plain)->numbers().front();
    if (std::isfinite(number) && (number == 0 || std::abs(number) > 0x1p-5)) return number;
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

std::optional<Table> Lowering::table_after(const Op& quantizer) {
  const std::size_t rank = quantizer.input_ranks.front();
  std::map<std::string, Tensor> numbers;
  std::vector<const Op*> ops{&quantizer};
  const auto is_known = [&](const std::string& name) {
    if (std::ranges::contains(ops, name, &Op::output)) return true;
    const std::optional<Tensor> tensor = find(name);
    if (!tensor || !builder_.is_constant(*tensor) || count_of(tensor->sizes) != 1 || tensor->rank() > rank)
      return false;
    numbers.emplace(name, *tensor);
    return true;
  };
  std::size_t count = 0;
  std::set<const Op*> waiting;
  while (fuses_ && !is_output(ops.back()->output)) {
    for (const Op* reader : ops_at(readers_, ops.back()->output)) waiting.insert(reader);
    if (waiting.empty()) break;
    const Op& op = *waiting.extract(waiting.begin()).value();
    if (!is_pointwise(op) || op.type == Type::u4 || !std::ranges::all_of(op.inputs, is_known)) break;
    ops.push_back(&op);
    if (op.is<Quantize>() && waiting.empty()) count = ops.size();
  }
  if (count == 0 || quantizer.type == Type::u4) return std::nullopt;
  ops.resize(count);

  // Those ops are lowered on their own, for a tensor of all codes.
  Graph part;
  for (const Op* op : ops | std::views::drop(1)) part.ops.push_back(*op);
  Constant codes{quantizer.type == Type::u8 ? DataType::u8 : DataType::s8, Sizes(rank, 1), {}};
  codes.sizes.back() = 256;
  for (int byte = 0; byte < 256; ++byte) codes.bytes.push_back(char(byte));
  part.constants[quantizer.output] = std::make_shared<Constant>(std::move(codes));
  Lowering inner(part, builder_, /*fuses=*/true);
  inner.results_ = Kind::table;
  inner.tensors_.merge(numbers);
  inner.run({});
  return Table{ops, inner.tensors_.at(ops.back()->output)};
}

std::pair<GlueFusion, Tensor> Lowering::fuse_from(const Op& op, const Expression& formula, Type input,
                                                  const Sizes& sizes, const OperandRule& rule,
                                                  const std::function<Order(const std::string& result)>& order) {
  const Chain chain = chain_from(op, formula, sizes, rule);
  const GlueFusion fusion = fuse_glue(input, chain.nodes);
  const auto ops = std::span(chain.ops).first(fusion.nodes);
  return {fusion, finish(ops, sizes, order(ops.back()->output))};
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
  const auto* arithmetic = std::get_if<Arithmetic>(&op.work);
  const Expression formula =
      arithmetic != nullptr && arithmetic->alone ? arithmetic->alone(arguments) : formula_of(op, arguments);
  const Order own = largest.sizes == sizes ? largest.order() : row_major(sizes.size());
  const auto [fusion, result] = fuse_from(op, formula, largest.type, sizes, any_operand,
                                          [&](const std::string& name) { return order_for(name, own); });
  builder_.add_glue(fusion, largest, result);
}

void Lowering::lower(const Op& op) {
  done_.insert(&op);
  if (op.is_layer()) {
    if (!lower_in_integers(*this, op)) lower_in_floats(*this, op);
    return;
  }
  if (op.is<Quantize>() || op.is<Arithmetic>()) return lower_pointwise(op);
  if (op.is<Resample>()) return lower_resample(op, std::get<Resample>(op.work));
  if (op.is<Concat>()) return lower_concat(op, std::get<Concat>(op.work).axis);
  if (op.is<Reduce>()) return lower_reduce(op, std::get<Reduce>(op.work));
  if (op.is<Calculation>())
    return void(lists_.emplace(op.output, std::get<Calculation>(op.work).numbers(lists_of(op))));
  Tensor tensor = input_of(op, 0);
  if (op.is<Dequantize>()) tensor.quantizer = std::get<Dequantize>(op.work).quantizer;
  if (op.is<Transpose>()) tensor = tensor.transposed(std::get<Transpose>(op.work).order);
  if (op.is<Reshape>()) tensor = reshaped(op, tensor, std::get<Reshape>(op.work).sizes(tensor.sizes, lists_of(op)));
  if (op.is<Slice>()) tensor = sliced(tensor, std::get<Slice>(op.work).ranges(tensor.sizes, lists_of(op)));
  if (op.is<Phases>()) tensor = in_phases(tensor, std::get<Phases>(op.work).stride);
  tensors_.emplace(op.output, std::move(tensor));
}

}  // namespace tilewright::onnx
