// The operators and the kinds of kernel. `Problem` is the list of operators.
#pragma once

#include <variant>

#include "generator/conv/kernels.hpp"
#include "generator/gemm/kernels.hpp"
#include "generator/sparse/gradient.hpp"
#include "generator/sparse/kernels.hpp"

namespace tilewright {

template <KernelKind... Kinds>
using OneOfKinds = std::variant<Kinds...>;

/// Of two configs with the same predicted time, that of the earlier kind ranks first.
using AnyKernelKind = OneOfKinds<GemmWarp, GemmWarpgroup, ConvWarpgroup, ConvWarp, ConvDepthwise, SparseWarpgroup,
                                 SparseWarp, SparseGradientWarpgroup, SparseGradientWarp>;

/// Calls `visit(its operator, the problem as its own type)`.
auto with_operator(const Problem& problem, auto visit) {
  return std::visit(
      [&]<class ProblemType>(const ProblemType& each) {
        static_assert(Operator<OperatorOf<ProblemType>, ProblemType>);
        return visit(OperatorOf<ProblemType>{}, each);
      },
      problem);
}

}  // namespace tilewright
