#include "onnxruntime/model/node_reader.hpp"

#include <algorithm>

namespace tilewright::onnx {
namespace {

void check_rank(std::size_t rank) {
  constexpr std::size_t most_axes = 6;
  if (rank > most_axes) refuse("it has a tensor of {} axes, and the limit is {}", rank, most_axes);
}

}  // namespace

Term NodeReader::input(std::size_t index) const {
  if (!has(index)) refuse("it lacks input {}", index);
  const std::string& name = node_.inputs[index];
  const Value& value = model_.values.at(name);
  const Type type = type_of(value.type);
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
  if (!has(index)) refuse("it lacks input {}", index);
  const Value& value = model_.values.at(node_.inputs[index]);
  if (!value.constant) refuse("{:?} is no constant of a type that the provider reads", node_.inputs[index]);
  return value.constant->numbers();
}

Sizes NodeReader::integers(std::size_t index) const {
  Sizes result;
  for (const double number : numbers(index)) {
    if (std::abs(number) > INT32_MAX) refuse("{:?} has a number past 2^31", node_.inputs[index]);
    result.push_back(std::int64_t(number));
  }
  return result;
}

Type NodeReader::output_type() const { return type_of(model_.values.at(node_.outputs.at(0)).type); }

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
  return fmt::format("{}{}{}", node_.outputs.at(0), '\0', graph_.ops.size() + graph_.constants.size());
}

Term NodeReader::add(Op::Work work, const std::vector<Term>& inputs, Type type, Sizes sizes) {
  check_rank(sizes.size());
  Op op{node_.name, std::move(work), {}, new_name(), type};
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

void NodeReader::finish() {
  for (const auto& [name, value] : node_.attributes) {
    if (!known_.contains(name)) refuse("the provider does not know its attribute {}", name);
  }
  if (graph_.ops.back().type != output_type()) refuse("its result has an unexpected type");
  graph_.ops.back().output = node_.outputs.front();
}

std::size_t axis_in(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) refuse("a tensor of {} axes has no axis {}", rank, axis);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace tilewright::onnx
