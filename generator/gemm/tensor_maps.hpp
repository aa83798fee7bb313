// Matrices as TMA sees them. A map covers its rows exactly, so TMA itself keeps every access in bounds.
#pragma once

#include <vector>

#include "common/errors.hpp"
#include "generator/gemm/problem.hpp"
#include "templates/spec/warpgroup.cuh"

namespace tilewright {

/// See BoxTile.
int classes_of(const Matrix& matrix);

Rejection reject_strides(const Matrix& matrix);

/// Whether an operand that may be unaligned can be loaded class by class.
Rejection reject_classes(const Matrix& matrix);

/// One map per class.
std::vector<TensorMapRecipe> load_tensor_maps(const Matrix& matrix, const BoxTile& tile, bool round_to_tf32);

TensorMapRecipe store_tensor_map(const Matrix& matrix, const StoreSpec& store);

}  // namespace tilewright
