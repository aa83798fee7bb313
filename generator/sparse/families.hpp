// What each family contributes to a sparse convolution. Only reject_kernel() takes a config that may be illegal.
#pragma once

#include <vector>

#include "generator/config.hpp"
#include "generator/cost.hpp"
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

/// What a family must say about its launch; recipe_for() adds what they share.
struct SparseKernel {
  const char* entry;
  const char* header;
  std::string spec;  // As "Type spec{...}".
  std::string definitions{};
  std::string call;
  int blocks;  // For every `rows` rows of the map.
  int rows;
  int threads;
  int blocks_per_sm;
  int shared_bytes;
  bool starts_early = true;
  u32 row_blocks = 0;
  std::vector<TensorMapRecipe> maps{};
};

Rejection reject_kernel(const WarpConfig& kernel, const SparseCase& in);
double time_us(const WarpConfig& kernel, const SparseCase& in);
SparseKernel describe_kernel(const WarpConfig& kernel, const SparseCase& in);

Rejection reject_kernel(const GatherConfig& kernel, const SparseCase& in);
double time_us(const GatherConfig& kernel, const SparseCase& in);
SparseKernel describe_kernel(const GatherConfig& kernel, const SparseCase& in);
std::vector<Config> gather_configs(const SparseCase& in);

}  // namespace tilewright
