// Convolution in the `warpgroup` family: its tiles, its rules, its cost and its launch.
#include <algorithm>
#include <cmath>

#include "generator/conv/kernels.hpp"
#include "generator/source.hpp"
#include "generator/weight_tensor_map.hpp"

namespace tilewright {
namespace {

constexpr int max_taps = 64;  // Every tap is written out in the code.
constexpr int max_tap_groups = 25;
constexpr int max_chunk_instructions = 100;
constexpr int max_chunk_bytes = 256;
constexpr int max_resident_stages = 80;
constexpr int max_streamed_stages = 8;

// clang-format off
constexpr WarpgroupTile tiles[] = {
    // Teams of one warpgroup, which share resident weights.
    {64, 32, 1, 3}, {64, 64, 1, 3}, {64, 96, 1, 3}, {64, 128, 1, 3}, {64, 160, 1, 3}, {128, 32, 1, 3}, {128, 64, 1, 3},
    {64, 64, 1, 2}, {64, 128, 1, 2}, {64, 160, 1, 2}, {64, 192, 1, 2}, {64, 256, 1, 2}, {128, 64, 1, 2}, {128, 128, 1, 2},
    // One team, through which weights may stream.
    {128, 32, 2}, {128, 64, 2}, {128, 96, 2}, {128, 128, 2}, {128, 192, 2}, {128, 256, 2}, {192, 64, 3}, {192, 96, 3}, {192, 128, 3},
    {256, 64, 2}, {256, 128, 2}, {64, 32, 1}, {64, 64, 1}, {64, 128, 1},
    // Half an SM, so that the next kernel can start up beside this one.
    {64, 16, 1, 1, 2}, {64, 32, 1, 1, 2}, {64, 64, 1, 1, 2}, {64, 128, 1, 1, 2},
};
// clang-format on

PatchSpec spec_with(int patch_stages, int weight_stages, const PatchConfig& kernel, const ConvCase& in) {
  return {kernel,
          {.geometry = in.geometry,
           .cluster_parts = in.config.split_k,
           .patch_stages = patch_stages,
           .weight_stages = weight_stages,
           .epilogue = in.epilogue}};
}

/// Weights are resident if they fit. The result may still need too much shared memory.
PatchSpec patch_spec(const PatchConfig& kernel, const ConvCase& in) {
  // More patches in flight than it takes to hide the latency would only delay the first.
  const int enough_patch_bytes = in.geometry.taps == 1 ? 96 << 10 : 48 << 10;
  const PatchSpec bare = spec_with(0, 0, kernel, in);
  const int room_bytes = shared_bytes_for(in.device, bare.blocks_per_sm) - bare.shared_bytes;
  const int patches_bytes = bare.teams * (bare.patch.bytes + 16);
  const int stage_bytes = bare.weight_stage_bytes + 16;
  const int steps = bare.chunks * bare.tap_groups;
  const int most_patches =
      std::clamp(ceil_div(enough_patch_bytes, patches_bytes), 2, bare.cluster_parts > 1 ? std::max(bare.chunks, 2) : 8);
  const int least_patches = bare.cluster_parts > 1 ? std::min(bare.chunks, 2) : 2;
  const bool resident =
      steps <= max_resident_stages && i64{steps} * stage_bytes + least_patches * patches_bytes <= room_bytes;
  const int least_weights = resident ? steps : std::min(3, steps);
  const int patches =
      std::clamp((room_bytes - least_weights * stage_bytes) / patches_bytes, least_patches, most_patches);
  const int weights = resident ? steps
                               : std::clamp((room_bytes - patches * patches_bytes) / stage_bytes, least_weights,
                                            std::min(max_streamed_stages, steps));
  return spec_with(patches, weights, kernel, in);
}

Rejection reject_geometry(const ConvCase& in) {
  const Geometry& g = in.geometry;
  if (!in.device.has().wgmma) return "needs sm_90";
  if (g.depthwise) return "is not for depthwise convolution";
  if (g.type == Type::f32 && in.conv.math != Math::tf32 && !g.sliced) return "would be less exact than FFMA";
  if (!windows_rise(g)) return "needs windows that move forward, which this much padding prevents";
  if (g.merges_taps) {
    if (widening_of(g.type) > 1 || g.depth_bytes > max_taps * wgmma_step_bytes) return "cannot merge these taps";
    return std::nullopt;
  }
  if (g.segment_pitch % wgmma_step_bytes != 0) return "needs more than 16 bytes of channels for each tap";
  if (g.align_bytes < async_align_bytes) return "needs pixels that are aligned to 4 bytes";
  if (in.bytes.input / g.pixel_step_bytes > UINT32_MAX) return "needs an input below 128 GiB";
  if (g.taps > max_taps) return "needs a filter of at most 64 taps";
  return std::nullopt;
}

/// What TMA's im2col mode cannot do.
Rejection reject_tma(const Geometry& g, bool gathers) {
  if (g.merges_taps || g.align_bytes < vector_bytes) return "needs pixels that are aligned to 16 bytes for TMA";
  if (g.groups > 1 && g.segment_bytes != g.segment_pitch) return "would load the next group's channels";
  if (gathers && (g.padded || std::max(g.y.stride, g.x.stride) > 8))
    return "needs no padding and a stride of at most 8 to gather by TMA";
  if (g.pixel_bytes / g.pixel_step_bytes > (gathers ? 16 : 128)) return "has too many blocks of channels for TMA";
  return std::nullopt;
}

/// No more blocks than it takes to finish in the fewest rounds. The parts of a split sum are never persistent.
u32 row_blocks(const PatchSpec& spec, const ConvCase& in) {
  const i64 row_tiles = std::max<i64>(ceil_div(in.rows, spec.tile_m), 1);
  if (spec.cluster_parts > 1) return u32(row_tiles);
  return u32(
      ceil_div(row_tiles, ceil_div(row_tiles, std::max(in.device.sm_count * spec.blocks_per_sm / spec.col_tiles, 1))));
}

i64 block_count(const PatchSpec& spec, const ConvCase& in) {
  return i64{row_blocks(spec, in)} * spec.col_tiles * spec.cluster_parts;
}

TensorMapRecipe weights_of(const PatchSpec& spec, const OperandList& operands) {
  const Geometry& g = spec.g;
  const i64 offset_bytes = g.has_widened || g.sliced ? g.widened_offset : g.matrix_offset;
  return weight_tensor_map({find_address(operands, Operand::weights, offset_bytes).value(),
                            i64{g.weight_planes} * g.packed_cols, i64{g.depth_bytes} * spec.widening},
                           spec.column_run, spec.tile_n, panel_bytes_of(spec.tap_row_bytes),
                           g.type == Type::f32 && !g.sliced);
}

/// See load_im2col(). Unless the patch gathers, an image is one long row. A load picks its block of channels as it
/// would a tap of a filter that spans them all.
TensorMapRecipe input_tensor_map(const PatchLayout& patch, i64 images, const OperandList& operands) {
  const Geometry& g = patch.g;
  const i64 step_bytes = g.pixel_step_bytes;
  const int blocks = g.pixel_bytes / g.pixel_step_bytes;
  std::vector<TensorMapDimension> dimensions{{step_bytes, 1, patch.panel_bytes}};
  if (patch.gathers) {
    // The tensor ends at the last pixel that is used, where the run must wrap. An axis with one output has a stride
    // of 1.
    const auto used = [](const Axis& axis) { return (axis.outputs - 1) * axis.stride + 1; };
    dimensions.push_back({used(g.x), step_bytes, 1, g.x.stride});
    dimensions.push_back({used(g.y), step_bytes * g.x.size, 1, g.y.stride});
  } else {
    dimensions.push_back({g.in_area, step_bytes, 1, patch.planes});
  }
  dimensions.push_back({blocks, step_bytes * g.in_area, blocks});
  dimensions.push_back({images, i64{g.pixel_bytes} * g.in_area});
  return {.base = find_address(operands, Operand::input).value(),
          .dimensions = dimensions,
          .swizzle_bytes = patch.panel_bytes,
          .im2col_pixels = patch.entries_per_pass};
}

}  // namespace

std::vector<Config> ConvWarpgroup::configs(const ConvCase& in) {
  std::vector<Config> configs;
  if (reject_geometry(in)) return configs;
  const int pitch = tap_pitch_of(in.geometry);
  // Short chunks are worth trying only if a patch is large, or if there are no long ones.
  const int shortest = std::min(largest_divisor(pitch / wgmma_step_bytes, 4) * wgmma_step_bytes,
                                in.geometry.taps > 1 ? 32 : 64 / widening_of(in.conv.type));
  for (const WarpgroupTile& tile : tiles) {
    const i64 jobs = ceil_div(in.rows, tile.x) * ceil_div(in.geometry.group_k, tile.y) * in.geometry.groups;
    for (int chunk_bytes = shortest; chunk_bytes <= std::min(pitch, max_chunk_bytes); chunk_bytes += wgmma_step_bytes) {
      for (const int split : {1, 2, 3, 4, 8}) {
        if (split > 1 && jobs * split > 2 * in.device.sm_count) break;
        for (const bool tma : {false, true}) configs.push_back({PatchConfig{tile, chunk_bytes, tma}, split});
      }
    }
  }
  return configs;
}

Rejection ConvWarpgroup::reject(const PatchConfig& kernel, const ConvCase& in) {
  const Geometry& g = in.geometry;
  const int parts = in.config.split_k;
  if (!std::ranges::contains(tiles, kernel.tile)) return "is not one of this version's tiles";
  if (Rejection reason = reject_geometry(in)) return reason;
  if (parts < 1 || parts > max_cluster_blocks) return "needs 1 to 8 parts";
  if (Rejection reason = reject_cluster_blocks(parts, in.device)) return reason;
  if (kernel.chunk_bytes < 1 || kernel.chunk_bytes > max_chunk_bytes || kernel.chunk_bytes % wgmma_step_bytes != 0 ||
      tap_pitch_of(g) % (kernel.chunk_bytes * parts) != 0) {
    return "cannot divide the channels into its chunks and parts";
  }
  if (parts > 1 && (kernel.tile.teams > 1 || stages_output(in.epilogue)))
    return "cannot sum in a cluster with teams or ragged rows";
  const i64 line_bytes = line_pixels_of(g, kernel.tile.x) * (g.merges_taps ? g.pixel_bytes : kernel.chunk_bytes);
  if (Rejection reason = reject_shared_bytes(line_bytes, in.device.shared_bytes_per_block)) return reason;
  const PatchSpec spec = patch_spec(kernel, in);
  if (Rejection reason = spec.tma ? reject_tma(g, spec.patch.gathers) : std::nullopt) return reason;
  if (g.groups > 1 && g.group_k % (4 * spec.column_run) != 0) return "needs groups that are whole runs of columns";
  if (spec.teams > 1 && !spec.resident) return "needs resident weights for its teams";
  if (spec.tap_groups > max_tap_groups || spec.taps * spec.tap_steps * spec.slabs > max_chunk_instructions)
    return "would take too long to compile";
  if (g.sliced && spec.tap_steps > max_sliced_steps) return "would promote its sums too seldom";
  if (!spec.fits_registers) return "needs more registers than a consumer has";
  if (Rejection reason = reject_long_code(in.epilogue, spec.slabs * spec.tile_n / 2)) return reason;
  if (block_count(spec, in) > INT32_MAX) return "needs 2^31 blocks or more";
  return reject_shared_bytes(spec.shared_bytes, shared_bytes_for(in.device, spec.blocks_per_sm));
}

double ConvWarpgroup::time_us(const PatchConfig& kernel, const ConvCase& in) {
  const CostConstants& costs = in.device.costs;
  const PatchSpec spec = patch_spec(kernel, in);
  const Device& device = in.device;
  const auto blocks = double(block_count(spec, in));
  const double blocks_per_sm = std::ceil(blocks / usable_sms(spec.cluster_parts, device));
  const double tiles_per_block = std::ceil(double(ceil_div(in.rows, spec.tile_m)) / row_blocks(spec, in));

  // Per tile, in cycles. The epilogue barely overlaps with another team's wgmma.
  const double slab_steps = spec.tile_m / double(slab_rows) * spec.chunks * spec.taps * spec.tap_steps;
  // Each group of merged taps works out its padding anew.
  const double raw_cycles = spec.g.merges_taps ? costs.patch_raw_cycles * (1 + 1.0 / spec.group_taps) : 0;
  const int passes = spec.g.sliced ? slice_passes : 1;
  const double math =
      slab_steps * (passes * wgmma_step_cycles(spec.tile_n, spec.widening) + costs.patch_step_cycles + raw_cycles);
  const double instructions = (spec.epilogue.rule == Rule::requantize ? 5 : 2) + (spec.epilogue.residual ? 3 : 0) +
                              (spec.staged ? 4 : 0) + spec.epilogue.expression.instructions;
  const double store = instructions * spec.tile_m * spec.tile_n / warpgroup_threads *
                       (spec.keeps_columns ? 1 : costs.patch_column_factor) /
                       std::min(spec.cluster_parts, spec.store.pieces);
  const double patch_bytes = double(spec.chunks) * spec.patch.bytes;
  const double weight_bytes = double(spec.chunks) * spec.tap_groups * spec.weight_stage_bytes;
  const double copies = spec.tma ? 0
                                 : patch_bytes / (spec.g.merges_taps ? vector_bytes : spec.g.align_bytes) /
                                       spec.patch.threads * costs.patch_copy_cycles;
  const double group_cycles =
      spec.g.sliced ? spec.slabs * sliced_slab_cycles(spec.tile_n, spec.group_taps * spec.tap_steps, device)
                    : costs.patch_group_cycles;
  const double alone = blend({math, spec.chunks * spec.tap_groups * group_cycles, copies}, device) +
                       store / spec.warpgroups * costs.patch_store_cycles;

  const double waits = std::max(double(spec.chunks) / spec.patch_stages,
                                spec.resident ? 0 : spec.chunks * spec.tap_groups / (spec.weight_stages - 1.0));
  const double team_us =
      std::ceil(blocks_per_sm / spec.blocks_per_sm) * std::ceil(tiles_per_block / spec.teams) *
      blend({cycles_us(alone, device) + costs.patch_tile_us, waits * costs.patch_latency_us}, device);
  const double weight_loads = spec.resident ? costs.patch_weight_share : tiles_per_block;
  const double block_bytes = tiles_per_block * patch_bytes + weight_loads * weight_bytes;
  // A narrow row of a box or of a copy takes as long as a wide one, unless the next follows it in memory.
  const double weight_rows = (spec.resident ? 1 : tiles_per_block) * weight_bytes / panel_bytes_of(spec.tap_row_bytes);
  const double patch_rows = tiles_per_block * patch_bytes / spec.patch.panel_bytes;
  const bool copies_rows = !spec.tma && !spec.g.merges_taps && spec.g.layout == Layout::nhwc;
  const double row_cycles = (weight_rows + (spec.tma ? patch_rows : 0)) * costs.patch_box_row_cycles +
                            (copies_rows ? patch_rows * costs.patch_row_cycles : 0);
  const double read_share = spec.patch.gathers ? 1.0 / spec.g.x.stride / spec.g.y.stride : 1;
  // DRAM is read 64 bytes at a time, so tiles that meet inside such a piece of a residual both fetch it.
  const int tile_row_bytes = spec.tile_n * spec.store.out_bytes;
  const double reread =
      spec.col_tiles > 1 && tile_row_bytes % 64 != 0 ? 1 + costs.patch_split_sector_bytes / tile_row_bytes : 1;
  const double dram_bytes =
      double(in.bytes.input) * read_share +
      (double(in.bytes.weights) + double(in.bytes.output) * (1 + outputs_read(in.epilogue) * reread));
  const double busiest_us = blend(
      {team_us, cycles_us(blocks_per_sm * tiles_per_block * (math + store * costs.patch_store_issue_share), device),
       cycles_us(blocks_per_sm * block_bytes / costs.sm_bytes_per_cycle, device),
       cycles_us(blocks_per_sm * row_cycles, device),
       cycles_us(blocks * block_bytes / costs.patch_l2_bytes_per_cycle / device.sm_count, device),
       dram_us(dram_bytes, device)},
      device);
  const bool overlaps = 2 * blocks <= device.sm_count * spec.blocks_per_sm;
  const double split_us =
      spec.cluster_parts == 1
          ? 0
          : costs.patch_split_us +
                cycles_us(spec.consumers * spec.buffer_bytes / costs.cluster_bytes_per_cycle, device);
  // Nothing overlaps with the first patches, or with fetching the loop's code.
  const double fill_cycles =
      double(spec.teams) * spec.patch.bytes / spec.patch.panel_bytes * costs.patch_fill_row_cycles +
      spec.chunks_per_turn * spec.taps * spec.tap_steps * spec.slabs * costs.patch_code_cycles;
  return costs.patch_start_us + cycles_us(fill_cycles, device) + (spec.tma ? costs.patch_tma_us : 0) +
         (overlaps ? 0 : costs.patch_overlap_us) + busiest_us * crowding_factor(blocks / blocks_per_sm, device) +
         split_us;
}

Launch ConvWarpgroup::launch(const PatchConfig& kernel, const ConvCase& in) {
  const PatchSpec spec = patch_spec(kernel, in);
  const OperandList operands = operands_of(in.conv);
  std::vector<TensorMapRecipe> tensor_maps{weights_of(spec, operands)};
  if (spec.tma) tensor_maps.push_back(input_tensor_map(spec.patch, in.conv.n, operands));
  return launch_of(
      in, {.entry = "conv_warpgroup",
           .header = "conv/warpgroup.cuh",
           .spec = constant<PatchConfig, PatchBasis>("spec", spec),
           .definitions = wgmma_definition(spec.g.sliced ? Type::bf16 : in.conv.type, spec.tile_n, std::nullopt, true) +
                          "using Multiplier = WarpgroupConv<Kernel, Wgmma>;\n",
           .call = "Multiplier(parameters, shape, tensor_maps).run();",
           .blocks = block_count(spec, in),
           .threads = spec.threads,
           .blocks_per_sm = spec.blocks_per_sm,
           .shared_bytes = spec.shared_bytes,
           .cluster_blocks = spec.cluster_parts,
           .row_blocks = row_blocks(spec, in),
           .tensor_maps_type = "Multiplier::Maps",
           .tensor_maps = std::move(tensor_maps)});
}

}  // namespace tilewright
