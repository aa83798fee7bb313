// Sparse convolution in the `warpgroup` family: its tiles, its rules, its cost and its launch.
#include <algorithm>
#include <cmath>
#include <utility>

#include "generator/source.hpp"
#include "generator/sparse/kernels.hpp"
#include "generator/weight_tensor_map.hpp"

namespace tilewright {
namespace {

constexpr int least_stages = 3;
constexpr int most_stages = 12;
constexpr int widths[] = {16, 24, 32, 48, 64, 96, 128, 160, 192, 256};

// Each is taken in every width.
// clang-format off
constexpr GatherTile gather_tiles[] = {
    {256, 0, 4, 1},    {256, 0, 4, 2},    {256, 0, 2, 2},    {256, 0, 2, 4},   {192, 0, 3, 1},   {192, 0, 3, 2},
    {128, 0, 2, 1},    {128, 0, 2, 2},    {128, 0, 2, 4},
    {128, 0, 1, 1, 2}, {128, 0, 1, 2, 2}, {128, 0, 2, 1, 2}, {64, 0, 1, 1, 2}, {64, 0, 1, 2, 2}, {64, 0, 1, 1, 3},
};
// clang-format on

GatherSpec spec_with(int stages, const GatherConfig& kernel, const SparseCase& in) {
  return {kernel, {.geometry = in.geometry, .cluster_parts = in.split_k, .stages = stages, .epilogue = in.epilogue}};
}

/// With as many stages as fit and producers can share evenly. The result may still need too much shared memory.
GatherSpec gather_spec(const GatherConfig& kernel, const SparseCase& in) {
  const GatherTile& tile = kernel.tile;
  const int other_bytes = spec_with(0, kernel, in).shared_bytes;
  const int fitting = (shared_bytes_for(in.device, tile.blocks_per_sm) - other_bytes) /
                      (spec_with(1, kernel, in).shared_bytes - other_bytes);
  return spec_with(
      std::clamp(fitting / tile.producers * tile.producers, round_up(least_stages, tile.producers), most_stages),
      kernel, in);
}

int row_blocks(const GatherSpec& spec, const Device& device) {
  return std::max(device.sm_count * spec.blocks_per_sm / (spec.col_tiles * spec.cluster_parts), 1);
}

/// `sharing` blocks run on the SM.
double stage_cycles(const GatherSpec& spec, const SparseCase& in, double sharing) {
  const CostConstants& costs = in.device.costs;
  const MapEstimate& map = in.map;
  const SparseGeometry& g = spec.geometry;
  const double live = std::max(map.live_offsets(spec.tile_m), 1.0);
  const double worked = spec.skips ? std::max(map.live_offsets(spec.consumer_rows), 1.0) / live : 1;
  const double slab_cycles = (g.sliced ? slice_passes : 1) * spec.steps * wgmma_step_cycles(spec.tile_n) * worked;
  const double alone_cycles =
      g.sliced ? sliced_slab_cycles(spec.tile_n, spec.sliced_steps, in.device) * spec.steps / spec.sliced_steps * worked
               : slab_cycles;
  const double weight_rows = g.weight_planes * spec.tile_n * (spec.whole_stages ? 1 : spec.few_weights ? 0.5 : 2);
  const double requests = spec.tile_m * map.live_offsets(0) / live *
                              (spec.whole_stages ? 1 : 0.5 + double(wgmma_stage_bytes) / g.offset_bytes) +
                          weight_rows * costs.gather_weight_share;
  const double copies =
      (spec.tile_m * (spec.async ? double(vector_bytes) / g.align_bytes : costs.gather_staged_factor) +
       (spec.whole_stages ? 0 : g.weight_planes * spec.tile_n)) *
      spec.stage_vectors / warpgroup_threads;
  return blend(
      {sharing * slab_cycles * spec.tile_m / slab_rows * costs.gather_math_factor,
       sharing * requests * costs.gather_request_cycles,
       (costs.gather_stage_cycles + copies * costs.gather_copy_cycles) / spec.producers,
       costs.gather_multiply_cycles + alone_cycles * spec.slabs, costs.gather_latency_cycles / (spec.stages - 1)},
      in.device);
}

}  // namespace

std::vector<Config> SparseWarpgroup::configs(const SparseCase& in) {
  std::vector<Config> configs;
  int last_count = 0;
  for (const int width : widths) {
    // A wider tile is no use unless it covers the columns in fewer, and a narrow one only if it covers them all.
    const int count = ceil_div(in.geometry.k, width);
    if ((count > 1 && width < 32) || std::exchange(last_count, count) == count) continue;
    for (GatherTile tile : gather_tiles) {
      tile.n = width;
      // A split is for a cloud that would leave SMs idle.
      const double jobs = std::ceil(in.map.rows / tile.m) * count;
      for (const int split : {1, 2, 4}) {
        if (split > 1 && jobs * split > in.device.sm_count * tile.blocks_per_sm) break;
        configs.push_back({GatherConfig{tile}, split});
      }
    }
  }
  return configs;
}

Rejection SparseWarpgroup::reject(const GatherConfig& kernel, const SparseCase& in) {
  GatherTile rows = kernel.tile;
  rows.n = 0;
  if (std::ranges::count(gather_tiles, rows) == 0 || std::ranges::count(widths, kernel.tile.n) == 0)
    return "is not one of this version's tiles";
  if (!in.device.has().wgmma) return "needs sm_90";
  if (!in.geometry.k_major_weights && !in.geometry.sliced) return "would be less exact than FFMA";
  if (in.split_k < 1 || in.split_k > std::min(max_cluster_blocks, in.geometry.volume))
    return "needs 1 to 8 parts, with an offset for each";
  if (in.split_k > 1 && kernel.tile.n % 16 != 0) return "needs a multiple of 16 columns to split";
  if (Rejection reason = reject_cluster_blocks(in.split_k, in.device)) return reason;
  const GatherSpec spec = gather_spec(kernel, in);
  if (!spec.fits_registers) return "needs more registers than it has";
  if (Rejection reason = reject_long_code(in.epilogue, spec.slabs * spec.tile_n / 2)) return reason;
  return reject_shared_bytes(spec.shared_bytes, shared_bytes_for(in.device, spec.blocks_per_sm));
}

double SparseWarpgroup::time_us(const GatherConfig& kernel, const SparseCase& in) {
  const CostConstants& costs = in.device.costs;
  const GatherSpec spec = gather_spec(kernel, in);
  const double rounds = std::ceil(in.map.rows / spec.tile_m) / row_blocks(spec, in.device);
  const double sharing = std::clamp(rounds * spec.blocks_per_sm, 1.0, double(spec.blocks_per_sm));
  const double element_cycles =
      costs.gather_store_cycles + in.epilogue.expression.instructions / scalar_products_per_cycle(in.device);
  const double store = costs.gather_tile_cycles + sharing * spec.tile_m * spec.tile_n * element_cycles;
  const auto tile_cycles = [&](double offsets, double blocks) {
    const double stages = offsets / spec.cluster_parts * in.geometry.offset_bytes / wgmma_stage_bytes;
    return (stages + 0.4) * stage_cycles(spec, in, blocks) + store;
  };
  // The tile scheduler leaves some blocks more than their share, and the heaviest tile may have every offset.
  const double live = std::max(in.map.live_offsets(spec.tile_m), 1.0);
  const double cycles =
      blend({(rounds + costs.gather_extra_tiles) * tile_cycles(live, sharing),
             costs.gather_heaviest_share * tile_cycles(std::min<double>(in.map.volume, 4 * live), std::sqrt(sharing))},
            in.device);
  const double split_us =
      spec.cluster_parts == 1
          ? 0
          : costs.cluster_us + costs.cluster_split_us +
                cycles_us(spec.consumers * spec.receive_bytes / costs.cluster_bytes_per_cycle, in.device);
  return costs.gather_start_us + split_us +
         blend({cycles_us(cycles, in.device), dram_us(in.read_bytes + in.written_bytes, in.device)}, in.device);
}

Launch SparseWarpgroup::launch(const GatherConfig& kernel, const SparseCase& in) {
  const GatherSpec spec = gather_spec(kernel, in);
  // The parts of a split are never persistent.
  const int blocks = spec.cluster_parts > 1 ? 1 : row_blocks(spec, in.device);
  const int jobs = spec.cluster_parts > 1 ? 1 : spec.max_jobs;
  const SparseGeometry& g = in.geometry;
  const PackedMatrix weights{find_address(operands_of(in.conv), Operand::weights, g.planes_offset).value(),
                             i64{g.weight_planes} * g.packed_cols, g.depth_bytes};
  return launch_of(in,
                   {.entry = "sparse_warpgroup",
                    .header = "sparse/warpgroup.cuh",
                    .spec = constant<GatherConfig, GatherBasis>("spec", spec),
                    .definitions = wgmma_definition(g.sliced ? Type::bf16 : g.type, spec.tile_n,
                                                    spec.loads_fragments ? std::nullopt : std::optional(true), true),
                    .call = "WarpgroupSparse<Kernel, Wgmma>(parameters, tensor_maps).run();",
                    .blocks = blocks * spec.col_tiles * spec.cluster_parts,
                    .scale = {Per::row, u32(blocks * jobs * spec.tile_m)},
                    .threads = spec.threads,
                    .blocks_per_sm = spec.blocks_per_sm,
                    .shared_bytes = spec.shared_bytes,
                    .cluster_blocks = spec.cluster_parts,
                    .row_blocks = u32(blocks),
                    .tensor_maps_type = "TensorMaps<1>",
                    .tensor_maps = {weight_tensor_map(weights, spec.column_run, spec.tile_n, wgmma_stage_bytes)}});
}

}  // namespace tilewright
