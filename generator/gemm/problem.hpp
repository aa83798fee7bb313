// What a Gemm means: its rules, its canonical form, and its operands as they lie in memory.
#pragma once

#include <optional>

#include "generator/gemm/gemm.hpp"
#include "generator/recipe.hpp"
#include "templates/spec/slices.cuh"

namespace tilewright {

/// The indices of a GEMM's first operands. Ranking lays out too many configs to look them up for each.
constexpr std::size_t operand_a = 0, operand_b = 1, operand_c = 2, operand_workspace = 3;

/// A batch of row-major matrices.
struct Matrix {
  Address address;
  int element_bytes = 0;
  i64 rows = 0, cols = 0;
  i64 count = 0;  // 1 where one matrix serves the whole batch.
  Strides strides{};
  int base_align_bytes = vector_bytes;
  bool k_major = true;  // Of an input: its rows run along the summed dimension.

  /// What the start of every row is a multiple of.
  [[nodiscard]] int align_bytes() const {
    return power_of_two_in(strides.row_bytes | strides.batch_bytes, base_align_bytes);
  }
  [[nodiscard]] OperandSpec spec() const { return {k_major, align_bytes()}; }
  [[nodiscard]] i64 extent() const { return k_major ? rows : cols; }
  [[nodiscard]] i64 row_bytes() const { return cols * element_bytes; }
  [[nodiscard]] i64 data_bytes() const { return count * rows * row_bytes(); }
  /// From the first element to the end of the last.
  [[nodiscard]] i64 span_bytes() const {
    return data_bytes() == 0 ? 0 : (count - 1) * strides.batch_bytes + (rows - 1) * strides.row_bytes + row_bytes();
  }
};

Matrix matrix_a(const Gemm& gemm);
Matrix matrix_b(const Gemm& gemm);
Matrix matrix_c(const Gemm& gemm);

EpilogueSpec epilogue_spec(const Gemm& gemm);

/// Whether wgmma would multiply it as bf16 slices.
inline bool is_sliced(const Gemm& gemm) { return allows_slices(gemm.type, gemm.math, gemm.k); }

inline bool is_empty(const Gemm& gemm) { return gemm.m == 0 || gemm.n == 0 || gemm.batch == 0; }

}  // namespace tilewright
