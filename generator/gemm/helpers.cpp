#include "generator/gemm/helpers.hpp"

#include <algorithm>
#include <cstddef>

#include "generator/expression/formula.hpp"
#include "generator/source.hpp"

namespace tilewright {
namespace {

Kernel helper_kernel(std::string_view entry, std::string_view header, std::string_view parameter_type,
                     std::string_view function, std::vector<std::string> constants, std::string definitions = "") {
  return write_kernel({.entry = entry,
                       .header = header,
                       .constants = std::move(constants),
                       .definitions = std::move(definitions),
                       .launch_bounds = std::to_string(helper_threads),
                       .parameter_type = parameter_type,
                       .body = fmt::format("{}<Kernel>(parameters);", function)});
}

RepackOperand repack_operand(const Matrix& from, const Matrix& to, Repack repack) {
  if (repack == Repack::none) return {};
  const bool pad = !transposes(repack, from.k_major);
  const i64 across =
      pad ? to.strides.row_bytes / planes_of(repack) / vector_bytes : ceil_div(from.row_bytes(), transpose_tile);
  const i64 down = pad ? from.rows : ceil_div(from.rows, transpose_tile);
  return {.from = 0,
          .to = 0,
          .from_strides = from.strides,
          .to_strides = to.strides,
          .rows = int(from.rows),
          .cols = int(from.cols),
          .units = checked_count(from.count * down * across),
          .by_across = Divisor(checked_count(across)),
          .by_down = Divisor(checked_count(down))};
}

u32 repack_blocks(const RepackOperand& operand, bool transposed) {
  return transposed ? operand.units : ceil_div(operand.units, u32(helper_threads * repack_vectors_per_thread));
}

}  // namespace

Launch repack_launch(const GemmCase& in) {
  const Matrix from_a = matrix_a(in.gemm);
  const Matrix from_b = matrix_b(in.gemm);
  const Repack repack_a = in.config.repack_a;
  const Repack repack_b = in.config.repack_b;
  const RepackOperand a = repack_operand(from_a, in.layout.a, repack_a);
  const RepackOperand b = repack_operand(from_b, in.layout.b, repack_b);
  const bool transposes_a = transposes(repack_a, from_a.k_major);
  const bool transposes_b = transposes(repack_b, from_b.k_major);
  ParameterBlock parameters(RepackParameters{a, b, repack_blocks(a, transposes_a)});
  parameters.put_pointer(offsetof(RepackParameters, a.from), from_a.address);
  parameters.put_pointer(offsetof(RepackParameters, a.to), in.layout.a.address);
  parameters.put_pointer(offsetof(RepackParameters, b.from), from_b.address);
  parameters.put_pointer(offsetof(RepackParameters, b.to), in.layout.b.address);
  return {.kernel = helper_kernel(
              "gemm_repack", "gemm/repack.cuh", "RepackParameters", "repack_operands",
              {constant("a", repack_a), constant("b", repack_b), constant("element_bytes", from_a.element_bytes),
               constant("from_a", from_a.spec()), constant("from_b", from_b.spec())}),
          .blocks = checked_count(i64{repack_blocks(a, transposes_a)} + repack_blocks(b, transposes_b)),
          .threads = helper_threads,
          .shared_bytes = repack_block_bytes *
                          std::max(transposes_a ? planes_of(repack_a) : 0, transposes_b ? planes_of(repack_b) : 0),
          .parameters = parameters};
}

Launch column_sums_launch(const GemmCase& in) {
  const Matrix& b = in.layout.b;
  const int cols_per_block = summed_columns(b.k_major);
  const i64 blocks_per_matrix = ceil_div(in.gemm.n, cols_per_block);
  ParameterBlock parameters(ColumnSumParameters{.weights = 0,
                                                .sums = 0,
                                                .strides = b.strides,
                                                .depth = int(in.gemm.k),
                                                .cols = int(in.gemm.n),
                                                .by_blocks_per_matrix = Divisor(u32(blocks_per_matrix))});
  parameters.put_pointer(offsetof(ColumnSumParameters, weights), b.address);
  parameters.put_pointer(offsetof(ColumnSumParameters, sums), in.layout.weight_sums);
  return {.kernel = helper_kernel("gemm_column_sums", "gemm/column_sums.cuh", "ColumnSumParameters", "sum_columns",
                                  {constant("b", b.spec())}),
          .blocks = checked_count(b.count * blocks_per_matrix),
          .threads = helper_threads,
          .shared_bytes = cols_per_block * 4,
          .parameters = parameters,
          .only_with_input_zero = true};
}

Launch reduce_launch(const GemmCase& in) {
  const Matrix& partials = in.layout.out;
  const Matrix c = matrix_c(in.gemm);
  const u32 row_vectors = checked_count(partials.row_bytes() / vector_bytes);
  const u32 vectors = checked_count(c.count * c.rows * row_vectors);
  ParameterBlock parameters(ReduceParameters{.partials = 0,
                                             .splits = u32(in.config.split_k),
                                             .vectors = vectors,
                                             .partial_strides = partials.strides,
                                             .by_row_vectors = Divisor(row_vectors),
                                             .by_rows = Divisor(u32(c.rows)),
                                             .c = {int(c.rows), int(c.cols), c.strides, 0, int(c.rows)},
                                             .epilogue = epilogue_arguments(in.gemm, in.layout)});
  parameters.put_pointer(offsetof(ReduceParameters, partials), partials.address);
  bind_arguments(parameters, offsetof(ReduceParameters, epilogue), in.gemm, in.layout, c.address);
  return {
      .kernel = helper_kernel("gemm_reduce", "gemm/reduce.cuh", "ReduceParameters", "reduce_split_gemm",
                              {constant("sum", accumulator_type(in.gemm.type)), constant("value", in.layout.epilogue)},
                              formula_definition(GemmOperator::epilogue(in.gemm))),
      .blocks = ceil_div(vectors, u32(helper_threads)),
      .threads = helper_threads,
      .parameters = parameters};
}

}  // namespace tilewright
