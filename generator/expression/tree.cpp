#include "generator/expression/tree.hpp"

#include <algorithm>
#include <cmath>

#include "common/names.hpp"

namespace tilewright {
namespace {

using Node = Expression::Node;

/// How tightly a node holds together in text, from the loosest.
enum class Precedence { sum, product, sign, whole };

struct OperationInfo {
  std::size_t arguments;  // Besides a name and a type.
  int instructions;
  std::string_view symbol{};
  Precedence precedence = Precedence::whole;
};

OperationInfo operation_info(Operation operation) {
  // clang-format off
  switch (operation) {
    case Operation::acc:
    case Operation::number:
    case Operation::scalar:
    case Operation::row:
    case Operation::col:         return {0, 0};
    case Operation::full:        return {0, 3};
    case Operation::add:         return {2, 1, "+", Precedence::sum};
    case Operation::subtract:    return {2, 1, "-", Precedence::sum};
    case Operation::multiply:    return {2, 1, "*", Precedence::product};
    case Operation::divide:      return {2, 10, "/", Precedence::product};
    case Operation::negate:      return {1, 0, "-", Precedence::sign};
    case Operation::fma:         return {3, 1};
    case Operation::min:
    case Operation::max:         return {2, 1};
    case Operation::clamp:       return {3, 2};
    case Operation::abs:         return {1, 0};
    case Operation::exp:         return {1, 4};
    case Operation::tanh:        return {1, 18};
    case Operation::sigmoid:     return {1, 10};
    case Operation::relu:        return {1, 1};
    case Operation::relu6:       return {1, 2};
    case Operation::leaky_relu:  return {2, 2};
    case Operation::gelu:
    case Operation::gelu_tanh:
    case Operation::silu:        return {1, 12};
    case Operation::hardswish:   return {1, 5};
    case Operation::hardsigmoid: return {1, 4};
    case Operation::quantize:    return {3, 12};
    case Operation::dequantize:  return {3, 2};
    case Operation::lookup:      return {1, 8};
  }
  // clang-format on
  refuse("{} is no operation", int(operation));
}

void check_name(std::string_view name) {
  const auto is_digit = [](char each) { return each >= '0' && each <= '9'; };
  const auto is_allowed = [&](char each) { return (each >= 'a' && each <= 'z') || each == '_' || is_digit(each); };
  if (name.size() > max_expression_name)
    refuse("a name has {} characters, but the limit is {}", name.size(), max_expression_name);
  if (name.empty() || is_digit(name.front()) || !std::ranges::all_of(name, is_allowed))
    refuse("{:?} is no name, which has letters, digits and _, and starts with no digit", name);
}

void check_stated_type(Operation operation, Type type) {
  const std::string_view name = name_of(type);
  if (!takes_type(operation)) refuse("{} takes no type", name_of(operation));
  if (operation == Operation::quantize) {
    if (!is_quantized(type)) refuse("quantize gives s8, u8 or u4, not {}", name);
  } else if (is_fp8(type) || (!is_float(type) && bits_of(type) != 8)) {
    refuse("an operand is f16, bf16, f32, s8 or u8, not {}", name);
  }
}

void check_node(const Node& node) {
  const std::string_view name = name_of(node.operation);
  const std::size_t wanted = operation_info(node.operation).arguments;
  if (node.operation == Operation::number) refuse("a number is made from its value");
  if (std::ranges::any_of(node.arguments, &Expression::empty)) refuse("an argument of {} is empty", name);
  if (node.dequantizes_sum()) {
    if (node.arguments.front().root().operation != Operation::acc)
      refuse("dequantize takes a scale and a zero point, unless it is dequantize(acc)");
  } else if (node.arguments.size() != wanted) {
    refuse("{} takes {} value{}, not {}", name, wanted, wanted == 1 ? "" : "s", node.arguments.size());
  }
  if (takes_name(node.operation)) check_name(node.name);
  if (!takes_name(node.operation) && !node.name.empty()) refuse("{} takes no name", name);
  if (node.type) check_stated_type(node.operation, *node.type);
}

std::string spelling_of(const Node& node) {
  const OperationInfo info = operation_info(node.operation);
  // Operators take their arguments from the left, and f32 arithmetic is not associative.
  const auto argument = [&](std::size_t index) {
    const Node& inner = node.arguments[index].root();
    const Precedence precedence = operation_info(inner.operation).precedence;
    const bool is_loose = index == 0 ? precedence < info.precedence : precedence <= info.precedence;
    return is_loose ? "(" + inner.text + ")" : inner.text;
  };
  if (node.operation == Operation::number) return fmt::to_string(node.number);
  if (node.operation == Operation::acc) return "acc";
  if (node.operation == Operation::negate) return "-" + argument(0);
  if (!info.symbol.empty()) return fmt::format("{} {} {}", argument(0), info.symbol, argument(1));
  std::vector<std::string_view> parts;
  if (!node.name.empty()) parts.emplace_back(node.name);
  for (const Expression& each : node.arguments) parts.push_back(each.text());
  if (node.type) parts.push_back(name_of(*node.type));
  return fmt::format("{}({})", name_of(node.operation), fmt::join(parts, ", "));
}

void add_operand(Node& node, const Node& operand) {
  const std::size_t position = node.position_of(operand.name);
  if (position == node.operands.size()) {
    if (position == max_expression_operands) refuse("there are more than {} operands", max_expression_operands);
    node.operands.push_back(&operand);
  } else if (node.operands[position]->operation != operand.operation || node.operands[position]->type != operand.type) {
    refuse("{} is used as two kinds or types of operand", operand.name);
  }
}

int most_live_values(const Node& root) {
  std::vector<std::size_t> last_use(root.steps.size());
  for (std::size_t step = 0; step < root.steps.size(); ++step) {
    for (const Expression& argument : root.steps[step]->arguments) last_use[root.step_of(argument)] = step;
  }
  int most = 1;
  for (std::size_t step = 0; step < root.steps.size(); ++step) {
    int live = 0;
    for (std::size_t earlier = 0; earlier <= step; ++earlier)
      live += int(!root.steps[earlier]->arguments.empty() && last_use[earlier] > step);
    most = std::max(most, live);
  }
  return most;
}

/// Fills in what follows from the node's own fields. It must not move afterwards.
void complete(Node& node) {
  if (!node.name.empty()) node.operands.push_back(&node);
  for (const Expression& argument : node.arguments) {
    const Node& inner = argument.root();
    node.nodes += inner.nodes;
    node.depth = std::max(node.depth, inner.depth + 1);
    for (const Node* operand : inner.operands) add_operand(node, *operand);
    for (const Node* step : inner.steps) {
      if (!std::ranges::contains(node.steps, step->text, &Node::text)) node.steps.push_back(step);
    }
  }
  if (node.nodes > max_expression_nodes) refuse("the expression has more than {} nodes", max_expression_nodes);
  if (node.depth > max_expression_depth) refuse("the expression is more than {} levels deep", max_expression_depth);
  node.text = spelling_of(node);
  node.steps.push_back(&node);
  for (const Node* step : node.steps) node.instructions += operation_info(step->operation).instructions;
  node.live_values = most_live_values(node);
}

}  // namespace

std::size_t Expression::Node::step_of(const Expression& part) const {
  return std::ranges::find(steps, part.text(), &Node::text) - steps.begin();
}

std::size_t Expression::Node::position_of(std::string_view operand) const {
  return std::ranges::find(operands, operand, &Node::name) - operands.begin();
}

bool takes_name(Operation operation) {
  return operation == Operation::scalar || operation == Operation::row || operation == Operation::col ||
         operation == Operation::full || operation == Operation::lookup;
}

bool takes_type(Operation operation) { return takes_name(operation) || operation == Operation::quantize; }

std::string label_of(const Node& operand) { return fmt::format("{}({})", name_of(operand.operation), operand.name); }

Expression Expression::of_number(double number) {
  constexpr double rounds_to_infinity = 0x1.ffffffp127;
  if (!(std::abs(number) < rounds_to_infinity)) refuse("{} is not a finite f32", number);
  auto node = std::make_shared<Node>(Node{.number = float(number)});
  complete(*node);
  Expression result;
  result.node_ = std::move(node);
  return result;
}

Expression Expression::make(Operation operation, std::vector<Expression> arguments, std::string_view name,
                            std::optional<Type> type) {
  constexpr float usual_slope = 0.01F;
  if (operation == Operation::leaky_relu && arguments.size() == 1) arguments.emplace_back(usual_slope);
  auto node = std::make_shared<Node>(Node{
      .operation = operation, .arguments = std::move(arguments), .name = lower_case(std::string(name)), .type = type});
  check_node(*node);
  if (operation == Operation::negate && node->arguments.front().root().operation == Operation::number)
    return -node->arguments.front().root().number;
  complete(*node);
  Expression result;
  result.node_ = std::move(node);
  return result;
}

std::string_view Expression::text() const { return empty() ? std::string_view() : node_->text; }

void EpilogueOperands::add(const EpilogueOperand& operand) {
  if (count_ == operands_.size()) refuse("an epilogue has at most {} operands", operands_.size());
  operands_.at(count_++) = operand;
}

}  // namespace tilewright
