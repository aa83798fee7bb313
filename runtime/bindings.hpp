// From a caller's operands to a recipe's bindings, refusing whatever would go wrong on the GPU.
#pragma once

#include "generator/epilogue.hpp"
#include "runtime/gpu.hpp"
#include "tilewright/plan.hpp"

namespace tilewright {

struct DeviceQuantization::State {
  EpilogueProblem problem;
  std::optional<Pair> filter;  // Of a convolution.
  int ordinal;
  Scalars scalars;
  Buffer channels;
};

/// Throws InputError.
Bindings bind(const GemmOperands& operands, const EpilogueProblem& problem, const Recipe& recipe, int ordinal);

Bindings bind(const ConvOperands& operands, const EpilogueProblem& problem, const Recipe& recipe, int ordinal);

Bindings bind(const SparseOperands& operands, const EpilogueProblem& problem, const Recipe& recipe, int ordinal);

Bindings bind(const WeightGradientOperands& operands, const Recipe& recipe, int ordinal);

/// The part of bind() that finds the places of an epilogue's operands.
void bind_named(Bindings& bindings, std::span<const EpilogueOperand> given, const OperandList& operands);

/// The part of bind() that checks pointers against the recipe's operands.
void check_pointers(const Bindings& bindings, const Recipe& recipe);

}  // namespace tilewright
