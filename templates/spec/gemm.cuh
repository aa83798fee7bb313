// The parameters of the GEMM's kernels, as the host fills them in and the device reads them.
#pragma once

#include "templates/spec/epilogue.cuh"
#include "templates/spec/slices.cuh"
#include "templates/spec/tile_order.cuh"

namespace tilewright {

/// How much of each input, from its start, is fetched into L2 ahead of time.
struct PrefetchSizes {
  u32 a_bytes, b_bytes;
};

/// Everything that a specialized kernel has as constants, and a general one as arguments.
struct GemmShape {
  int m, n, k;
  Strides a, b;
  OutputShape c;
  TileOrder order;
  PrefetchSizes prefetch;
};

/// An input as the caller has it, whatever has been repacked.
struct StatedMatrix {
  u64 address;
  i64 batch_bytes, extent_bytes, depth_bytes;  // Between neighbours along each.

  constexpr u64 at(u32 batch, u32 index, int depth) const {
    return address + batch * batch_bytes + index * extent_bytes + depth * depth_bytes;
  }
};

struct GemmParameters {
  u64 a, b;
  GemmShape shape;
  EpilogueArguments epilogue;
  StatedMatrix stated_a, stated_b;
};

/// The parts of a split sum lie as [batch][split][row][column], with rows padded to whole vectors.
struct ReduceParameters {
  u64 partials;
  u32 splits, vectors;
  Strides partial_strides;
  Divisor by_row_vectors, by_rows;
  OutputShape c;
  EpilogueArguments epilogue;
};

constexpr int helper_threads = 256;  // In a block of the repacking, summing and reducing kernels.

/// A block repacks 16 KiB: 1,024 consecutive vectors, or a tile of 128 rows by 128 bytes when it transposes.
/// `slice` makes an f32 operand K-major, with each 128 bytes of a row replaced by those of its two planes.
enum class Repack { none, pad, transpose, slice };
constexpr int sliced_piece_bytes = 128;
constexpr int repack_vectors_per_thread = 4;
constexpr int repack_block_bytes = helper_threads * repack_vectors_per_thread * vector_bytes;
constexpr int transpose_tile = 128;

constexpr bool transposes(Repack repack, bool k_major) {
  return repack == Repack::transpose || (repack == Repack::slice && !k_major);
}
constexpr int planes_of(Repack repack) { return repack == Repack::slice ? slice_planes : 1; }

struct RepackOperand {
  u64 from, to;
  Strides from_strides, to_strides;
  int rows, cols;
  u32 units;                   // Vectors or tiles in all,
  Divisor by_across, by_down;  // along a row, and down a matrix.
};

struct RepackParameters {
  RepackOperand a, b;
  u32 a_blocks;
};

/// A block sums a column of a K-major matrix in each warp, or a vector's worth of columns of the other kind.
constexpr int summed_columns(bool k_major) { return k_major ? helper_threads / warp_threads : vector_bytes; }

struct ColumnSumParameters {
  u64 weights, sums;
  Strides strides;
  int depth, cols;
  Divisor by_blocks_per_matrix;
};

}  // namespace tilewright
