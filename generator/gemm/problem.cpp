#include "generator/gemm/problem.hpp"

#include <cmath>
#include <tuple>

#include "common/names.hpp"

namespace tilewright {
namespace {

constexpr i64 extent_limit = i64{1} << 31;
constexpr double span_limit_bytes = 0x1p47;

using Stride = std::optional<std::int64_t>;

Type default_out(Type type) {
  if (is_fp8(type)) return Type::bf16;  // Its sums soon overflow f16.
  return is_float(type) ? type : accumulator_type(type);
}
Type out_type(const Gemm& gemm) { return gemm.out.value_or(default_out(gemm.type)); }

struct StoredShape {
  i64 rows, cols;
};
StoredShape stored_a(const Gemm& gemm) {
  return gemm.trans_a ? StoredShape{gemm.k, gemm.m} : StoredShape{gemm.m, gemm.k};
}
StoredShape stored_b(const Gemm& gemm) {
  return gemm.trans_b ? StoredShape{gemm.n, gemm.k} : StoredShape{gemm.k, gemm.n};
}

/// Checks one operand's strides, and drops those that are dense or never used.
void settle_strides(char operand, StoredShape shape, i64 batch, Type type, Stride& leading, Stride& stride) {
  const i64 ld = leading.value_or(shape.cols);
  if (ld < shape.cols) refuse("ld{}={} is smaller than a row, which has {} elements", operand, ld, shape.cols);
  if (stride < 0 && stride) refuse("stride_{}={} is negative", operand, *stride);
  const double matrix_elements = double(std::max<i64>(shape.rows, 1)) * double(ld);
  const double batch_elements = (stride ? double(*stride) : matrix_elements) * double(std::max<i64>(batch - 1, 1));
  if ((matrix_elements + batch_elements) * bytes_of(type) > span_limit_bytes) {
    refuse("operand {} spans more than 2^47 bytes; check its sizes, ld{} and stride_{}", operand, operand, operand);
  }
  const i64 step = stride.value_or(shape.rows * ld);
  leading = shape.rows <= 1 || ld == shape.cols ? Stride() : ld;
  stride = batch <= 1 || step == shape.rows * leading.value_or(shape.cols) ? Stride() : step;
}

/// Matrices may follow one another, or interleave their rows as attention heads do.
void refuse_overlapping_outputs(const Gemm& gemm) {
  if (!gemm.stride_c || is_empty(gemm)) return;
  const i64 ld = gemm.ldc.value_or(gemm.n);
  const bool in_sequence = *gemm.stride_c >= (gemm.m - 1) * ld + gemm.n;
  const bool interleaved = *gemm.stride_c >= gemm.n && ld >= (gemm.batch - 1) * *gemm.stride_c + gemm.n;
  if (!in_sequence && !interleaved) refuse("stride_c={} makes the outputs of the batch overlap", *gemm.stride_c);
}

Matrix make_matrix(const Gemm& gemm, std::size_t operand, Type type, StoredShape shape, Stride leading, Stride stride) {
  const int bytes = bytes_of(type);
  const i64 ld = leading.value_or(shape.cols);
  // The pitch of a single row is never used, so it must not spoil the alignment.
  return {.address = {operand},
          .element_bytes = bytes,
          .rows = shape.rows,
          .cols = shape.cols,
          .count = stride == 0 ? std::min<i64>(gemm.batch, 1) : gemm.batch,
          .strides = {.row_bytes = shape.rows == 1 ? round_up(ld * bytes, 128) : ld * bytes,
                      .batch_bytes = gemm.batch <= 1 ? 0 : stride.value_or(shape.rows * ld) * bytes},
          .base_align_bytes = std::max(gemm.align, bytes)};
}

RecipeOperand matrix_operand(const char* name, Operand role, Type type, const Matrix& matrix, i64 batch,
                             bool transposed) {
  const auto [row_bytes, batch_bytes] = matrix.strides;
  const Dimension matrices{batch, batch_bytes / matrix.element_bytes};
  const Dimension rows{matrix.rows, matrix.rows == 1 ? matrix.cols : row_bytes / matrix.element_bytes};
  const Dimension cols{matrix.cols, 1};
  std::vector<Shape> shapes;
  const auto add_shapes = [&](Dimension outer, Dimension inner) {
    if (matrix.count == 1) shapes.push_back({outer, inner});
    shapes.push_back({matrices, outer, inner});
  };
  add_shapes(rows, cols);
  if (transposed) add_shapes(cols, rows);
  return {.name = name,
          .role = role,
          .type = type,
          .shape = shapes.front(),
          .views = std::vector(shapes.begin() + 1, shapes.end()),
          .align_bytes = matrix.base_align_bytes,
          .footprint = Footprint{matrix.row_bytes(), {matrix.rows, row_bytes}, {matrix.count, batch_bytes}}};
}

/// Everything about a problem that a general kernel is compiled for.
auto kind_of(const Gemm& gemm) {
  return std::tuple(gemm.type, out_type(gemm), gemm.math, gemm.trans_a, gemm.trans_b, gemm.bias, gemm.residual,
                    gemm.activation, gemm.intermediate, matrix_a(gemm).align_bytes(), matrix_b(gemm).align_bytes(),
                    epilogue_spec(gemm).align_bytes);
}

}  // namespace

Gemm GemmOperator::canonical(const Gemm& gemm) {
  check_types(info_of(gemm), gemm.type, out_type(gemm), gemm.math);
  for (const auto& [name, size] : {std::pair{"m", gemm.m}, {"n", gemm.n}, {"k", gemm.k}, {"batch", gemm.batch}}) {
    if (size < 0) refuse("{}={} is negative", name, size);
    if (size >= extent_limit) refuse("{}={} is too large; each extent must be below 2^31", name, size);
  }
  validate(GemmOperator::epilogue(gemm));

  Gemm result = gemm;
  result.align = canonical_align(gemm.align, gemm.type, out_type(gemm));
  if (result.out == default_out(gemm.type)) result.out.reset();
  // A dense column is also a dense row, which is the faster way to read it.
  if (gemm.m == 1 && gemm.trans_a && gemm.lda.value_or(1) == 1)
    std::tie(result.trans_a, result.lda) = std::pair(false, Stride());
  if (gemm.n == 1 && !gemm.trans_b && gemm.ldb.value_or(1) == 1)
    std::tie(result.trans_b, result.ldb) = std::pair(true, Stride());
  settle_strides('a', stored_a(result), gemm.batch, gemm.type, result.lda, result.stride_a);
  settle_strides('b', stored_b(result), gemm.batch, gemm.type, result.ldb, result.stride_b);
  settle_strides('c', {gemm.m, gemm.n}, gemm.batch, out_type(gemm), result.ldc, result.stride_c);
  refuse_overlapping_outputs(result);
  return result;
}

Matrix matrix_a(const Gemm& gemm) {
  Matrix matrix = make_matrix(gemm, operand_a, gemm.type, stored_a(gemm), gemm.lda, gemm.stride_a);
  matrix.k_major = !gemm.trans_a;
  return matrix;
}

Matrix matrix_b(const Gemm& gemm) {
  Matrix matrix = make_matrix(gemm, operand_b, gemm.type, stored_b(gemm), gemm.ldb, gemm.stride_b);
  matrix.k_major = gemm.trans_b;
  return matrix;
}

Matrix matrix_c(const Gemm& gemm) {
  return make_matrix(gemm, operand_c, out_type(gemm), {gemm.m, gemm.n}, gemm.ldc, gemm.stride_c);
}

EpilogueProblem GemmOperator::epilogue(const Gemm& gemm) {
  return {.input = gemm.type,
          .out = out_type(gemm),
          .bias = gemm.bias,
          .residual = gemm.residual,
          .intermediate = gemm.intermediate,
          .activation = gemm.activation,
          .cols = gemm.n,
          .depth = gemm.k,
          .expression = gemm.epilogue};
}

OperandList GemmOperator::operands(const Gemm& gemm) {
  return {matrix_operand("a", Operand::input, gemm.type, matrix_a(gemm), gemm.batch, gemm.trans_a),
          matrix_operand("b", Operand::weights, gemm.type, matrix_b(gemm), gemm.batch, gemm.trans_b),
          matrix_operand("c", Operand::output, out_type(gemm), matrix_c(gemm), gemm.batch, false)};
}

EpilogueSpec epilogue_spec(const Gemm& gemm) {
  const Matrix c = matrix_c(gemm);
  return epilogue_spec(GemmOperator::epilogue(gemm), power_of_two_in(c.row_bytes(), c.align_bytes()));
}

i64 GemmOperator::output_rows(const Gemm& gemm) { return gemm.batch * gemm.m; }

WorkSize GemmOperator::work(const Gemm& gemm) {
  const auto matrices = [&](Stride stride) { return stride == 0 ? 1 : double(gemm.batch); };
  return {.operations = 2 * double(gemm.batch) * double(gemm.m) * double(gemm.n) * double(gemm.k),
          .read = double(gemm.m * gemm.k) * matrices(gemm.stride_a) + double(gemm.n * gemm.k) * matrices(gemm.stride_b),
          .written = double(gemm.m * gemm.n) * double(gemm.batch)};
}

bool GemmOperator::launches_nothing(const Gemm& gemm) { return is_empty(gemm); }

std::optional<double> GemmOperator::distance(const Gemm& a, const Gemm& b) {
  const std::optional<double> distance =
      distance_in_doublings({{a.m, b.m}, {a.n, b.n}, {a.k, b.k}, {a.batch, b.batch}});
  return distance && kind_of(a) == kind_of(b) ? distance : std::nullopt;
}

}  // namespace tilewright
