#include "onnxruntime/model/node_reader.hpp"

#include <algorithm>
#include <span>

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

void check_rank(std::size_t rank) {
  constexpr std::size_t most_axes = 6;
  if (rank > most_axes) refuse("it has a tensor of {} axes, and the limit is {}", rank, most_axes);
}

}  // namespace

const Value& NodeReader::value_at(std::size_t index) const {
  if (!has(index)) refuse("it lacks input {}", index);
  return model_.values.at(node_.inputs[index]);
}

Type NodeReader::type_of_value(const std::string& name) const {
  const DataType type = model_.cast_of_sums(name).value_or(model_.values.at(name).type);
  if (is_only_listed(type)) require_listing("the provider takes neither bfloat16 nor 4-bit codes");
  if (type == DataType::s4 && !model_.values.at(name).constant) refuse("{:?} is int4, and no constant", name);
  return type_of(type);
}

void NodeReader::require_producer(const Term& term) const {
  const auto found = model_.values.find(term.name);
  if (found != model_.values.end() && found->second.producer) producers_.insert(*found->second.producer);
}

Term NodeReader::input(std::size_t index) const {
  const Value& value = value_at(index);
  const std::string& name = node_.inputs[index];
  const Type type = type_of_value(name);
  if (model_.cast_of_sums(name)) producers_.insert(value.producer.value());

  if (!value.sizes) refuse("the rank of {:?} is unknown", name);
  check_rank(value.sizes->size());
  if (std::ranges::contains(*value.sizes, 0)) refuse("{:?} is empty", name);
  if (type == Type::s32 && !value.constant) refuse("{:?} is int32, and no constant", name);
  if (value.constant) graph_.constants[name] = value.constant;
  return {name, type, *value.sizes, value.constant != nullptr || model_.is_dequantized_constant(name)};
}

std::vector<Term> NodeReader::inputs() const {
  std::vector<Term> terms{input(0)};
  for (std::size_t index = 1; index < input_count(); ++index) {
    if (has(index)) terms.push_back(input(index));
  }
  return terms;
}

std::vector<double> NodeReader::numbers(std::size_t index) const {
  const Value& value = value_at(index);
  if (value.constant) return value.constant->numbers();
  if (!model_.is_dequantized_constant(node_.inputs[index]))
    refuse("{:?} is no constant of a type that the provider reads", node_.inputs[index]);
  require_producer(input(index));
  Graph alone;
  NodeReader dequantizer(model_, model_.nodes[value.producer.value()], alone);
  dequantize_linear(dequantizer);
  const Op& op = alone.ops.back();
  const std::vector<float> values =
      real_values(*alone.constants.at(op.inputs.front()), std::get<Dequantize>(op.work).quantizer);
  return {values.begin(), values.end()};
}

Sizes NodeReader::integers(std::size_t index) const {
  const Value& value = value_at(index);
  if (!value.constant || (value.type != DataType::s32 && value.type != DataType::s64))
    refuse("{:?} is no constant of integers", node_.inputs[index]);
  return value.constant->integers();
}

std::string NodeReader::list(std::size_t index, const std::optional<Sizes>& otherwise) {
  if (!has(index) && otherwise) return graph_.lists.emplace(new_name(), *otherwise).first->first;
  const Value& value = value_at(index);
  const std::string& name = node_.inputs[index];
  if (!value.sizes || value.sizes->size() > 1 || (value.type != DataType::s64 && !value.constant))
    refuse("{:?} is no list of int64", name);
  if (value.constant) graph_.lists[name] = integers(index);
  return name;
}

Type NodeReader::output_type(std::size_t index) const { return type_of_value(node_.outputs.at(index)); }

Sizes NodeReader::output_sizes() const {
  const std::optional<Sizes>& sizes = model_.values.at(node_.outputs.at(0)).sizes;
  if (!sizes) refuse("the rank of its result is unknown");
  return *sizes;
}

std::size_t NodeReader::choice(const std::string& name, const std::vector<std::string>& choices) {
  const std::string text = attribute(name, choices.front());
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) refuse("the provider does not take {}={:?}", name, text);
  return found - choices.begin();
}

void NodeReader::require(const std::string& name, std::int64_t value) {
  if (const std::int64_t given = integer(name, value); given != value)
    refuse("the provider does not take {}={}", name, given);
}

/// No name in a model has a null character, as ONNX Runtime gives them as C strings.
std::string NodeReader::new_name() const {
  return fmt::format("{}{}{}", node_.outputs.at(0), '\0',
                     graph_.ops.size() + graph_.constants.size() + graph_.lists.size());
}

Term NodeReader::add(Op::Work work, const std::vector<Term>& inputs, Type type, Sizes sizes,
                     std::vector<std::string> lists) {
  check_rank(sizes.size());
  Op op{node_.name, std::move(work), {}, new_name(), type, {}, std::move(lists)};
  for (const Term& term : inputs) {
    if (term.type == Type::s32 && !op.is<Dequantize>()) refuse("{:?} is int32", term.name);
    op.inputs.push_back(term.name);
    op.input_ranks.push_back(term.rank());
  }
  Term result{op.output, type, std::move(sizes), op.is<Dequantize>() && inputs.front().is_fixed};
  graph_.ops.push_back(std::move(op));
  return result;
}

Term NodeReader::add(Op::Work work, const std::vector<Term>& inputs) {
  return add(std::move(work), inputs, inputs.at(0).type, inputs.at(0).sizes);
}

Term NodeReader::add_constant(Sizes sizes, const std::vector<float>& values) {
  const std::string name = new_name();
  graph_.constants[name] = Constant::of_floats(sizes, values);
  return {name, Type::f32, std::move(sizes), true};
}

std::set<std::size_t> NodeReader::finish() {
  for (const auto& [name, value] : node_.attributes) {
    if (!known_.contains(name)) refuse("the provider does not know its attribute {}", name);
  }
  if (results_.empty()) results_.push_back(graph_.ops.back().output);
  const auto is_used = [](const std::string& name) { return !name.empty(); };
  if (std::ranges::count_if(node_.outputs, is_used) != std::ssize(results_) ||
      !is_used(node_.outputs[results_.size() - 1]))
    refuse("the provider does not give all its results");
  for (std::size_t index = 0; index < results_.size(); ++index) {
    for (Op& op : std::span(graph_.ops).subspan(first_op_)) {
      std::ranges::replace(op.inputs, results_[index], node_.outputs[index]);
      if (op.output != results_[index]) continue;
      const bool is_stated = model_.values.at(node_.outputs[index]).type != DataType::unknown || !is_listed();
      if (is_stated && !op.is<Calculation>() && op.type != output_type(index))
        refuse("its result has an unexpected type");
      op.output = node_.outputs[index];
    }
  }
  return producers_;
}

std::size_t axis_in(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) refuse("a tensor of {} axes has no axis {}", rank, axis);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace tilewright::onnx
