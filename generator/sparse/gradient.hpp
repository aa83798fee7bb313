// The kinds of kernel that compute a sparse layer's weight gradient. `Config::split_k` is the number of shares.
#pragma once

#include <span>

#include "generator/sparse/kernels.hpp"

namespace tilewright {

struct SparseGradientWarp : KernelFor<SparseConv, GradientWarpConfig> {
  static std::vector<Config> configs(const SparseCase& in);
  static Rejection reject(const Knobs& kernel, const SparseCase& in);
  static double time_us(const Knobs& kernel, const SparseCase& in);
  static Launch launch(const Knobs& kernel, const SparseCase& in);
};

struct SparseGradientWarpgroup : KernelFor<SparseConv, GradientWarpgroupConfig> {
  static std::vector<Config> configs(const SparseCase& in);
  static Rejection reject(const Knobs& kernel, const SparseCase& in);
  static double time_us(const Knobs& kernel, const SparseCase& in);
  static Launch launch(const Knobs& kernel, const SparseCase& in);
};

/// Null unless the config is one of those kinds'.
const GradientTile* gradient_tile_of(const Config& config);

// What the two kinds share.

/// How a family multiplies a stage.
struct GradientCore {
  int band, slices;
  bool swizzled;
  int registers;       // Of one thread.
  double band_cycles;  // That one band of a stage takes of the SM's cores,
  double own_cycles;   // and that a thread waits for a stage in which all its bands are live.
};

/// With as many stages as fit. The result may still need too much shared memory.
GradientSpec gradient_spec(const GradientTile& tile, const GradientCore& core, const SparseCase& in);

/// `tile` with each of the `widths` that suits the layer, and with each number of rows and of blocks on an SM.
std::vector<GradientTile> variants_of(GradientTile tile, std::span<const int> widths, const SparseCase& in);
/// Whether variants_of() can give those numbers.
bool has_listed_rows_and_blocks(const GradientTile& tile);

/// Adds the config with each number of shares that is worth trying.
void add_splits(std::vector<Config>& configs, Config config, const SparseCase& in);

Rejection reject_gradient(const GradientTile& tile, const GradientCore& core, const SparseCase& in);
double gradient_time_us(const GradientTile& tile, const GradientCore& core, const SparseCase& in);

/// `kernel` has its entry, header, definitions and call. `constants` are the family's own.
Launch gradient_launch(const GradientSpec& spec, FamilyKernel kernel, std::vector<std::string> constants,
                       const SparseCase& in);

/// These take a case whose config has a gradient_tile_of(), and splits.
i64 gradient_workspace_bytes(const SparseCase& in);
Launch add_parts_launch(const SparseCase& in);

}  // namespace tilewright
