// Sizes of a `warpgroup` GEMM, which computes D[x,y] = sum over k of X[x,k] Y[y,k].
//
// (X, Y, D) is (A, B, C), or (B, A, C transposed) under `swap`. wgmma reads Y from shared memory as it
// lies, in any width up to 256. X comes in slabs of 64 and may pass through registers, to be shifted or transposed
// there.
#pragma once

#include "templates/spec/epilogue.cuh"
#include "templates/spec/slices.cuh"

namespace tilewright {

constexpr int warpgroup_threads = 128;
constexpr int slab_rows = 64;
constexpr int wgmma_stage_bytes = 128;  // The depth of a stage,
constexpr int wgmma_step_bytes = 32;    // and of one instruction.
constexpr int max_cluster_blocks = 8;

/// The operand whose tile two blocks of a cluster load together.
enum class Multicast { none, x, y };

/// A batch whose stride TMA cannot take must be dense, and is mapped as one tall matrix.
constexpr bool is_stacked(Strides strides) { return strides.batch_bytes % vector_bytes != 0; }

/// One operand's share of a stage, as TMA boxes.
///
/// TMA needs 16-byte strides. Rows with another pitch fall into `classes` (row modulo classes), each of
/// which has such a stride and a tensor map of its own. A class's box is one vector wider than the stage,
/// because its rows start part of the way into a vector.
struct BoxBasis {
  OperandSpec operand;
  int extent, element_bytes, classes;
  bool is_sliced_in_registers = false;
};

struct BoxTile : BoxBasis {
  constexpr explicit BoxTile(BoxBasis basis) : BoxBasis(basis) {}

  bool ragged = operand.align_bytes < vector_bytes;
  int rows = operand.k_major ? extent : wgmma_stage_bytes / element_bytes;
  int row_bytes = operand.k_major ? wgmma_stage_bytes : round_up(extent * element_bytes, 64);
  int box_row_bytes = ragged ? row_bytes + vector_bytes : panel_bytes_of(row_bytes);
  int box_rows = rows / classes;
  int boxes = ragged ? classes : row_bytes / box_row_bytes;
  int box_bytes = round_up(box_rows * box_row_bytes, 128);
  int loaded_bytes = boxes * box_rows * box_row_bytes;
  int bytes = round_up(boxes * box_bytes, 1024);
  // wgmma transposes only 16-bit types.
  bool needs_registers = ragged || is_sliced_in_registers || (!operand.k_major && element_bytes != 2);
  /// The distance between the rows of one fragment, chosen so that its loads meet no bank conflict.
  int run = ragged ? min_of(classes, 8) : needs_registers && !operand.k_major ? 2 : 1;
};

/// All warpgroups start with equal registers; the producers then hand most of theirs to the consumers.
struct RegisterBudget {
  constexpr RegisterBudget(int consumers, int blocks_per_sm)
      : RegisterBudget(consumers, blocks_per_sm, consumers > 2 ? 32 : 40) {}
  constexpr RegisterBudget(int consumers, int blocks_per_sm, int kept_by_producer, int producers = 1)
      : entry(min_of(65536 / blocks_per_sm / (consumers + producers) / warpgroup_threads / 8 * 8, 232)),
        producer(kept_by_producer),
        consumer(min_of((entry * (consumers + producers) - producer * producers) / consumers / 8 * 8, 232)) {}

  int entry, producer, consumer;
};

/// Room for the other blocks' parts of the pieces that one warpgroup owns. See warpgroup/cluster_reduction.cuh.
constexpr int cluster_receive_bytes(StoreSpec store, int blocks) {
  return ceil_div(store.pieces, blocks) * (blocks - 1) * store.piece_rows * store.piece_cols * 4;
}

struct WarpgroupTile {
  int x = 0, y = 0;
  int warpgroups = 1;  // In a team, side by side along x.
  int teams = 1;       // Teams take tiles in turns, so that one stores while another multiplies.
  int blocks_per_sm = 1;
  constexpr bool operator==(const WarpgroupTile&) const = default;
};

struct WarpgroupConfig {
  WarpgroupTile tile;
  bool swap = false;
  int passes = 1;
  Multicast multicast = Multicast::none;
  bool cluster_split = false;  // The parts of a split sum meet in a cluster, not in a second launch.
  constexpr bool operator==(const WarpgroupConfig&) const = default;
};

struct WarpgroupBasis {
  Type type;
  bool sliced;  // wgmma multiplies f32 as bf16 slices, and a stage has both planes of Y.
  OperandSpec x, y;
  int x_classes, stages;
  int cluster_parts;  // Blocks of a cluster that split the sum among them.
  EpilogueSpec epilogue;
};

struct WarpgroupSpec : WarpgroupConfig, WarpgroupBasis {
  constexpr WarpgroupSpec(WarpgroupConfig config, WarpgroupBasis basis)
      : WarpgroupConfig(config), WarpgroupBasis(basis) {}

  int tile_x = tile.x, tile_y = tile.y;
  int warpgroups = tile.warpgroups, teams = tile.teams, blocks_per_sm = tile.blocks_per_sm;
  int element_bytes = bytes_of(type);
  int depth = wgmma_stage_bytes / element_bytes;
  bool promotes = is_fp8(type) || sliced;
  int y_planes = sliced ? slice_planes : 1;
  int sharers = multicast == Multicast::none ? 1 : 2;
  int consumers = warpgroups * teams;
  int threads = (consumers + 1) * warpgroup_threads;
  int slabs = tile_x / warpgroups / slab_rows;  // Of one warpgroup.
  BoxTile x_tile{{x, tile_x, element_bytes, x_classes, sliced}};
  BoxTile y_tile{{y, tile_y, element_bytes, 1}};

  // Passes divide a warpgroup's tile into slabs first, then along y.
  int piece_x = passes == 1 ? slabs * slab_rows : slab_rows;
  int piece_y = tile_y / max_of(passes / slabs, 1);
  StoreSpec store{
      {.epilogue = epilogue,
       .threads = warpgroup_threads,
       .rows = swap ? tile_y : slabs * slab_rows,
       .cols = swap ? slabs * slab_rows : tile_y,
       .piece_rows = swap ? piece_y : piece_x,
       .piece_cols = swap ? piece_x : piece_y,
       .row_run = swap ? 1 : x_tile.run,
       .by_tma = epilogue.align_bytes == vector_bytes && (swap || piece_y * bytes_of(epilogue.out) % 32 == 0),
       .holds_tables = promotes}};
  int receive_bytes = cluster_receive_bytes(store, cluster_parts);

  // Shared memory: the pipeline, which the receive buffers later overwrite; each consumer's staging buffer; each
  // consumer's columns; the pipeline's barriers, and that of the receive buffers.
  int stage_bytes = x_tile.bytes + y_planes * y_tile.bytes;
  int staging_offset = max_of(stages * stage_bytes, consumers* receive_bytes);
  int columns_offset = staging_offset + consumers * store.piece_bytes;
  int barriers_offset = columns_offset + consumers * store.columns_bytes;
  int receive_barrier_offset = barriers_offset + 16 * stages;
  int shared_bytes = receive_barrier_offset + 8;

  RegisterBudget registers{consumers, blocks_per_sm};
  int slab_registers = tile_y / 2;
  int fragment_registers = x_tile.needs_registers ? 16 * (sliced ? slice_passes : 1) : 0;  // Of one slab.
  int store_registers = (store.align_bytes < vector_bytes ? 48 : 40) + staged_expression_registers(epilogue);
  // Promotion takes one slab at a time, in registers that the store can use afterwards.
  int promotion_registers = slab_registers + fragment_registers + store.held_registers + 28;
  int needed_registers = slabs * slab_registers + (promotes ? max_of(promotion_registers, store_registers)
                                                            : slabs * fragment_registers + store_registers);
};

}  // namespace tilewright
