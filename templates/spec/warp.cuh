// Sizes of a `warp` kernel: a block of warps that multiplies one tile out of a pipeline of stages.
#pragma once

#include "templates/spec/epilogue.cuh"

namespace tilewright {

enum class Instruction {
  ffma,
  dp4a,
  mma_m16n8k8,
  mma_m16n8k16,
  mma_tf32,
  mma_m8n8k16,
  mma_m16n8k32,
  mma_m8n8k32,
  mma_m16n8k64,
  mma_m16n8k8_f16,
  mma_m16n8k16_f16
};

constexpr bool uses_tensor_cores(Instruction instruction) {
  return instruction != Instruction::ffma && instruction != Instruction::dp4a;
}

constexpr bool sums_in_f16(Instruction instruction) {
  return instruction == Instruction::mma_m16n8k8_f16 || instruction == Instruction::mma_m16n8k16_f16;
}

/// One operand's share of a stage, which keeps the orientation that it has in global memory.
struct StageBasis {
  OperandSpec operand;
  int extent, depth_bytes, element_bytes, threads;
  bool prefer_async, tensor_cores;
};

struct StageTile : StageBasis {
  constexpr explicit StageTile(StageBasis basis) : StageBasis(basis) {}

  int rows = operand.k_major ? extent : depth_bytes / element_bytes;
  int row_bytes = operand.k_major ? depth_bytes : extent * element_bytes;
  int bytes = rows * row_bytes;
  bool swizzled = tensor_cores || operand.k_major;
  // Each thread copies one vector of every `rows_per_pass`-th row.
  int row_vectors = ceil_div(row_bytes, vector_bytes);
  int rows_per_pass = clamp_to(threads / row_vectors, 1, rows);
  int passes = ceil_div(rows, rows_per_pass);
  bool feasible = row_bytes % vector_bytes == 0 && row_vectors <= threads;
  bool async = prefer_async && operand.align_bytes >= async_align_bytes;
  int registers = async ? 0 : 4 + passes * (operand.align_bytes == vector_bytes ? 4 : 8);
  /// How many neighbours along the extent one lane's fragment holds.
  int run = operand.k_major ? 1 : !tensor_cores ? 4 : element_bytes == 2 ? 1 : 2;
};

struct WarpTile {
  int m = 0, n = 0, depth_bytes = 0, warps_m = 0, warps_n = 0;
  constexpr bool operator==(const WarpTile&) const = default;
};

struct WarpConfig {
  Instruction instruction = Instruction::ffma;
  WarpTile tile;
  bool async = false;  // cp.async, for each operand that is aligned enough.
  int stages = 2;
  constexpr bool operator==(const WarpConfig&) const = default;
};

struct WarpBasis {
  Type type;
  OperandSpec a, b;
  bool windowed;  // A is a convolution's windows, and the columns of a K-major B are permuted into long runs.
  EpilogueSpec epilogue;
};

struct WarpSpec : WarpConfig, WarpBasis {
  constexpr WarpSpec(WarpConfig config, WarpBasis basis) : WarpConfig(config), WarpBasis(basis) {}

  int tile_m = tile.m, tile_n = tile.n, depth_bytes = tile.depth_bytes, warps_m = tile.warps_m, warps_n = tile.warps_n;
  int element_bytes = bytes_of(type);
  int depth = depth_bytes / element_bytes;
  int warps = warps_m * warps_n;
  int threads = warps * warp_threads;
  int warp_m = tile_m / warps_m;
  int warp_n = tile_n / warps_n;
  bool tensor_cores = uses_tensor_cores(instruction);
  StageTile a_tile{{a, tile_m, depth_bytes, element_bytes, threads, async, tensor_cores}};
  StageTile b_tile{{b, tile_n, depth_bytes, element_bytes, threads, async, tensor_cores}};

  // A step is the depth of one set of fragments. A scalar core reads K-major rows 8 bytes at a time.
  int step_bytes = tensor_cores ? 32 : a.k_major || b.k_major ? 8 : 4;
  int steps = depth_bytes / step_bytes;
  int promoted_steps = min_of(steps, 4);              // That one partial sum of fp8 products spans.
  int accumulators = warp_m * warp_n / warp_threads;  // Of one thread.
  int accumulator_registers = sums_in_f16(instruction) ? accumulators / 2 : accumulators;
  bool unpacks = is_nibble(type) && instruction == Instruction::mma_m16n8k32;  // To bytes, in registers.
  // For the unpacked fragments, or for the sums that wait to be promoted.
  int passing_registers = unpacks ? warp_m / 4 + 4 : is_fp8(type) ? accumulators : 0;
  int fragment_registers = tensor_cores ? (warp_m + warp_n) / 4 : (warp_m / 8 + warp_n / 4) * step_bytes / 4;
  int registers = accumulator_registers + 2 * fragment_registers + passing_registers + a_tile.registers +
                  b_tile.registers + (windowed ? 2 * a_tile.passes : 0) + 24;
  // How many neighbouring columns of the tile a lane holds, and how many of the output.
  int accumulator_run = tensor_cores ? 2 * b_tile.run : b_tile.run;
  int column_run = windowed && b.k_major ? longest_run(epilogue.out, warp_n) : accumulator_run;

  StoreSpec store{{.epilogue = epilogue,
                   .threads = warp_threads,
                   .rows = warp_m,
                   .cols = warp_n,
                   .piece_rows = 8 * max_of(a_tile.run, 2),
                   .piece_cols = warp_n,
                   .row_run = a_tile.run,
                   .by_tma = false}};
  // Shared memory: the pipeline, which the staged output later overwrites, then each warp's columns.
  int stage_bytes = a_tile.bytes + b_tile.bytes;
  int columns_offset = max_of(stages * stage_bytes, warps* store.piece_bytes);
  int shared_bytes = columns_offset + warps * store.columns_bytes;
};

}  // namespace tilewright
