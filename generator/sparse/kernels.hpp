// The kinds of kernel that run a sparse convolution, and what they share.
#pragma once

#include <vector>

#include "generator/cost.hpp"
#include "generator/launch.hpp"
#include "generator/sparse/problem.hpp"

namespace tilewright {

struct SparseCase {
  SparseCase(const SparseConv& problem, const Config& config, const Target& target);

  const SparseConv& conv;
  const Device& device;
  i64 workspace_limit_bytes;
  int split_k;
  std::optional<GradientTile> gradient_tile;  // If the config is a weight gradient's.
  SparseGeometry geometry;
  EpilogueSpec epilogue;
  MapEstimate map;
  double read_bytes, written_bytes;  // From and to DRAM.
};

Launch launch_of(const SparseCase& in, const FamilyKernel& kernel);

struct SparseWarp : KernelFor<SparseConv, WarpConfig> {
  static std::vector<Config> configs(const SparseCase& in);
  static Rejection reject(const Knobs& kernel, const SparseCase& in);
  static double time_us(const Knobs& kernel, const SparseCase& in);
  static Launch launch(const Knobs& kernel, const SparseCase& in);
};

struct SparseWarpgroup : KernelFor<SparseConv, GatherConfig> {
  static std::vector<Config> configs(const SparseCase& in);
  static Rejection reject(const Knobs& kernel, const SparseCase& in);
  static double time_us(const Knobs& kernel, const SparseCase& in);
  static Launch launch(const Knobs& kernel, const SparseCase& in);
};

}  // namespace tilewright
