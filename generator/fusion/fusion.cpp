#include "tilewright/fusion.hpp"

#include <algorithm>
#include <map>

#include "common/names.hpp"
#include "generator/expression/tree.hpp"
#include "generator/fusion/activations.hpp"
#include "generator/glue/glue.hpp"
#include "generator/problem.hpp"

namespace tilewright {
namespace {

using Terms = std::vector<FusedOperand::Term>;
using Results = std::map<std::string, Expression>;

bool reads_sum(const Expression& tree) {
  return std::ranges::contains(tree.root().steps, Operation::acc, &Expression::Node::operation);
}

/// The formula with the trees of earlier nodes in place of their names.
Expression inlined(const Expression& formula, const Results& results) {
  const Expression::Node& node = formula.root();
  if (node.arguments.empty()) return results.contains(node.name) ? results.at(node.name) : formula;
  std::vector<Expression> arguments = node.arguments;
  for (Expression& argument : arguments) argument = inlined(argument, results);
  // The short spellings and the folding expect the sum on the left.
  const bool commutes = node.operation == Operation::add || node.operation == Operation::multiply;
  if (commutes && !reads_sum(arguments.front()) && reads_sum(arguments.back())) std::ranges::reverse(arguments);
  return as_activation(Expression::make(node.operation, arguments, node.name, node.type));
}

/// inner * scale + shift
struct ColumnSteps {
  Expression inner;
  Terms scale{}, shift{};
  int count = 0;
};

ColumnSteps column_steps_of(const Expression& tree) {
  const Expression::Node& node = tree.root();
  const bool scales = node.operation == Operation::multiply || node.operation == Operation::divide;
  const bool shifts = node.operation == Operation::add || node.operation == Operation::subtract;
  if ((!scales && !shifts) || node.arguments.back().root().operation != Operation::col) return {tree};
  ColumnSteps steps = column_steps_of(node.arguments.front());
  const FusedOperand::Term term{node.operation, node.arguments.back().root().name};
  if (scales) steps.scale.push_back(term);
  if (shifts || !steps.shift.empty()) steps.shift.push_back(term);
  ++steps.count;
  return steps;
}

/// Names operands by their use, so that layers that do the same are one problem, with one cache entry.
struct OperandNames {
  bool fold_columns;
  std::vector<FusedOperand> operands{};

  Expression rename(const Expression& tree, Operation use = Operation::acc) {
    const Expression::Node& node = tree.root();
    if (const ColumnSteps steps = column_steps_of(tree);
        fold_columns && steps.count >= 3 && !steps.scale.empty() && !steps.shift.empty()) {
      const Expression inner = rename(steps.inner);
      const Expression scale = expr::col(name_for(steps.scale, "scale"), Type::f32);
      return expr::fma(inner, scale, expr::col(name_for(steps.shift, "shift"), Type::f32));
    }
    if (node.operation == Operation::number) return tree;
    const std::string name =
        node.name.empty() ? "" : name_for({{Operation::add, node.name}}, usual_name(node.operation, use));
    std::vector<Expression> arguments = node.arguments;
    for (Expression& argument : arguments) argument = rename(argument, node.operation);
    return Expression::make(node.operation, arguments, name, node.type);
  }

  static std::string usual_name(Operation kind, Operation use) {
    if (use == Operation::add && kind == Operation::col) return "bias";
    if (use == Operation::add && kind == Operation::full) return "residual";
    return use == Operation::multiply && kind != Operation::full ? "scale" : "x";
  }

  std::string name_for(const Terms& terms, const std::string& usual) {
    const auto known = std::ranges::find(operands, terms, &FusedOperand::terms);
    if (known != operands.end()) return known->name;
    std::string name = usual;
    for (int number = 2; std::ranges::contains(operands, name, &FusedOperand::name); ++number)
      name = usual + std::to_string(number);
    return operands.emplace_back(name, terms).name;
  }
};

Fusion fusion_of(Problem problem, const Expression& tree, Type out, std::size_t nodes, const FusionOptions& options) {
  OperandNames naming{options.fold_columns};
  std::visit(
      [&](auto& each) {
        each.epilogue = naming.rename(tree);
        each.out = out;
      },
      problem);
  return {nodes, canonical(problem), naming.operands};
}

bool has_full_operand(const Expression& tree, Type type) {
  return std::ranges::any_of(tree.root().operands, [&](const Expression::Node* operand) {
    return operand->operation == Operation::full && operand->type == type;
  });
}

template <class Make>
std::optional<std::invoke_result_t<Make>> unless_refused(Make make) {
  try {
    return make();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// What `make(tree, type, count)` gives for as many of the first nodes as can join. It refuses what it cannot run.
auto join_nodes(std::span<const PointwiseNode> nodes, const auto& make) {
  const std::optional<Type> own_type = nodes.empty() ? std::nullopt : nodes.front().type;
  if (!own_type) refuse("the first node must be the layer, with its type");
  for (const PointwiseNode& node : nodes) {
    if (node.formula.empty()) refuse("the node {:?} has no formula", node.name);
  }
  Results results;
  const auto add_result = [&](const PointwiseNode& node) {
    return results[lower_case(node.name)] = inlined(node.formula, results);
  };
  auto best = make(add_result(nodes.front()), *own_type, 1);

  std::size_t last_reader = 0;
  for (std::size_t index = 1; index < nodes.size(); ++index) {
    const PointwiseNode& before = nodes[index - 1];
    // An epilogue computes in f32, so it would lose a rounding to another type than the layer's.
    const bool rounds = before.type && is_float(*before.type) && before.type != Type::f32 && before.type != own_type;
    if (!before.last_reader || rounds) break;
    last_reader = std::max(last_reader, *before.last_reader);
    const std::optional<Expression> tree = unless_refused([&] { return add_result(nodes[index]); });
    if (!tree) break;
    const std::optional<Type> type = nodes[index].type;
    if (!type || last_reader > index) continue;
    // A wider result costs traffic, unless it saves a pass over a tensor that is as wide.
    if (bits_of(*type) > bits_of(*nodes[best.nodes - 1].type) && !has_full_operand(*tree, *type)) continue;
    // If this is refused, a later node may still complete an activation, or quantize.
    best = unless_refused([&] { return make(*tree, *type, index + 1); }).value_or(best);
  }
  return best;
}

}  // namespace

Fusion fuse(const Problem& layer, std::span<const PointwiseNode> nodes, const FusionOptions& options) {
  return join_nodes(nodes, [&](const Expression& tree, Type out, std::size_t count) {
    return fusion_of(layer, tree, out, count, options);
  });
}

GlueFusion fuse_glue(Type input, std::span<const PointwiseNode> nodes) {
  return join_nodes(nodes, [&](const Expression& tree, Type out, std::size_t count) {
    OperandNames naming{.fold_columns = false};
    const Expression epilogue = naming.rename(tree);
    check_glue_epilogue(epilogue, input, out);
    return GlueFusion{count, epilogue, out, naming.operands};
  });
}

}  // namespace tilewright
