// What both families' weight gradients share: their sizes, their rules, their cost and their launches.
#include "generator/sparse/gradient.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <utility>

#include "generator/source.hpp"

namespace tilewright {
namespace {

constexpr int stage_rows[] = {32, 64, 128};
constexpr int most_gradient_blocks = 4;  // On an SM.
constexpr int most_gradient_stages = 5;
constexpr int most_shares = 4096;

GradientParts parts_of(const GradientTile& tile, const SparseGeometry& g) {
  return {ceil_div(g.depth_bytes, tile.m * bytes_of(g.type)), g.k, tile.m};
}

ParameterBlock gradient_parameters(const SparseCase& in, u32 lanes) {
  ParameterBlock parameters(GradientParameters{0, 0, 0, 0, 0, {}, {}, lanes});
  const OperandList operands = operands_of(in.conv);
  parameters.put_pointer(offsetof(GradientParameters, x), find_address(operands, Operand::input));
  parameters.put_pointer(offsetof(GradientParameters, dy), find_address(operands, Operand::weights));
  parameters.put_pointer(offsetof(GradientParameters, map), find_address(operands, Operand::map));
  parameters.put_pointer(offsetof(GradientParameters, dw), find_address(operands, Operand::output));
  parameters.put_pointer(offsetof(GradientParameters, workspace), find_address(operands, Operand::workspace));
  parameters.put_extents(offsetof(GradientParameters, extents));
  parameters.put_scalars(offsetof(GradientParameters, scalars));
  return parameters;
}

/// The share of the map's tiles in which any of `bytes` bytes along m is live. Neighbouring offsets often come
/// together.
double live_share(int bytes, int rows, const SparseCase& in) {
  const double offsets = std::max(double(bytes) / in.geometry.offset_bytes, 1.0);
  const double own = std::clamp(in.map.live_offsets(rows) / in.map.volume, 0.0, 1.0);
  return 1 - std::pow(1 - own, std::pow(offsets, 0.7));
}

}  // namespace

const GradientTile* gradient_tile_of(const Config& config) {
  if (const auto* warp = std::get_if<GradientWarpConfig>(&config.kernel)) return &warp->tile;
  const auto* warpgroup = std::get_if<GradientWarpgroupConfig>(&config.kernel);
  return warpgroup == nullptr ? nullptr : &warpgroup->tile;
}

GradientSpec gradient_spec(const GradientTile& tile, const GradientCore& core, const SparseCase& in) {
  const auto with = [&](int stages) {
    return GradientSpec({.geometry = in.geometry,
                         .tile = tile,
                         .out = in.epilogue.out,
                         .splits = in.split_k > 1,
                         .band = core.band,
                         .slices = core.slices,
                         .swizzled = core.swizzled,
                         .async = in.device.has().async_copy,
                         .stages = stages});
  };
  // Rows that pass through registers are one stage ahead at most, so more stages would only take room.
  int stages = with(2).any_async ? most_gradient_stages : 2;
  while (stages > 2 && with(stages).shared_bytes > shared_bytes_for(in.device, tile.blocks_per_sm)) --stages;
  return with(stages);
}

std::vector<GradientTile> variants_of(GradientTile tile, std::span<const int> widths, const SparseCase& in) {
  std::vector<GradientTile> tiles;
  int last_count = 0;
  for (const int width : widths) {
    // A wider tile is no use unless it covers the columns in fewer, and a narrow one only if it covers them all.
    const int count = ceil_div(in.geometry.k, width);
    if ((count > 1 && width < 64 && width != widths.back()) || std::exchange(last_count, count) == count) continue;
    tile.n = width;
    for (const int rows : stage_rows) {
      tile.rows = rows;
      for (tile.blocks_per_sm = 1; tile.blocks_per_sm <= most_gradient_blocks; ++tile.blocks_per_sm)
        tiles.push_back(tile);
    }
  }
  return tiles;
}

bool has_listed_rows_and_blocks(const GradientTile& tile) {
  return std::ranges::contains(stage_rows, tile.rows) && tile.blocks_per_sm >= 1 &&
         tile.blocks_per_sm <= most_gradient_blocks;
}

void add_splits(std::vector<Config>& configs, Config config, const SparseCase& in) {
  const GradientTile tile = *gradient_tile_of(config);
  configs.push_back(config);
  // A cloud that is too small for so many shares leaves some of them empty by itself.
  config.split_k = in.device.sm_count * tile.blocks_per_sm / ceil_div(in.geometry.k, tile.n);
  if (config.split_k > 1) configs.push_back(config);
}

Rejection reject_gradient(const GradientTile& tile, const GradientCore& core, const SparseCase& in) {
  if (in.split_k < 1 || in.split_k > most_shares) return fmt::format("needs a split_k from 1 to {}", most_shares);
  const GradientSpec spec = gradient_spec(tile, core, in);
  if (spec.strip_offsets > max_strip_offsets) return fmt::format("has over {} offsets in a tile", max_strip_offsets);
  if (spec.splits && spec.strips > max_shared_strips) return "has too many tiles to share them out";
  if (spec.splits && gradient_workspace_bytes(in) > in.workspace_limit_bytes) {
    return fmt::format("needs {} bytes of workspace, has {}", gradient_workspace_bytes(in), in.workspace_limit_bytes);
  }
  if (spec.threads * tile.blocks_per_sm > in.device.threads_per_sm) return "has more threads than an SM";
  constexpr int other_registers = 44;
  const int registers = core.registers + spec.x.registers + spec.dy.registers + other_registers;
  const int available = std::min(registers_per_sm / (spec.threads * tile.blocks_per_sm) / 8 * 8, 255);
  if (registers > available) return fmt::format("needs {} registers, has {}", registers, available);
  return reject_shared_bytes(spec.shared_bytes, shared_bytes_for(in.device, tile.blocks_per_sm));
}

double gradient_time_us(const GradientTile& tile, const GradientCore& core, const SparseCase& in) {
  const CostConstants& costs = in.device.costs;
  const GradientSpec spec = gradient_spec(tile, core, in);
  const SparseGeometry& g = in.geometry;
  const double tiles = std::max(std::ceil(in.map.rows / tile.rows), 1.0);
  const double strip_share = std::max(live_share(spec.strip_bytes, tile.rows, in), 1 / tiles);
  const double stages = tiles * spec.strips * strip_share;

  // Of an average stage.
  const double bands = tiles * g.depth_bytes / spec.band_bytes * live_share(spec.band_bytes, tile.rows, in) / stages;
  const double band_share = std::min(bands * core.band / tile.m, 1.0);
  const double x_rows = in.map.pairs / stages * std::max(double(g.offset_bytes) / spec.strip_bytes, 1.0);
  const auto fetched = [&](int bytes) { return std::max<double>(bytes, costs.gradient_request_bytes); };
  const double bytes =
      x_rows * fetched(std::min(g.offset_bytes, spec.strip_bytes)) +
      (spec.strip_offsets == 1 ? x_rows : tile.rows) * fetched(std::min(tile.n, g.k) * spec.element_bytes);
  const auto copy_cycles = [&](const GatheredSpec& each) {
    if (each.async)
      return costs.gradient_copy_cycles * std::min(each.global_row_bytes, vector_bytes) / each.align_bytes;
    return each.slices == 1 ? costs.gradient_staged_cycles : costs.gradient_slice_cycles * each.slices;
  };
  const double issue_cycles =
      (spec.x.units * band_share * copy_cycles(spec.x) + spec.dy.units * copy_cycles(spec.dy)) / warpgroup_threads +
      costs.gradient_warp_cycles * spec.warps;
  const double serial_cycles =
      costs.gradient_stage_cycles + core.own_cycles * band_share +
      costs.gradient_serial_factor * (spec.x.passes * copy_cycles(spec.x) + spec.dy.passes * copy_cycles(spec.dy));
  const double stages_in_flight = spec.x.async && spec.dy.async ? spec.stages - 1 : 1;

  const double blocks = double(spec.col_tiles) * (spec.splits ? in.split_k : spec.strips);
  const double sharing = std::min<double>(std::ceil(blocks / in.device.sm_count), tile.blocks_per_sm);
  const double stage_cycles =
      blend({sharing * bands * core.band_cycles, sharing * bytes / costs.gradient_bytes_per_cycle,
             sharing * issue_cycles, serial_cycles, costs.gradient_latency_cycles / stages_in_flight},
            in.device);
  // The shares of a narrower layer's config may be too many to run at once.
  const double rounds = blocks / (sharing * in.device.sm_count);
  // Without a split, some block has an offset that every row has.
  const double block_stages =
      spec.splits ? std::ceil(rounds) * stages / in.split_k : std::max(tiles, rounds * stages / spec.strips);
  const double block_strips = spec.splits ? std::ceil(rounds) * (1 + double(spec.strips) / in.split_k) : 1;
  const double parts_bytes = spec.splits ? double(gradient_workspace_bytes(in)) : 0;
  return costs.gradient_start_us + block_strips * costs.gradient_strip_us +
         blend({cycles_us(block_stages * stage_cycles, in.device), dram_us(in.read_bytes, in.device)}, in.device) +
         dram_us(in.written_bytes + parts_bytes * costs.gradient_parts_factor, in.device) +
         (spec.splits ? costs.helper_us : 0);
}

Launch gradient_launch(const GradientSpec& spec, FamilyKernel kernel, std::vector<std::string> constants,
                       const SparseCase& in) {
  kernel.spec = constant<GradientBasis>("spec", spec);
  kernel.blocks = i64{spec.col_tiles} * (spec.splits ? in.split_k : spec.strips);
  kernel.threads = spec.threads;
  kernel.blocks_per_sm = spec.tile.blocks_per_sm;
  kernel.shared_bytes = spec.shared_bytes;
  // Blocks that start early would gather on the first SMs to fall idle, if those had room for more than their share.
  kernel.starts_early = spec.shared_bytes > shared_bytes_for(in.device, spec.tile.blocks_per_sm + 1);
  constants.insert(constants.begin(), constant<SparseBasis>("geometry", in.geometry));
  return launch_of(kernel, {.parameter_type = "GradientParameters",
                            .parameters = gradient_parameters(in, 1),
                            .constants = std::move(constants)});
}

i64 gradient_workspace_bytes(const SparseCase& in) {
  return i64(parts_of(in.gradient_tile.value(), in.geometry).bytes(in.split_k));
}

Launch add_parts_launch(const SparseCase& in) {
  const GradientParts parts = parts_of(in.gradient_tile.value(), in.geometry);
  // A lane should load its parts all at once, even in a strip that has twice the usual number.
  const u32 lanes = std::clamp(std::bit_ceil(u32(ceil_div(in.split_k, 4 * parts.strips))), 1U, u32(warp_threads));
  const i64 vectors = i64{parts.k} * in.geometry.depth_bytes / bytes_of(in.geometry.type) / 4;
  return {.kernel = write_kernel({.entry = "sparse_gradient_add_parts",
                                  .header = "gradient/add_parts.cuh",
                                  .constants = {constant<SparseBasis>("geometry", in.geometry),
                                                constant("parts", parts), constant("out", in.epilogue.out)},
                                  .launch_bounds = std::to_string(add_parts_threads),
                                  .parameter_type = "GradientParameters",
                                  .body = "add_gradient_parts<Kernel>(parameters);"}),
          .blocks = checked_count(ceil_div(vectors * lanes, add_parts_threads)),
          .threads = add_parts_threads,
          .shared_bytes = add_parts_threads * vector_bytes,
          .parameters = gradient_parameters(in, lanes)};
}

}  // namespace tilewright
