// GEMM in the `warpgroup` family: its tiles, its rules, its cost and its launch.
#include <algorithm>
#include <bit>

#include "generator/gemm/kernels.hpp"
#include "generator/gemm/space.hpp"
#include "generator/gemm/tensor_maps.hpp"
#include "generator/source.hpp"

namespace tilewright {
namespace {

constexpr int max_stages = 16;
constexpr int max_passes = 8;
constexpr i64 box_coordinate_limit = i64{1} << 30;  // Leaves room for whole tiles past the end, in int32.

const Matrix& matrix_x(bool swap, const GemmLayout& layout) { return swap ? layout.b : layout.a; }
const Matrix& matrix_y(bool swap, const GemmLayout& layout) { return swap ? layout.a : layout.b; }

WarpgroupSpec spec_with(int stages, const WarpgroupConfig& kernel, const GemmCase& in) {
  const Matrix& x = matrix_x(kernel.swap, in.layout);
  return {kernel,
          {.type = in.gemm.type,
           .sliced = is_sliced(in.gemm),
           .x = x.spec(),
           .y = matrix_y(kernel.swap, in.layout).spec(),
           .x_classes = classes_of(x),
           .stages = stages,
           .cluster_parts = kernel.cluster_split ? in.config.split_k : 1,
           .epilogue = in.layout.multiplication.epilogue}};
}

/// With as many stages as fit, but never fewer than two.
WarpgroupSpec warpgroup_spec(const WarpgroupConfig& kernel, const GemmCase& in) {
  const WarpgroupSpec full = spec_with(max_stages, kernel, in);
  const int excess_bytes = full.shared_bytes - shared_bytes_for(in.device, kernel.tile.blocks_per_sm);
  return spec_with(std::clamp(max_stages - ceil_div(excess_bytes, full.stage_bytes), 2, max_stages), kernel, in);
}

Rejection reject_clusters(const WarpgroupConfig& kernel, const GemmCase& in) {
  const int split_k = in.config.split_k;
  if (kernel.cluster_split && (split_k < 2 || split_k > max_cluster_blocks))
    return "needs 2 to 8 parts to sum in a cluster";
  if (kernel.cluster_split && (kernel.multicast != Multicast::none || kernel.tile.teams > 1)) {
    return "cannot sum in a cluster with multicast or teams";
  }
  if ((kernel.multicast == Multicast::x && matrix_y(kernel.swap, in.layout).extent() <= kernel.tile.y) ||
      (kernel.multicast == Multicast::y && matrix_x(kernel.swap, in.layout).extent() <= kernel.tile.x)) {
    return "has no second tile to share an operand with";
  }
  const int sharers = kernel.multicast == Multicast::none ? 1 : 2;
  return reject_cluster_blocks(kernel.cluster_split ? split_k : sharers, in.device);
}

const std::vector<WarpgroupTile>& warpgroup_tiles(const Gemm& gemm) {
  // clang-format off
  static const std::vector<WarpgroupTile> list{
      // Warpgroups that share a tile.
      {128, 256, 2}, {128, 224, 2}, {128, 192, 2}, {128, 160, 2}, {128, 128, 2}, {128, 96, 2}, {128, 64, 2},
      {128, 48, 2}, {128, 32, 2}, {192, 192, 3}, {192, 128, 3}, {256, 128, 2}, {256, 176, 2}, {256, 64, 2},
      {64, 128, 1}, {64, 96, 1}, {64, 72, 1}, {64, 64, 1}, {64, 32, 1},
      // Two teams that take turns.
      {128, 192, 1, 2}, {128, 176, 1, 2}, {128, 160, 1, 2}, {128, 128, 1, 2},
      {128, 64, 1, 2}, {64, 256, 1, 2}, {64, 208, 1, 2}, {64, 128, 1, 2},
      {64, 64, 1, 2},
      // Half an SM, so that the next kernel can start up beside this one.
      {64, 128, 1, 1, 2}, {64, 64, 1, 1, 2}, {64, 48, 1, 1, 2}, {64, 32, 1, 1, 2}, {64, 16, 1, 1, 2},
      {64, 8, 1, 1, 2}, {128, 64, 2, 1, 2}, {128, 16, 2, 1, 2},
  };
  // clang-format on
  // Promotion leaves no registers for the widest tiles, so others have to divide a problem evenly among the SMs.
  static const std::vector<WarpgroupTile> for_promotion = [] {
    std::vector<WarpgroupTile> tiles = list;
    tiles.insert(tiles.end(),
                 {{256, 112, 2}, {256, 96, 2}, {128, 176, 2}, {128, 144, 2}, {192, 96, 3}, {192, 64, 3}, {192, 40, 3}});
    return tiles;
  }();
  return is_fp8(gemm.type) || is_sliced(gemm) ? for_promotion : list;
}

/// Whether wgmma can take the operands as they lie, as X and Y.
Rejection reject_operands(bool swap, const GemmCase& in) {
  const Gemm& gemm = in.gemm;
  if (!in.device.has().wgmma) return "needs sm_90";
  if (gemm.type == Type::f32 && gemm.math != Math::tf32 && !is_sliced(gemm)) return "would be less exact than FFMA";
  if (gemm.k == 0 || is_empty(gemm)) return "cannot map an empty operand";
  if (std::max({gemm.m, gemm.n, gemm.k, gemm.batch}) > box_coordinate_limit) return "needs extents up to 2^30";
  const Matrix& y = matrix_y(swap, in.layout);
  if (y.align_bytes() < vector_bytes) return "needs 16-byte rows in the operand that stays in shared memory";
  if (!y.k_major && y.element_bytes != 2) return "cannot transpose the operand that stays in shared memory";
  for (const Matrix* matrix : {&in.layout.a, &in.layout.b, &in.layout.out}) {
    if (Rejection reason = reject_strides(*matrix)) return reason;
  }
  return reject_classes(matrix_x(swap, in.layout));
}

Rejection reject_kernel(const WarpgroupConfig& kernel, const GemmCase& in) {
  if (!std::ranges::contains(warpgroup_tiles(in.gemm), kernel.tile)) return "is not one of this version's tiles";
  if (!is_float(in.gemm.type) && kernel.tile.y > 32 && kernel.tile.y % 16 != 0)
    return "has a width that integer wgmma lacks";
  if (kernel.passes != power_of_two_in(kernel.passes, max_passes)) return "needs 1, 2, 4 or 8 passes";
  if (Rejection reason = reject_operands(kernel.swap, in)) return reason;
  if (Rejection reason = reject_clusters(kernel, in)) return reason;
  const WarpgroupSpec spec = warpgroup_spec(kernel, in);
  if (spec.piece_y % 8 != 0 || spec.tile_y % spec.piece_y != 0) return "cannot divide its tile into that many passes";
  if (spec.needed_registers > spec.registers.consumer) {
    return fmt::format("needs {} registers, has {}", spec.needed_registers, spec.registers.consumer);
  }
  if (Rejection reason = reject_long_code(spec.epilogue, spec.slabs * spec.tile_y / 2)) return reason;
  return reject_shared_bytes(spec.shared_bytes, shared_bytes_for(in.device, spec.blocks_per_sm));
}

/// More than one only where that leaves room for a deeper pipeline.
std::vector<int> useful_passes(WarpgroupConfig kernel, const GemmCase& in) {
  if (kernel.cluster_split) {
    // A piece for every block if possible, but none so narrow that it writes less than a sector.
    kernel.passes = int(std::bit_ceil(unsigned(in.config.split_k)));
    while (kernel.passes > 1 && (reject_kernel(kernel, in) || warpgroup_spec(kernel, in).store.used_row_bytes < 32))
      kernel.passes /= 2;
    return {kernel.passes};
  }
  constexpr int enough_stages = 5;
  std::vector<int> useful;
  int stages = 0;
  for (kernel.passes = 1; kernel.passes <= max_passes && stages < enough_stages; kernel.passes *= 2) {
    if (reject_kernel(kernel, in)) continue;
    if (const int more = warpgroup_spec(kernel, in).stages; more > stages) {
      if (stages == 2) useful.pop_back();
      useful.push_back(kernel.passes);
      stages = more;
    }
  }
  return useful;
}

Tiling tiling_of(const WarpgroupConfig& kernel, const Gemm& gemm) {
  return {.extent_x = kernel.swap ? gemm.n : gemm.m,
          .extent_y = kernel.swap ? gemm.m : gemm.n,
          .tile_x = kernel.tile.x * (kernel.multicast == Multicast::y ? 2 : 1),
          .tile_y = kernel.tile.y * (kernel.multicast == Multicast::x ? 2 : 1),
          .depth = wgmma_stage_bytes / bytes_of(gemm.type)};
}

BlockTile block_tile(const WarpgroupConfig& kernel) {
  const int x_sharers = kernel.multicast == Multicast::x ? 2 : 1;
  const int y_sharers = kernel.multicast == Multicast::y ? 2 : 1;
  return kernel.swap ? BlockTile{kernel.tile.y, kernel.tile.x, y_sharers, x_sharers}
                     : BlockTile{kernel.tile.x, kernel.tile.y, x_sharers, y_sharers};
}

/// What one warpgroup needs for a stage. One that promotes waits for each slab's instructions, and then adds.
double serial_cycles(const WarpgroupSpec& spec, const Device& device) {
  const double issue_cycles = device.costs.group_cycles * (spec.x_tile.needs_registers ? 2 : 1);
  if (!spec.promotes) return issue_cycles;
  if (spec.sliced) return spec.slabs * sliced_slab_cycles(spec.tile_y, max_sliced_steps, device);
  const double slab_cycles = slab_rows * spec.tile_y * spec.depth / tensor_products_per_cycle(device, spec.type);
  return spec.slabs * (issue_cycles + slab_cycles + spec.slab_registers);
}

BlockCost block_cost(const WarpgroupConfig& kernel, const GemmCase& in) {
  const CostConstants& costs = in.device.costs;
  const WarpgroupSpec spec = warpgroup_spec(kernel, in);
  const double slabs = spec.tile_x / double(slab_rows);
  const double width = std::max(double(spec.tile_y), costs.wgmma_min_width);
  const double fix_cycles = spec.x_tile.ragged ? costs.ragged_operand_cycles * vector_bytes / (8 + spec.x.align_bytes)
                            : spec.x_tile.needs_registers ? costs.register_operand_cycles
                                                          : 0;
  const int passes = spec.sliced ? slice_passes : 1;
  const StoreSpec& store = spec.store;
  const double owned_share = ceil_div(store.pieces, spec.cluster_parts) / double(store.pieces);
  const bool splits_sectors = in.layout.out.strides.row_bytes % 32 != 0;
  return {.resident = spec.blocks_per_sm,
          .warps = 4 * spec.warpgroups,
          .math_cycles = passes * spec.tile_x * width * spec.depth / tensor_products_per_cycle(in.device, spec.type) +
                         4 * slabs * fix_cycles / spec.warpgroups,
          .serial_cycles = serial_cycles(spec, in.device),
          .shared_bytes =
              passes * slabs * spec.y_tile.loaded_bytes + spec.x_tile.loaded_bytes * (spec.x_tile.ragged ? 3 : 1),
          .stages_in_flight = spec.stages - 1.0,
          .store_cycles = store_cycles(store, spec.warpgroups, in.device) * owned_share *
                          (spec.swap && store.out_bytes < 4 ? costs.narrow_store_factor : 1),
          .persistent = true,
          .hides_store = spec.teams > 1,
          .buffered_share = spec.store.by_tma ? 1.0 / spec.passes : 0,
          .write_factor = splits_sectors ? 1 + costs.split_sector_bytes / store.used_row_bytes : 1,
          .cluster_blocks = spec.cluster_parts * spec.sharers,
          .cluster_reduction_bytes = double(spec.consumers * spec.receive_bytes)};
}

/// Adds the kernel with each multicast, split and number of passes that is worth trying.
void add_variants(std::vector<Config>& configs, Config config, WarpgroupConfig kernel, const GemmCase& in) {
  const auto add_with_passes = [&](WarpgroupConfig variant) {
    config.kernel = variant;
    for (const int passes : useful_passes(variant, {in.gemm, config, in.target})) {
      variant.passes = passes;
      config.kernel = variant;
      configs.push_back(config);
    }
  };
  for (const Multicast multicast : {Multicast::none, Multicast::x, Multicast::y}) {
    kernel.multicast = multicast;
    const int concurrent = in.device.sm_count * kernel.tile.blocks_per_sm / (multicast == Multicast::none ? 1 : 2);
    for (const int split : useful_splits(in.gemm, tiling_of(kernel, in.gemm), concurrent)) {
      config.split_k = split;
      add_with_passes(kernel);
      if (split == 1 || split > max_cluster_blocks || multicast != Multicast::none) continue;
      WarpgroupConfig in_cluster = kernel;
      in_cluster.cluster_split = true;
      add_with_passes(in_cluster);
    }
  }
}

}  // namespace

std::vector<Config> GemmWarpgroup::configs(const GemmCase& in) {
  std::vector<Config> configs;
  for (const bool swap : {false, true}) {
    for (Config config : with_useful_repacks({WarpgroupConfig{}}, in.gemm, /*wants_k_major=*/true)) {
      if (is_sliced(in.gemm)) {
        // Slicing does all that another repack of that operand would.
        Repack& of_y = swap ? config.repack_a : config.repack_b;
        if (of_y != Repack::none) continue;
        of_y = Repack::slice;
      }
      if (reject_operands(swap, {in.gemm, config, in.target})) continue;
      for (const WarpgroupTile& tile : warpgroup_tiles(in.gemm)) {
        add_variants(configs, config, {.tile = tile, .swap = swap}, in);
      }
    }
  }
  return configs;
}

Rejection GemmWarpgroup::reject(const WarpgroupConfig& kernel, const GemmCase& in) {
  if (Rejection reason = reject_kernel(kernel, in)) return reason;
  return reject_tiling(in, tiling_of(kernel, in.gemm));
}

double GemmWarpgroup::time_us(const WarpgroupConfig& kernel, const GemmCase& in) {
  return time_with_helpers_us(in, tiling_of(kernel, in.gemm), block_tile(kernel), block_cost(kernel, in));
}

Launch GemmWarpgroup::launch(const WarpgroupConfig& kernel, const GemmCase& in) {
  const WarpgroupSpec spec = warpgroup_spec(kernel, in);
  const Tiling tiling = tiling_of(kernel, in.gemm);
  const u32 jobs = checked_count(i64(job_count(in, tiling)));

  // No more blocks than it takes to finish in the fewest rounds: the others would only compete for L2.
  const u32 rounds = ceil_div(jobs, u32(std::max(in.device.sm_count * spec.blocks_per_sm / spec.sharers, 1)));
  const i64 blocks = kernel.cluster_split ? jobs : i64{ceil_div(jobs, rounds)} * spec.sharers;

  const bool is_tf32 = in.gemm.math == Math::tf32;
  std::vector<TensorMapRecipe> tensor_maps = load_tensor_maps(matrix_x(spec.swap, in.layout), spec.x_tile, is_tf32);
  tensor_maps.push_back(load_tensor_maps(matrix_y(spec.swap, in.layout), spec.y_tile, is_tf32).front());
  if (spec.store.by_tma) tensor_maps.push_back(store_tensor_map(in.layout.out, spec.store));

  const auto x_k_major = spec.x_tile.needs_registers ? std::nullopt : std::optional(spec.x.k_major);
  return launch_of(
      in, tiling,
      {.entry = "gemm_warpgroup",
       .header = "gemm/warpgroup.cuh",
       .spec = constant<WarpgroupConfig, WarpgroupBasis>("spec", spec),
       .definitions = wgmma_definition(spec.sliced ? Type::bf16 : spec.type, spec.tile_y, x_k_major, spec.y.k_major) +
                      "using Multiplier = WarpgroupGemm<Kernel, Wgmma>;\n",
       .call = "Multiplier(parameters, shape, tensor_maps).run();",
       .blocks = blocks,
       .threads = spec.threads,
       .blocks_per_sm = spec.blocks_per_sm,
       .shared_bytes = spec.shared_bytes,
       .cluster_blocks = spec.cluster_parts * spec.sharers,
       .tensor_maps_type = "Multiplier::Maps",
       .tensor_maps = std::move(tensor_maps)});
}

}  // namespace tilewright
