#include "runtime/bindings.hpp"

#include <utility>

#include "runtime/overlap.hpp"
#include "runtime/sparse_map.hpp"

namespace tilewright {
namespace {

/// An operand, and where a run has it.
struct Bound {
  const RecipeOperand& operand;
  u64 address;
  i64 bytes;
};

bool overlap(const Bound& a, const Bound& b) {
  if (std::max(a.address, b.address) >= std::min(a.address + a.bytes, b.address + b.bytes)) return false;
  return share_a_byte(a.address, a.operand.footprint.value_or(Footprint{a.bytes}), b.address,
                      b.operand.footprint.value_or(Footprint{b.bytes}));
}

/// What a run writes must be apart from all else, except what may be the output itself.
void check_apart(const Bound& written, const Bound& other) {
  const bool is_in_place =
      written.operand.role == Operand::output && other.operand.may_be_output && written.address == other.address;
  if (is_in_place || !overlap(written, other)) return;
  refuse(
      "{} ({:#x}) overlaps {} ({:#x}), which the run writes; only the residual may be the output, and then exactly{}",
      other.operand.name, other.address, written.operand.name, written.address,
      other.operand.role == Operand::epilogue ? ", as may a full operand of the output's type" : "");
}

void check_address(const Bound& bound) {
  const auto& [operand, address, bytes] = bound;
  if (bytes == 0) return;
  if (address == 0) refuse("{} is null, but the plan needs {} bytes there", operand.name, bytes);
  if ((address & (operand.align_bytes - 1)) != 0) {
    refuse("{} ({:#x}) is not aligned to {} bytes{}", operand.name, address, operand.align_bytes,
           operand.role == Operand::input ? "; a problem states its pointers' alignment in `align`" : "");
  }
}

void bind_quantization(Bindings& bindings, const DeviceQuantization::State* quantization,
                       const EpilogueProblem& problem, int ordinal) {
  if (quantization == nullptr) {
    if (problem.takes_quantization()) refuse("quantization is missing; make it with Plan::upload()");
    return;
  }
  if (!bindings.set(Operand::quantization, quantization->channels.address))
    refuse_operand(Operand::quantization, problem);
  if (quantization->problem != problem || quantization->ordinal != ordinal) {
    refuse("quantization was uploaded for another GPU, or for other columns, depth or epilogue");
  }
  bindings.scalars = quantization->scalars;
}

/// The pointers and factors that all operators take. Ignoring a value that the caller gave would be a wrong result.
Bindings bind_common(const void* input, const void* weights, const void* output, const auto& operands,
                     const EpilogueProblem& problem, const Recipe& recipe) {
  Bindings bindings(recipe.operands);
  for (const auto& [role, pointer] : {std::pair{Operand::input, input},
                                      {Operand::weights, weights},
                                      {Operand::output, output},
                                      {Operand::bias, operands.bias},
                                      {Operand::residual, operands.residual}}) {
    if (pointer != nullptr && !bindings.set(role, reinterpret_cast<u64>(pointer))) refuse_operand(role, problem);
  }
  if (!operands.epilogue.list().empty()) bind_named(bindings, operands.epilogue.list(), recipe.operands);
  if (problem.rule() != Rule::linear && (operands.alpha != 1 || operands.beta != 1)) {
    if (problem.rule() == Rule::expression) refuse("alpha and beta do not apply to an expression; use scalar(name)");
    refuse("alpha and beta apply to float inputs only");
  }
  if (!problem.residual && operands.beta != 1 && operands.beta != 0) {
    refuse("beta multiplies the residual, but the problem does not say residual=true");
  }
  bindings.scalars = {.alpha = operands.alpha, .beta = operands.beta};
  return bindings;
}

Bindings bind_dense(const void* input, const void* weights, const void* output, const auto& operands,
                    const EpilogueProblem& problem, const Recipe& recipe, int ordinal) {
  Bindings bindings = bind_common(input, weights, output, operands, problem, recipe);
  bindings.set(Operand::workspace, reinterpret_cast<u64>(operands.workspace));
  bind_quantization(bindings, operands.quantization.state(), problem, ordinal);
  check_pointers(bindings, recipe);
  return bindings;
}

/// Adds the map to bindings that have all else, and checks them.
Bindings with_map(Bindings bindings, const SparseMap::State& map, const Recipe& recipe, int ordinal) {
  if (map.context.state().gpu.ordinal() != ordinal) refuse("the map was built on another GPU");
  bindings.set(Operand::map, map.bindings[Operand::output]);
  // Pointers must serve the rows that there can be, which may be fewer than the map has room for.
  bindings.extents = {.rows = u32(map.outputs.rows), .input_rows = u32(map.inputs.rows)};
  check_pointers(bindings, recipe);
  bindings.extents = map.bindings.extents;
  return bindings;
}

}  // namespace

void bind_named(Bindings& bindings, std::span<const EpilogueOperand> given, const OperandList& operands) {
  const auto is_named = [](const RecipeOperand& operand) { return !operand.epilogue_name.empty(); };
  const std::size_t first = std::ranges::find_if(operands, is_named) - operands.begin();
  for (std::size_t position = 0; position < given.size(); ++position) {
    const EpilogueOperand& each = given[position];
    const std::size_t index = each.name.empty() ? first + position : index_of_named(operands, each.name);
    if (index >= operands.size())
      refuse("{} operands were given for an epilogue that has {}", given.size(), operands.size() - first);
    if (std::exchange(bindings.pointers.at(index), reinterpret_cast<u64>(each.data)) != 0)
      refuse("{} was given twice", operands[index].name);
  }
}

void check_pointers(const Bindings& bindings, const Recipe& recipe) {
  const std::size_t count = recipe.operands.size();
  const auto bound = [&](std::size_t index) {
    const RecipeOperand& operand = recipe.operands[index];
    return Bound{operand, bindings.pointers[index], operand.bytes * bindings.count_of(operand.per)};
  };
  for (std::size_t index = 0; index < count; ++index) check_address(bound(index));
  for (std::size_t index = 0; index < count; ++index) {
    const Bound written = bound(index);
    if (written.bytes == 0 || (written.operand.role != Operand::output && written.operand.role != Operand::workspace))
      continue;
    for (std::size_t other = 0; other < count; ++other) {
      if (other != index) check_apart(written, bound(other));
    }
  }
}

Bindings bind(const GemmOperands& operands, const EpilogueProblem& problem, const Recipe& recipe, int ordinal) {
  return bind_dense(operands.a, operands.b, operands.c, operands, problem, recipe, ordinal);
}

Bindings bind(const ConvOperands& operands, const EpilogueProblem& problem, const Recipe& recipe, int ordinal) {
  return bind_dense(operands.x, operands.weights.data, operands.y, operands, problem, recipe, ordinal);
}

Bindings bind(const SparseOperands& operands, const EpilogueProblem& problem, const Recipe& recipe, int ordinal) {
  return with_map(bind_common(operands.x, operands.weights.data, operands.y, operands, problem, recipe),
                  operands.map.state(), recipe, ordinal);
}

Bindings bind(const WeightGradientOperands& operands, const Recipe& recipe, int ordinal) {
  Bindings bindings(recipe.operands);
  bindings.set(Operand::input, reinterpret_cast<u64>(operands.x));
  bindings.set(Operand::weights, reinterpret_cast<u64>(operands.dy));
  bindings.set(Operand::output, reinterpret_cast<u64>(operands.dw));
  bindings.set(Operand::workspace, reinterpret_cast<u64>(operands.workspace));
  bindings.scalars.alpha = operands.alpha;
  return with_map(bindings, operands.map.state(), recipe, ordinal);
}

}  // namespace tilewright
