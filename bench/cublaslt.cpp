#include <cublasLt.h>

#include <bit>
#include <memory>

#include "bench/peer.hpp"
#include "common/errors.hpp"
#include "generator/gemm/problem.hpp"

namespace tilewright::bench {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt: {}", cublasLtGetStatusString(status));
}

template <class Handle, class... Parameters, class... Arguments>
std::shared_ptr<Handle> make(cublasStatus_t (*create)(Handle**, Parameters...), cublasStatus_t (*destroy)(Handle*),
                             Arguments... arguments) {
  Handle* handle = nullptr;
  check(create(&handle, arguments...));
  return {handle, destroy};
}

template <class Set, class Handle, class Attribute, class Value>
void set(Set function, const std::shared_ptr<Handle>& handle, Attribute attribute, Value value) {
  check(function(handle.get(), attribute, &value, sizeof(value)));
}

cudaDataType data_type(Type type) {
  if (type == Type::e4m3) return CUDA_R_8F_E4M3;
  constexpr std::array types{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_8I, CUDA_R_32I};
  return types.at(static_cast<std::size_t>(type));
}

/// cuBLAS is column-major, so it sees each matrix transposed, and is asked for C' = B' A'.
auto layout_of(const Matrix& matrix, Type type, i64 batch) {
  auto layout = make(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, data_type(type), matrix.cols, matrix.rows,
                     matrix.strides.row_bytes / matrix.element_bytes);
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int(batch));
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      matrix.strides.batch_bytes / matrix.element_bytes);
  return layout;
}

auto operation_of(const Gemm& gemm) {
  const cublasComputeType_t compute = gemm.type == Type::s8     ? CUBLAS_COMPUTE_32I
                                      : gemm.math == Math::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                : CUBLAS_COMPUTE_32F;
  auto operation =
      make(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, compute, data_type(accumulator_type(gemm.type)));
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, gemm.trans_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, gemm.trans_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  const int activation = gemm.activation == Activation::relu   ? CUBLASLT_EPILOGUE_RELU
                         : gemm.activation == Activation::gelu ? CUBLASLT_EPILOGUE_GELU
                                                               : 0;
  const int epilogue = activation | (gemm.bias ? CUBLASLT_EPILOGUE_BIAS : 0);
  if (epilogue != 0) set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  return operation;
}

/// One for each of the library's heuristics.
std::vector<PeerRun> runs_for(const Gemm& gemm) {
  const EpilogueProblem epilogue = GemmOperator::epilogue(gemm);
  if (is_empty(gemm) || epilogue.rule() == Rule::requantize || !gemm.epilogue.empty() ||
      gemm.activation == Activation::relu6 || gemm.activation == Activation::silu)
    return {};
  static const auto library = make(cublasLtCreate, cublasLtDestroy);
  const auto operation = operation_of(gemm);
  const auto a = layout_of(matrix_a(gemm), gemm.type, gemm.batch);
  const auto b = layout_of(matrix_b(gemm), gemm.type, gemm.batch);
  const auto c = layout_of(matrix_c(gemm), epilogue.out, gemm.batch);
  const auto preference = make(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  set(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, peer_workspace_bytes);
  for (const auto pointer : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    if (gemm.align < vector_bytes) set(cublasLtMatmulPreferenceSetAttribute, preference, pointer, gemm.align);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> heuristics(32);
  int found = 0;
  cublasLtMatmulAlgoGetHeuristic(library.get(), operation.get(), b.get(), a.get(), c.get(), c.get(), preference.get(),
                                 int(heuristics.size()), heuristics.data(), &found);
  heuristics.resize(found);
  const u32 one = gemm.type == Type::s8 ? 1 : std::bit_cast<u32>(1.0F);
  const u32 beta = gemm.residual ? one : 0;
  std::vector<PeerRun> runs;
  runs.reserve(heuristics.size());
  for (const cublasLtMatmulHeuristicResult_t& heuristic : heuristics) {
    runs.emplace_back([=](const Bindings& bindings, Stream stream) {
      const auto at = [&](Operand role) { return reinterpret_cast<void*>(bindings[role]); };
      if (gemm.bias)
        set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, at(Operand::bias));
      check(cublasLtMatmul(library.get(), operation.get(), &one, at(Operand::weights), b.get(), at(Operand::input),
                           a.get(), &beta, at(gemm.residual ? Operand::residual : Operand::output), c.get(),
                           at(Operand::output), c.get(), &heuristic.algo, at(Operand::workspace), peer_workspace_bytes,
                           stream));
    });
  }
  return runs;
}

}  // namespace

std::vector<Peer> peers_for(const Gemm& gemm, int /*ordinal*/) { return {{"cuBLASLt", gemm, runs_for(gemm)}}; }

}  // namespace tilewright::bench
