// A sparse convolution as its kernels see it: a GEMM whose rows are a tile of a map's order, and whose depth is the
// channels of that tile's live offsets, one after another.
#pragma once

#include "templates/spec/map.cuh"
#include "templates/spec/slices.cuh"
#include "templates/spec/warpgroup.cuh"

namespace tilewright {

struct SparseBasis {
  Type type;
  int volume, c, k;
  bool k_major_weights;  // As tensor cores want them. Scalar cores are faster with columns contiguous.
  bool sliced;           // wgmma multiplies f32 as bf16 slices.
  int pointer_align_bytes;
};

struct SparseGeometry : SparseBasis {
  constexpr explicit SparseGeometry(SparseBasis basis) : SparseBasis(basis) {}

  int row_bytes = c * bytes_of(type);
  int align_bytes = power_of_two_in(row_bytes, pointer_align_bytes);
  int offset_bytes = round_up(row_bytes, vector_bytes);  // Of depth.
  int depth_bytes = volume * offset_bytes;

  // Packed weights are a matrix [column][depth] or [depth][column], padded with zeros. The planes of sliced f32 follow,
  // each [column][depth].
  int packed_cols = round_up(k, 32);
  int packed_rows = k_major_weights ? packed_cols : depth_bytes / bytes_of(type);
  int packed_row_bytes = k_major_weights ? depth_bytes : round_up(k * bytes_of(type), vector_bytes);
  i64 matrix_bytes = i64{packed_rows} * packed_row_bytes;
  i64 planes_offset = sliced ? round_up(matrix_bytes, 128) : 0;  // Of what wgmma reads.
  i64 plane_bytes = i64{packed_cols} * depth_bytes;
  int weight_planes = sliced ? slice_planes : 1;
  i64 packed_weights_bytes = sliced ? planes_offset + slice_planes * plane_bytes : matrix_bytes;

  int job_bytes = 12 + round_up(volume, 4);  // See sparse/job.cuh.
};

struct SparseParameters {
  u64 input, weights, map;
  Extents extents;
  u32 row_blocks;  // Of a persistent kernel: how many blocks share a range of tiles among themselves.
  EpilogueArguments epilogue;
};

/// Of each warp, where output rows are ragged: see sparse/output.cuh.
constexpr int row_buffer_bytes = 8 * warp_threads * 4;

/// A `warp` kernel keeps its Job and the planes of its live offsets behind its own shared memory.
constexpr int planes_shared_bytes(const SparseGeometry& g, int tile_m) {
  return round_up(g.job_bytes, vector_bytes) + g.volume * tile_m * 4;
}

struct GatherTile {
  int m = 0, n = 0, consumers = 1, producers = 1, blocks_per_sm = 1;
  constexpr bool operator==(const GatherTile&) const = default;
};

struct GatherConfig {
  GatherTile tile;
  constexpr bool operator==(const GatherConfig&) const = default;
};

struct GatherBasis {
  SparseGeometry geometry;
  int cluster_parts;  // Blocks of a cluster that split one tile's offsets among them.
  int stages;
  EpilogueSpec epilogue;
};

/// Sizes of the `warpgroup` kernel.
struct GatherSpec : GatherConfig, GatherBasis {
  constexpr GatherSpec(GatherConfig config, GatherBasis basis) : GatherConfig(config), GatherBasis(basis) {}

  int tile_m = tile.m, tile_n = tile.n;
  int consumers = tile.consumers, producers = tile.producers, blocks_per_sm = tile.blocks_per_sm;
  int threads = (consumers + producers) * warpgroup_threads;
  int consumer_rows = tile_m / consumers;
  int slabs = consumer_rows / slab_rows;
  int steps = wgmma_stage_bytes / wgmma_step_bytes;
  int col_tiles = ceil_div(geometry.k, tile_n);
  int max_jobs = 32;  // Of one block.

  // A producer thread copies one vector of depth, of four neighbouring rows in each slab. `sharers`
  // neighbouring threads are always at the same offset, and so need the same row numbers.
  int stage_vectors = wgmma_stage_bytes / vector_bytes;
  int sharers = power_of_two_in(geometry.offset_bytes / vector_bytes, stage_vectors);
  bool async = geometry.align_bytes >= 8;
  // Where no stage straddles two offsets, TMA loads the weights. Otherwise few weights stay in L1.
  bool whole_stages = geometry.offset_bytes % wgmma_stage_bytes == 0;
  bool few_weights = geometry.weight_planes * geometry.plane_bytes <= 32 << 10;
  // Consumers can skip a stage only where it holds one offset or two.
  bool skips = consumers > 1 && geometry.offset_bytes >= wgmma_stage_bytes;

  int column_run = longest_run(epilogue.out, tile_n);
  // A piece is one row of each thread.
  StoreSpec store{{.epilogue = epilogue,
                   .threads = warpgroup_threads,
                   .rows = consumer_rows,
                   .cols = tile_n,
                   .piece_rows = slab_rows / 2,
                   .piece_cols = tile_n,
                   .row_run = 1,
                   .by_tma = false}};

  // Rows pass through registers if they have to be rounded to tf32, or sliced.
  bool loads_fragments = geometry.type == Type::f32;
  int producer_registers = async ? 56 : 80;
  int strip_elements = max_of(64 / bytes_of(epilogue.out), 2 * slabs * column_run);  // See sparse/output.cuh.
  int sliced_steps = (consumers + producers) * blocks_per_sm > 4 ? max_sliced_steps / 2 : max_sliced_steps;
  int fragment_registers = geometry.sliced   ? slicing_registers(tile_n, sliced_steps) + 8
                           : loads_fragments ? 4 * slabs * steps
                                             : 0;
  int consumer_registers = slabs * (tile_n / 2 + 6) + fragment_registers + 24 +
                           expression_registers(epilogue, stages_output(epilogue) ? 8 : 2 * slabs, strip_elements, 8);
  int entry_registers = RegisterBudget(consumers, blocks_per_sm, 0, producers).entry;
  RegisterBudget registers{consumers, blocks_per_sm,
                           consumer_registers + 16 <= entry_registers ? entry_registers : producer_registers,
                           producers};
  // ptxas wants a single wgmma to fit in the registers that the kernel starts with.
  bool fits_registers =
      max_of(producer_registers, tile_n / 2 + 26) <= entry_registers && consumer_registers <= registers.consumer;

  int rows_bytes = tile_m * wgmma_stage_bytes;
  int plane_bytes = tile_n * wgmma_stage_bytes;
  int stage_bytes = rows_bytes + geometry.weight_planes * plane_bytes;
  // A preview has a stage's row numbers, and for each thread its place in the weights and the job's slabs.
  int numbers_bytes = tile_m * 4 * stage_vectors / sharers;
  int preview_bytes = numbers_bytes + 8 * warpgroup_threads;
  int previews_offset = stages * stage_bytes;
  int receive_offset = previews_offset + stages * preview_bytes;
  int receive_bytes = cluster_receive_bytes(store, cluster_parts);
  int barriers_offset = receive_offset + consumers * receive_bytes;
  int receive_barrier_offset = barriers_offset + stages * 16;
  int columns_offset = receive_barrier_offset + (cluster_parts > 1 ? 16 : 0);
  int buffers_offset = columns_offset + consumers * store.columns_bytes;
  int jobs_offset = buffers_offset + (stages_output(epilogue) ? 4 * consumers * row_buffer_bytes : 0);
  int shared_bytes = jobs_offset + (max_jobs + 1) * geometry.job_bytes;
};

}  // namespace tilewright
