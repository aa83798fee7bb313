// Sizes of a `warpgroup` convolution. A block owns one tile of columns and walks down the rows. The input pixels
// that a tile of rows needs, its patch, come into shared memory once and serve every tap.
#pragma once

#include "templates/spec/conv.cuh"
#include "templates/spec/warpgroup.cuh"

namespace tilewright {

/// A strided or padded filter of one tap loads just the pixels that it uses.
constexpr bool gathers_pixels(const Geometry& g) {
  return g.taps == 1 && (g.y.stride != 1 || g.x.stride != 1 || g.padded);
}

// How much further than one stride a window moves when it wraps to the next row, and then to the next image.
constexpr i64 row_jump_of(const Geometry& g) { return i64{g.y.stride} * g.x.size - i64{g.x.outputs} * g.x.stride; }
constexpr i64 image_jump_of(const Geometry& g) { return (g.y.size - i64{g.y.outputs} * g.y.stride) * g.x.size; }

/// Whether the windows of consecutive rows start at rising pixels, as a patch needs.
constexpr bool windows_rise(const Geometry& g) {
  const i64 step = g.x.stride + row_jump_of(g);
  return gathers_pixels(g) || (step >= 0 && step + image_jump_of(g) >= 0);
}

/// The most input pixels that one row of the filter spans over `rows` consecutive rows.
constexpr i64 line_pixels_of(const Geometry& g, int rows) {
  if (gathers_pixels(g)) return rows;
  return i64{rows - 1} * g.x.stride + ceil_div(rows - 1, g.x.outputs) * max_of<i64>(row_jump_of(g), 0) +
         ceil_div(rows - 1, g.out_area) * max_of<i64>(image_jump_of(g), 0) + (g.x.filter - 1) * g.x.dilation + 1;
}

/// A patch is a list of entries, each a chunk of one pixel's channels.
///
/// The windows of consecutive rows start at rising pixels, so one row of the filter reads a run of them: a line.
/// Lines overlap in a narrow image, and the patch is then one run. In a wide one they are kept apart. At a stride of
/// 2, even and odd entries lie in separate planes, so that ldmatrix meets no bank conflict.
///
/// A line must fit in shared memory, which keeps every size here inside int.
struct PatchLayout {
  constexpr PatchLayout(Geometry geometry, int tile_m, int chunk, bool tma, int loading_threads)
      : g(geometry), rows(tile_m), chunk_bytes(chunk), by_tma(tma), threads(loading_threads) {}

  Geometry g;
  int rows, chunk_bytes;
  bool by_tma;
  int threads;

  bool gathers = gathers_pixels(g);
  int line_pixels = int(line_pixels_of(g, rows));
  int planes = !gathers && g.x.stride == 2 && g.x.size % 2 == 0 ? 2 : 1;
  int line_step = g.y.filter == 1 ? 0 : g.y.dilation * g.x.size;
  // In nchw64 it is a block's pixels that lie together. Copying along them makes a pass longer, which would round up
  // the patch of a wide filter.
  bool follows_blocks = g.layout == Layout::nchw64 && (by_tma || g.taps == 1);
  int panel_bytes = follows_blocks ? channel_block_bytes : panel_bytes_of(chunk_bytes);
  int lanes = panel_bytes / vector_bytes;  // That copy one entry.
  // A pass is one copy by each thread, or one box of TMA, which has at most 1,024 entries.
  bool lines_apart = line_step > round_up(line_pixels, (by_tma ? 8 : threads / lanes) * planes);
  int joined_entries = ceil_div(line_pixels + (lines_apart ? 0 : (g.y.filter - 1) * line_step), planes);
  int entries_per_pass =
      by_tma ? round_up(ceil_div(joined_entries, ceil_div(joined_entries, 1024)), 8) : threads / lanes;
  int apart_entries = round_up(line_pixels, entries_per_pass* planes);
  int line_entries = lines_apart ? apart_entries : line_step;
  int plane_entries =
      round_up(ceil_div((g.y.filter - 1) * line_entries + line_pixels, planes), max_of(entries_per_pass, 8));
  int entries = planes * plane_entries;

  // Where taps are merged, the patch is raw bytes instead. Lines that are kept apart start as far into a vector as
  // they do in the input, with room to read a little past either end.
  i64 raw_line_step = i64{line_step} * g.pixel_bytes;
  int raw_line_bytes = round_up(line_pixels * min_of(g.pixel_bytes, 32) + 4 * vector_bytes, vector_bytes);
  int raw_line_pitch =
      int(line_step == 0 ? raw_line_bytes : min_of<i64>(raw_line_step, raw_line_bytes + raw_line_step % vector_bytes));
  int bytes = g.merges_taps ? round_up((g.y.filter - 1) * raw_line_pitch + raw_line_bytes, threads* vector_bytes)
                            : entries * chunk_bytes;

  /// How many pixels after the first entry's the pass that starts at `entry` does.
  constexpr int further_pixels(int entry) const {
    const int in_lines = entry % plane_entries * planes + entry / plane_entries;
    return in_lines + (lines_apart ? in_lines / apart_entries * (line_step - line_entries) : 0);
  }
};

struct PatchConfig {
  WarpgroupTile tile;   // x counts pixels and y channels. Each team has its own pipeline of patches.
  int chunk_bytes = 0;  // Of each pixel's channels, in one stage.
  bool tma = false;     // Loads the patches, which threads copy otherwise.
  constexpr bool operator==(const PatchConfig&) const = default;
};

struct PatchBasis {
  GeometryBasis geometry;
  int cluster_parts;
  int patch_stages;
  int weight_stages;  // If there is one for every group of taps, the weights are loaded only once.
  EpilogueSpec epilogue;
};

/// The bytes of the summed dimension that the schedule takes as one tap.
constexpr int tap_pitch_of(const Geometry& g) { return g.merges_taps ? wgmma_step_bytes : g.segment_pitch; }

/// The largest divisor of `value` that is at most `limit`, or 1.
constexpr int largest_divisor(int value, int limit) {
  int divisor = clamp_to(limit, 1, value);
  while (value % divisor != 0) --divisor;
  return divisor;
}

struct PatchSpec : PatchConfig, PatchBasis {
  constexpr PatchSpec(PatchConfig config, PatchBasis basis) : PatchConfig(config), PatchBasis(basis) {}

  int tile_m = tile.x, tile_n = tile.y;
  int warpgroups = tile.warpgroups, teams = tile.teams, blocks_per_sm = tile.blocks_per_sm;
  Geometry g{geometry};
  int consumers = warpgroups * teams;
  int threads = (consumers + 1) * warpgroup_threads;
  int slabs = tile_m / warpgroups / slab_rows;
  int col_tiles = g.groups * ceil_div(g.group_k, tile_n);
  int taps = g.merges_taps ? ceil_div(g.depth_bytes, wgmma_step_bytes) : g.taps;
  int tap_pitch = tap_pitch_of(g);
  int chunks = tap_pitch / chunk_bytes / cluster_parts;               // Of one block.
  int copying_threads = teams > 2 ? warp_threads : 2 * warp_threads;  // Of one team's patches.
  PatchLayout patch{g, tile_m, chunk_bytes, tma, tma ? 1 : copying_threads};

  int column_run = longest_run(epilogue.out, tile_n);
  bool staged = stages_output(epilogue);
  // Unless it is staged, a piece is one run of each thread.
  StoreSpec store{{.epilogue = epilogue,
                   .threads = warpgroup_threads,
                   .rows = slabs * slab_rows,
                   .cols = tile_n,
                   .piece_rows = staged ? slab_rows : slab_rows / 2,
                   .piece_cols = staged ? tile_n : 4 * column_run,
                   .row_run = 1,
                   .by_tma = false}};

  // The taps of a group are multiplied together, while the fragments of the next group are loaded.
  RegisterBudget registers{consumers, blocks_per_sm};
  int widening = widening_of(g.type);
  int tap_row_bytes = chunk_bytes * widening;
  int tap_steps = tap_row_bytes / wgmma_step_bytes;
  int residual_registers = epilogue.residual && !staged ? slabs * tile_n * bits_of(epilogue.out) / 64 : 0;
  // An expression's operands load while the tile is multiplied, as the residual does.
  int loading_registers = staged ? 0 : operand_registers(epilogue.expression, 2 * slabs, slabs* tile_n / 2);
  int working_registers = staged ? staged_expression_registers(epilogue) : epilogue.expression.working_registers;
  int spare_registers = registers.consumer - slabs * tile_n / 2 - residual_registers - loading_registers -
                        (g.merges_taps ? 40 + 12 * slabs : 40);
  // Slices are multiplied one slab at a time, with nothing in flight meanwhile.
  int group_steps = g.sliced ? min_of((spare_registers - tile_n / 2) / (4 * slice_passes), max_sliced_steps)
                             : min_of(spare_registers / (8 * slabs), min_of(1152 / tile_n, 18));
  int group_taps = largest_divisor(taps, group_steps / tap_steps);
  int tap_groups = taps / group_taps;
  // The group in flight and the next need separate registers, so a turn of the loop over chunks must take an even
  // number of groups, or end with none in flight. ptxas's time grows steeply with the groups that are written out.
  bool drains_each_chunk = g.sliced || (tap_groups % 2 != 0 && tap_groups > 9);
  int chunks_per_turn = tap_groups % 2 == 0 || drains_each_chunk       ? 1
                        : chunks % 2 != 0 && chunks * tap_groups <= 15 ? chunks
                                                                       : 2;
  int fragment_registers =
      g.sliced ? slicing_registers(tile_n, group_taps* tap_steps) + 4 * (slabs - 1) * group_taps * tap_steps
               : min_of(chunks * tap_groups, 2) * 4 * slabs * group_taps * tap_steps;
  int column_registers = (store.column_fields + epilogue.expression.column_values) * tile_n / 4;
  bool keeps_columns = max_of(fragment_registers, working_registers) + column_registers <= spare_registers;
  bool fits_registers = max_of(fragment_registers, store.column_fields * 8 + working_registers) <= spare_registers;
  int tap_bytes = tile_n * tap_row_bytes;
  int weight_stage_bytes = g.weight_planes * group_taps * tap_bytes;
  bool resident = weight_stages == chunks * tap_groups;
  // Teams wait for their first patches, which would queue behind all the weights if those were asked for at once.
  int weights_in_flight = teams == 1 ? weight_stages : max_of((48 << 10) / weight_stage_bytes, 2);

  // Shared memory: weights, patches, each consumer's staging buffer or receive buffer, each consumer's columns, a line
  // of padding for taps outside the image, and the barriers of the weights, the patches and the receive buffers.
  int patches_offset = weight_stages * weight_stage_bytes;
  int buffers_offset = patches_offset + teams * patch_stages * patch.bytes;
  int buffer_bytes = staged ? store.piece_bytes : cluster_receive_bytes(store, cluster_parts);
  int columns_offset = buffers_offset + consumers * buffer_bytes;
  int padding_offset = round_up(columns_offset + consumers * store.columns_bytes, 128);
  int weight_barriers_offset = padding_offset + 128;
  int patch_barriers_offset = weight_barriers_offset + 16 * weight_stages;
  int receive_barrier_offset = patch_barriers_offset + 16 * teams * patch_stages;
  int shared_bytes = receive_barrier_offset + 8;
};

}  // namespace tilewright
