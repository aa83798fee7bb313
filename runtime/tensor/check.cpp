// Whether a caller's tensor is the operand that a problem states.
#include <algorithm>
#include <ranges>

#include "common/names.hpp"
#include "generator/generator.hpp"
#include "generator/problem.hpp"
#include "runtime/tensor/shape.hpp"

namespace tilewright {
namespace {

bool is_empty(const Shape& shape) { return std::ranges::contains(shape, 0, &Dimension::size); }

/// Whether `given` is `wanted` with some dimensions split, and those of size 1 added or dropped.
bool refines(const Shape& given, const Shape& wanted) {
  if (is_empty(given) || is_empty(wanted)) return is_empty(given) && is_empty(wanted);
  auto part = given.rbegin();
  for (const Dimension& whole : std::views::reverse(wanted)) {
    i64 covered = 1;
    for (; covered < whole.size && part != given.rend(); covered *= part++->size) {
      if (part->size != 1 && part->stride != covered * whole.stride) return false;
    }
    if (covered != whole.size) return false;
  }
  return std::all_of(part, given.rend(), [](Dimension each) { return each.size == 1; });
}

/// `shape` stands for the operand's own.
void check(const TensorLayout& tensor, const RecipeOperand& operand, const Shape& shape) {
  const Shape given = shape_of(tensor);
  const bool nibbles = is_nibble(operand.type);
  const bool typed = nibbles ? bits_of(tensor.type) == 8 && is_quantized(tensor.type) : tensor.type == operand.type;
  const auto fits = [&](const Shape& wanted) { return refines(given, wanted); };
  if (typed && (fits(shape) || std::ranges::any_of(operand.views, fits))) return;
  refuse("{} is {}, but the problem needs {}{}", operand.name, describe(tensor.type, given),
         describe(stored_type(operand.type), shape), nibbles ? ", two values to a byte" : "");
}

}  // namespace

Shape shape_of(const TensorLayout& tensor) {
  if (tensor.sizes.size() != tensor.strides.size())
    refuse("a tensor has {} sizes, but {} strides", tensor.sizes.size(), tensor.strides.size());
  Shape shape;
  for (std::size_t i = 0; i < tensor.sizes.size(); ++i) {
    if (tensor.sizes[i] < 0) refuse("a tensor has the size {}", tensor.sizes[i]);
    shape.push_back({tensor.sizes[i], tensor.strides[i]});
  }
  return shape;
}

TensorLayout layout_of(Type type, const Shape& shape) {
  TensorLayout layout{.type = type, .sizes = {}, .strides = {}};
  for (const auto [size, stride] : shape) {
    layout.sizes.push_back(size);
    layout.strides.push_back(stride);
  }
  return layout;
}

std::string describe(Type type, const Shape& shape) {
  const TensorLayout layout = layout_of(type, shape);
  return fmt::format("{} [{}] with strides [{}]", name_of(type), fmt::join(layout.sizes, ", "),
                     fmt::join(layout.strides, ", "));
}

void check_tensor(const RecipeOperand& operand, const TensorLayout& tensor, i64 rows) {
  Shape shape = operand.shape;
  if (operand.per != Per::run) {
    const bool counts_rows = tensor.sizes.size() == 2 || tensor.sizes.size() == shape.size();
    shape.front().size = counts_rows ? std::max<i64>(rows, tensor.sizes.front()) : rows;
  }
  check(tensor, operand, shape);
}

void check_listed(const OperandList& operands, const EpilogueProblem& epilogue, Operand role,
                  const TensorLayout& tensor, i64 rows) {
  const auto operand = std::ranges::find(operands, role, &RecipeOperand::role);
  if (operand == operands.end()) refuse_operand(role, epilogue);
  if (role == Operand::weights && operand->prepared) refuse("a convolution takes the weights that its plan has packed");
  if (role == Operand::epilogue) refuse("an expression's operands are checked by name, with Plan::check()");
  check_tensor(*operand, tensor, rows);
}

void check_operand(const Problem& problem, Operand operand, const TensorLayout& tensor, std::int64_t rows) {
  const Problem key = canonical(problem);
  check_listed(operands_of(key), epilogue_of(key), operand, tensor, rows);
}

void check_weights(const Problem& problem, WeightLayout layout, const TensorLayout& tensor,
                   std::optional<Type> stored) {
  const std::optional<Recipe> packing = packing_recipe(canonical(problem), layout, stored);
  if (!packing)
    refuse("{}'s operands are not packed", std::holds_alternative<Gemm>(problem) ? "a GEMM" : "a weight gradient");
  const RecipeOperand& weights = operand_for(packing->operands, Operand::input);
  check(tensor, weights, weights.shape);
}

}  // namespace tilewright
