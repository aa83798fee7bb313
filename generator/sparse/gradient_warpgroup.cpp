// A sparse layer's weight gradient in the `warpgroup` family.
#include <algorithm>

#include "generator/source.hpp"
#include "generator/sparse/gradient.hpp"

namespace tilewright {
namespace {

// The extent along m, and the warps. Each is taken in every width.
constexpr std::pair<int, int> warpgroup_strips[] = {{64, 4},  {128, 4},  {128, 8}, {192, 4},  {192, 12}, {256, 4},
                                                    {256, 8}, {256, 16}, {384, 8}, {384, 12}, {512, 8},  {512, 16}};
constexpr int warpgroup_gradient_widths[] = {16, 32, 48, 64, 96, 128, 192, 256};

GradientCore core_of(const GradientWarpgroupConfig& kernel, const SparseCase& in) {
  const GradientTile& tile = kernel.tile;
  const int slices = in.conv.type != Type::f32 ? 1 : in.conv.math == Math::tf32 ? 2 : 3;
  const int products = slices * (slices + 1) / 2;
  const int slabs = tile.m / slab_rows * 4 / tile.warps_m;
  // A narrow wgmma waits for shared memory.
  const double cycles =
      in.device.costs.gradient_wgmma_factor * products * tile.rows / 16 * std::max(tile.n / 2.0, 16 + tile.n / 4.0);
  return {.band = slab_rows,
          .slices = slices,
          .swizzled = true,
          .registers = slabs * tile.n / 2 * (slices == 3 ? 2 : 1),
          .band_cycles = cycles,
          .own_cycles = cycles * slabs};
}

}  // namespace

std::vector<Config> SparseGradientWarpgroup::configs(const SparseCase& in) {
  std::vector<Config> configs;
  if (in.conv.gradient != Gradient::weight || !in.device.has().wgmma) return configs;
  for (const auto& [m, warps] : warpgroup_strips) {
    for (const GradientTile& tile : variants_of({m, 0, 0, warps}, warpgroup_gradient_widths, in))
      add_splits(configs, {GradientWarpgroupConfig{tile}}, in);
  }
  return configs;
}

Rejection SparseGradientWarpgroup::reject(const GradientWarpgroupConfig& kernel, const SparseCase& in) {
  const GradientTile& tile = kernel.tile;
  if (!std::ranges::contains(warpgroup_strips, std::pair(tile.m, tile.warps_m)) || tile.warps_n != 1 ||
      !std::ranges::contains(warpgroup_gradient_widths, tile.n) || !has_listed_rows_and_blocks(tile))
    return "is not one of this version's tiles";
  if (!in.device.has().wgmma) return "needs sm_90";
  if (in.conv.math == Math::ffma) return "would use the tensor cores";
  return reject_gradient(tile, core_of(kernel, in), in);
}

double SparseGradientWarpgroup::time_us(const GradientWarpgroupConfig& kernel, const SparseCase& in) {
  return gradient_time_us(kernel.tile, core_of(kernel, in), in);
}

Launch SparseGradientWarpgroup::launch(const GradientWarpgroupConfig& kernel, const SparseCase& in) {
  const GradientSpec spec = gradient_spec(kernel.tile, core_of(kernel, in), in);
  FamilyKernel family{};
  family.entry = "sparse_gradient_warpgroup";
  family.header = "gradient/warpgroup.cuh";
  family.definitions = wgmma_definition(spec.slices > 1 ? Type::bf16 : in.conv.type, kernel.tile.n, false, false);
  family.call = "WeightGradient<Kernel, WarpgroupGradientCore<Kernel, Wgmma>>(parameters).run();";
  return gradient_launch(spec, family, {}, in);
}

}  // namespace tilewright
