// What each family contributes to a sparse convolution. Only reject_kernel() takes a config that may be illegal.
#pragma once

#include <vector>

#include "generator/config.hpp"
#include "generator/cost.hpp"
#include "generator/launch.hpp"
#include "generator/sparse/problem.hpp"

namespace tilewright {

struct SparseCase {
  SparseCase(const SparseConv& conv, const Device& gpu);

  const Device& device;
  Math math;
  SparseGeometry geometry;
  EpilogueSpec epilogue;
  MapEstimate map;
  double read_bytes, written_bytes;  // From and to DRAM.
};

Rejection reject_kernel(const WarpConfig& kernel, const SparseCase& in);
double time_us(const WarpConfig& kernel, const SparseCase& in);
FamilyKernel describe_kernel(const WarpConfig& kernel, const SparseCase& in);

Rejection reject_kernel(const GatherConfig& kernel, const SparseCase& in);
double time_us(const GatherConfig& kernel, const SparseCase& in);
FamilyKernel describe_kernel(const GatherConfig& kernel, const SparseCase& in);
std::vector<Config> gather_configs(const SparseCase& in);

}  // namespace tilewright
