#include "generator/gemm/tensor_maps.hpp"

namespace tilewright {
namespace {

/// The rows of one tensor map's matrix, before they are divided into classes.
i64 mapped_rows(const Matrix& matrix) { return is_stacked(matrix.strides) ? matrix.count * matrix.rows : matrix.rows; }

TensorMapDimension batch_dimension(const Matrix& matrix) {
  return {matrix.count, matrix.count > 1 ? matrix.strides.batch_bytes : vector_bytes};
}

}  // namespace

int classes_of(const Matrix& matrix) { return vector_bytes / power_of_two_in(matrix.strides.row_bytes, vector_bytes); }

Rejection reject_strides(const Matrix& matrix) {
  constexpr i64 limit_bytes = i64{1} << 40;
  if (std::max(matrix.strides.row_bytes * classes_of(matrix), matrix.strides.batch_bytes) < limit_bytes)
    return std::nullopt;
  return "needs strides below 2^40 bytes";
}

Rejection reject_classes(const Matrix& matrix) {
  if (matrix.align_bytes() == vector_bytes) return std::nullopt;
  if (!matrix.k_major) return "can shift only rows that run along k";
  if (is_stacked(matrix.strides) && matrix.strides.batch_bytes != matrix.rows * matrix.strides.row_bytes) {
    return "needs a batch stride that is dense or a multiple of 16 bytes";
  }
  if (mapped_rows(matrix) < classes_of(matrix)) return "needs a row in every class";
  if (mapped_rows(matrix) > i64{1} << 30) return "needs at most 2^30 rows in all";
  return std::nullopt;
}

std::vector<TensorMapRecipe> load_tensor_maps(const Matrix& matrix, const BoxTile& tile, bool round_to_tf32) {
  const bool stacked = is_stacked(matrix.strides);
  const i64 pitch_bytes = matrix.strides.row_bytes;
  std::vector<TensorMapRecipe> tensor_maps;
  tensor_maps.reserve(tile.classes);
  for (int row = 0; row < tile.classes; ++row) {
    tensor_maps.push_back(
        {.base = {matrix.address.operand, matrix.address.offset_bytes + row * pitch_bytes},
         .dimensions = {{matrix.cols, matrix.element_bytes, tile.box_row_bytes / matrix.element_bytes},
                        {ceil_div(mapped_rows(matrix) - row, tile.classes), pitch_bytes * tile.classes, tile.box_rows},
                        stacked ? TensorMapDimension{1, vector_bytes} : batch_dimension(matrix)},
         .swizzle_bytes = tile.ragged ? 0 : tile.box_row_bytes,
         .round_to_tf32 = round_to_tf32});
  }
  return tensor_maps;
}

TensorMapRecipe store_tensor_map(const Matrix& matrix, const StoreSpec& store) {
  const int panel_bytes = panel_bytes_of(store.row_bytes);
  return {.base = matrix.address,
          .dimensions = {{matrix.cols, matrix.element_bytes, panel_bytes / matrix.element_bytes},
                         {matrix.rows, matrix.strides.row_bytes, store.box_rows, store.row_run},
                         batch_dimension(matrix)},
          .swizzle_bytes = panel_bytes};
}

}  // namespace tilewright
