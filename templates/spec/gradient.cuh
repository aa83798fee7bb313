// A sparse layer's weight gradient as its kernels see it: a GEMM that sums over the map's rows.
//
// Along m lie the channels of all offsets, one after another, which is the forward layer's depth. A `strip` is the part
// of that which one tile covers. Along n lie the output channels. A stage is one of the map's tiles of rows.
#pragma once

#include "templates/spec/sparse.cuh"
#include "templates/spec/warp.cuh"

namespace tilewright {

struct GradientTile {
  int m = 0, n = 0;
  int rows = 0;  // Of the map, in a stage.
  int warps_m = 0, warps_n = 1, blocks_per_sm = 1;
  constexpr bool operator==(const GradientTile&) const = default;
};

struct GradientWarpConfig {
  Instruction instruction = Instruction::ffma;
  GradientTile tile;
  constexpr bool operator==(const GradientWarpConfig&) const = default;
};

struct GradientWarpgroupConfig {
  GradientTile tile;
  constexpr bool operator==(const GradientWarpgroupConfig&) const = default;
};

constexpr int max_strip_offsets = 32;  // They are the bits of one word.
constexpr int max_shared_strips = 1024;
constexpr int listed_tiles = 256;  // That a block has room for at a time.
constexpr int gathered_rows = 4;   // Of one thread in a pass. Their numbers are one vector.

/// The rows of x or of dy in a stage. They lie in shared memory as they do in global memory, or as planes of slices.
struct GatheredBasis {
  int global_row_bytes, pointer_align_bytes;
  int rows, extent, element_bytes, slices, threads;
  bool swizzled, prefer_async;
};

struct GatheredSpec : GatheredBasis {
  constexpr explicit GatheredSpec(GatheredBasis basis) : GatheredBasis(basis) {}

  int align_bytes = power_of_two_in(global_row_bytes, pointer_align_bytes);
  bool async = prefer_async && slices == 1 && align_bytes >= async_align_bytes;
  int narrowing = slices == 1 ? 1 : 2;  // From global to shared memory.
  int row_bytes = extent * element_bytes / narrowing;
  int plane_bytes = rows * row_bytes;
  int bytes = slices * plane_bytes;
  // Neighbouring threads fill a row of one panel, so that a warp's columns are few, and it can skip them together.
  int row_vectors = extent * element_bytes / vector_bytes;
  int panel_vectors = power_of_two_in(row_vectors, 8 * narrowing);
  int panel_threads = panel_vectors * rows / gathered_rows;
  int units = row_vectors * rows / gathered_rows;
  int passes = ceil_div(units, threads);
  int registers = passes * (async ? 12 : 8 + gathered_rows * (align_bytes == vector_bytes ? 4 : 8));
};

struct GradientBasis {
  SparseGeometry geometry;
  GradientTile tile;
  Type out;
  bool splits;  // Blocks share the strips out, and a second launch adds their parts. Otherwise each has a whole strip.
  int band;     // So much of m is multiplied or skipped together.
  int slices;   // The bf16 values that stand for an f32 input, or 1.
  bool swizzled, async;
  int stages;
};

struct GradientSpec : GradientBasis {
  constexpr explicit GradientSpec(GradientBasis basis) : GradientBasis(basis) {}

  int warps = tile.warps_m * tile.warps_n;
  int threads = warps * warp_threads;
  int element_bytes = bytes_of(geometry.type);
  int strip_bytes = tile.m * element_bytes;
  int band_bytes = band * element_bytes;
  int strips = ceil_div(geometry.depth_bytes, strip_bytes);
  int col_tiles = ceil_div(geometry.k, tile.n);
  // The most that a strip touches.
  int strip_offsets =
      min_of(geometry.volume, strip_bytes % geometry.offset_bytes == 0 || geometry.offset_bytes % strip_bytes == 0
                                  ? ceil_div(strip_bytes, geometry.offset_bytes)
                                  : ceil_div(strip_bytes - vector_bytes, geometry.offset_bytes) + 1);
  GatheredSpec x{{geometry.row_bytes, geometry.pointer_align_bytes, tile.rows, tile.m, element_bytes, slices, threads,
                  swizzled, async}};
  GatheredSpec dy{{geometry.k * element_bytes, geometry.pointer_align_bytes, tile.rows, tile.n, element_bytes, slices,
                   threads, swizzled, async}};

  bool any_async = x.async || dy.async;

  // What blocks weigh their work by, in vectors of a row: a stage, each of its live offsets, and starting on a strip.
  int stage_weight = dy.row_vectors + 8;
  int offset_weight = min_of(geometry.offset_bytes, strip_bytes) / vector_bytes;
  int strip_weight = ((128 << 10) / tile.blocks_per_sm + tile.m * tile.n * 4) / (tile.rows * vector_bytes);

  // Shared memory: the pipeline; its row numbers, for each offset and then for dy; the list of tiles; two sums of each
  // warp; where each strip's work ends.
  int stage_bytes = x.bytes + dy.bytes;
  int numbers_offset = stages * stage_bytes;
  int numbers_pitch = 4 * tile.rows + vector_bytes;  // The gap keeps offsets on different banks.
  int numbers_bytes = (strip_offsets + 1) * numbers_pitch;
  int list_offset = numbers_offset + (stages + 1) * numbers_bytes;
  int sums_offset = list_offset + 8 * listed_tiles;
  int ends_offset = sums_offset + 8 * warps;
  int shared_bytes = ends_offset + (splits ? 4 * strips : 0);
};

/// What the two launches of a split gradient agree on. The workspace has each strip's first and last share, and then
/// the parts, each of [k][m] floats. Shares take the strips in order, so share + strip numbers the parts.
struct GradientParts {
  int strips, k, m;

  constexpr u64 offset(u32 part) const { return round_up(u64{8} * strips, 256) + u64{part} * k * m * 4; }
  constexpr u64 bytes(u32 shares) const { return offset(shares + strips - 1); }
};

constexpr int add_parts_threads = 256;

struct GradientParameters {
  u64 x, dy, map, dw, workspace;
  Extents extents;
  Scalars scalars;
  u32 lanes;  // Of the second launch: the threads that share one sum. A power of two.
};

}  // namespace tilewright
