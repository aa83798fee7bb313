// A sparse layer's weight gradient in the `warp` family.
#include <algorithm>

#include "generator/source.hpp"
#include "generator/sparse/gradient.hpp"
#include "generator/warp.hpp"

namespace tilewright {
namespace {

struct WarpStrip {
  int m, warps_m, warps_n;
};

// Each is taken in every width.
constexpr WarpStrip warp_strips[] = {{32, 1, 1},  {64, 2, 1},  {64, 2, 2},  {128, 4, 1}, {128, 2, 2},
                                     {128, 4, 2}, {128, 2, 4}, {256, 4, 1}, {256, 8, 1}, {256, 4, 2}};
constexpr int warp_gradient_widths[] = {16, 32, 64, 96, 128};
constexpr Instruction gradient_instructions[] = {Instruction::ffma, Instruction::mma_m16n8k8, Instruction::mma_m16n8k16,
                                                 Instruction::mma_tf32};

/// The family's cores see a stage as one of a GEMM in which neither operand is K-major.
WarpSpec as_gemm(const GradientWarpConfig& kernel, const SparseCase& in) {
  const GradientTile& tile = kernel.tile;
  const Type type = in.geometry.type;
  return {{kernel.instruction, {tile.m, tile.n, tile.rows * bytes_of(type), tile.warps_m, tile.warps_n}},
          {type, {false, vector_bytes}, {false, vector_bytes}, false, partial_sums_spec(type)}};
}

GradientCore core_of(const GradientWarpConfig& kernel, const SparseCase& in) {
  const WarpSpec spec = as_gemm(kernel, in);
  const BlockCost block = block_cost(spec, in.device);
  const double cycles =
      in.device.costs.gradient_warp_math_factor *
      std::max(multiply_cycles(spec, in.device), block.shared_bytes / in.device.costs.shared_bytes_per_cycle);
  return {.band = spec.warp_m,
          .slices = 1,
          .swizzled = spec.tensor_cores,
          .registers = spec.accumulator_registers + 2 * spec.fragment_registers,
          .band_cycles = cycles / spec.warps_m,
          .own_cycles = cycles * 4 / spec.warps};
}

/// Those that a faster one replaces are left out.
bool is_worth_trying(Instruction instruction, const SparseCase& in) {
  const auto works = [&](Instruction each) { return serves(each, in.conv.type, in.conv.math, in.device); };
  return works(instruction) && (instruction == Instruction::mma_m16n8k16 || !works(Instruction::mma_m16n8k16));
}

}  // namespace

std::vector<Config> SparseGradientWarp::configs(const SparseCase& in) {
  std::vector<Config> configs;
  if (in.conv.gradient != Gradient::weight) return configs;
  for (const Instruction instruction : gradient_instructions) {
    if (!is_worth_trying(instruction, in)) continue;
    for (const auto [m, warps_m, warps_n] : warp_strips) {
      for (const GradientTile& tile : variants_of({m, 0, 0, warps_m, warps_n}, warp_gradient_widths, in))
        add_splits(configs, {GradientWarpConfig{instruction, tile}}, in);
    }
  }
  return configs;
}

Rejection SparseGradientWarp::reject(const GradientWarpConfig& kernel, const SparseCase& in) {
  const GradientTile& tile = kernel.tile;
  const auto is_its_strip = [&](const WarpStrip& each) {
    return each.m == tile.m && each.warps_m == tile.warps_m && each.warps_n == tile.warps_n;
  };
  if (std::ranges::none_of(warp_strips, is_its_strip) || !std::ranges::contains(warp_gradient_widths, tile.n) ||
      !has_listed_rows_and_blocks(tile))
    return "is not one of this version's tiles";
  if (Rejection reason = reject_instruction(kernel.instruction, in.conv.type, in.conv.math, in.device)) return reason;
  if (tile.n / tile.warps_n % 16 != 0) return "needs a multiple of 16 columns for each warp";
  if (!uses_tensor_cores(kernel.instruction) && tile.rows > mask_rows) return "would take too long to compile";
  return reject_gradient(tile, core_of(kernel, in), in);
}

double SparseGradientWarp::time_us(const GradientWarpConfig& kernel, const SparseCase& in) {
  return gradient_time_us(kernel.tile, core_of(kernel, in), in);
}

Launch SparseGradientWarp::launch(const GradientWarpConfig& kernel, const SparseCase& in) {
  FamilyKernel family{};
  family.entry = "sparse_gradient_warp";
  family.header = "gradient/warp.cuh";
  family.call = "WeightGradient<Kernel, WarpGradientCore<Kernel>>(parameters).run();";
  return gradient_launch(gradient_spec(kernel.tile, core_of(kernel, in), in), family,
                         {constant<WarpConfig, WarpBasis>("warp", as_gemm(kernel, in))}, in);
}

}  // namespace tilewright
