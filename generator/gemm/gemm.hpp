// The GEMM operator. problem.cpp says what it means, and gemm.cpp how it runs.
#pragma once

#include "generator/operator.hpp"

namespace tilewright {

TW_FIELDS(Gemm, type, m, n, k, batch, trans_a, trans_b, lda, ldb, ldc, stride_a, stride_b, stride_c, out, math, bias,
          residual, activation, intermediate, align, epilogue)

struct GemmCase;

template <>
struct OperatorOf<Gemm> : OperatorDefaults {
  using Case = GemmCase;

  static OperatorInfo info() {
    return {.name = "gemm",
            .defaults = Gemm{},
            .required_keys = {"type", "m", "n", "k"},
            .listable_keys = {"m", "batch"},
            .input_types = {Type::f16, Type::bf16, Type::f32, Type::s8, Type::e4m3},
            .output_types = {Type::f16, Type::bf16, Type::f32, Type::s8, Type::s32}};
  }
  static Gemm canonical(const Gemm& gemm);
  static std::optional<double> distance(const Gemm& a, const Gemm& b);
  static EpilogueProblem epilogue(const Gemm& gemm);
  static OperandList operands(const Gemm& gemm);
  static i64 output_rows(const Gemm& gemm);
  static WorkSize work(const Gemm& gemm);
  static bool launches_nothing(const Gemm& gemm);

  static Rejection reject(const Gemm& gemm, const Config& config);
  static i64 workspace_bytes(const GemmCase& in);
  static std::vector<Launch> launches(const GemmCase& in, Launch main);
};
using GemmOperator = OperatorOf<Gemm>;

}  // namespace tilewright
