// For a framework's graph pass: which of the pointwise nodes after a layer join its epilogue. It needs no GPU.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tilewright/problem.hpp"

namespace tilewright {

/// A layer, or a node that computes each element from the same element of the layer's result and of other tensors.
struct PointwiseNode {
  std::string name;
  /// The layer's own formula has acc. A later one reads an earlier node as full(its name). Any other operand is a
  /// tensor from elsewhere, and must state its type.
  Expression formula;
  /// Of its result. Left out, the result is never stored.
  std::optional<Type> type{};
  /// The position of the last node that reads it. Left out, something outside the list does.
  std::optional<std::size_t> last_reader{};
};

/// For a PointwiseNode's formula. No epilogue has it, so it joins only as a part of gelu.
Expression erf(const Expression& x);

/// What to bind to one of the epilogue's names.
struct FusedOperand {
  struct Term {
    Operation operation;  ///< add, subtract, multiply or divide.
    std::string source;   ///< The name of an operand in the nodes' formulas.
    bool operator==(const Term&) const = default;
  };

  std::string name;
  /// One term that adds is its source as it is. Any others make a col of f32, which the caller computes from left to
  /// right. It starts from 0 if the first term adds or subtracts, and from 1 otherwise.
  std::vector<Term> terms;
};

struct Fusion {
  std::size_t nodes;  ///< This many of the first nodes become one problem, whose output is the last one's result.
  Problem problem;    ///< In its canonical spelling, which may be a short one.
  std::vector<FusedOperand> operands;  ///< In the order of Plan::epilogue_names().
};

struct FusionOptions {
  /// Turns three or more steps by col operands in a row, such as a batch norm, into one scale and one shift.
  bool fold_columns = true;
};

/// Joins as many nodes as one epilogue can hold, and finds the activations that were spelled out in them. `nodes`
/// starts with the layer, and has each node after those that it reads. `layer` has no epilogue yet. Throws InputError
/// if the library cannot run the layer even by itself.
Fusion fuse(const Problem& layer, std::span<const PointwiseNode> nodes, const FusionOptions& options = {});

struct GlueFusion {
  std::size_t nodes;
  Expression epilogue;
  Type out;
  std::vector<FusedOperand> operands;  ///< Each is one source, as it is.
};

/// The same for a Glue that reads `input`, and whose own formula is the first node's.
GlueFusion fuse_glue(Type input, std::span<const PointwiseNode> nodes);

}  // namespace tilewright
