// The sparse convolution operator. problem.cpp says what it means, and sparse.cpp how it runs.
#pragma once

#include "generator/operator.hpp"

namespace tilewright {

TW_FIELDS(SparseConv, type, c, k, filter, stride, pad, transposed, rows, neighbours, coords, out, math, bias, residual,
          activation, align, epilogue, gradient)

struct SparseCase;

template <>
struct OperatorOf<SparseConv> : OperatorDefaults {
  using Case = SparseCase;

  static OperatorInfo info() {
    return {.name = "sparse_conv",
            .defaults = SparseConv{},
            .required_keys = {"type", "c", "k", "filter", "rows", "neighbours"},
            .listable_keys = {},
            .input_types = {Type::f16, Type::bf16, Type::f32},
            .output_types = {Type::f16, Type::bf16, Type::f32},
            .weight_layouts = {WeightLayout::krsc, WeightLayout::kcrs, WeightLayout::vck, WeightLayout::torchsparse}};
  }
  static SparseConv canonical(const SparseConv& conv);
  static std::optional<double> distance(const SparseConv& a, const SparseConv& b);
  static EpilogueProblem epilogue(const SparseConv& problem);
  static OperandList operands(const SparseConv& conv);
  static i64 output_rows(const SparseConv& /*conv*/) { return 1; }
  static WorkSize work(const SparseConv& problem);
  /// With the cloud's size and density rounded.
  static SparseConv key(SparseConv conv);

  static Rejection reject(const SparseConv& conv, const Config& config);
  static i64 workspace_bytes(const SparseCase& in);
  static std::vector<Launch> launches(const SparseCase& in, Launch main);
  /// The caller's weights have the type `stored`, or else the layer's.
  static std::optional<Recipe> packing(const SparseConv& conv, WeightLayout layout, std::optional<Type> stored = {});
  /// A layer's only sizes are compiled in anyway, or belong to its map.
  static constexpr bool specializes = false;
};
using SparseOperator = OperatorOf<SparseConv>;

}  // namespace tilewright
