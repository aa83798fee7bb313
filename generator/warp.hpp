// The `warp` family, for any operator: its instructions, its tiles, and which of them a GPU can run.
#pragma once

#include <vector>

#include "common/errors.hpp"
#include "generator/config.hpp"
#include "generator/cost.hpp"
#include "generator/device.hpp"

namespace tilewright {

/// What a kernel of either family multiplies.
struct Multiplication {
  Type type;
  Math math;
  OperandSpec a, b;
  EpilogueSpec epilogue;
  bool windowed = false;
};

/// Every instruction with each of its tiles and pipelines, legal or not.
const std::vector<WarpConfig>& warp_configs();

/// `config` must be one of warp_configs().
WarpSpec warp_spec(WarpConfig config, const Multiplication& multiplication);

/// Whether the instruction exists on the device and computes what is asked for.
bool serves(Instruction instruction, Type type, Math math, const Device& device);

Rejection reject_instruction(Instruction instruction, Type type, Math math, const Device& device);

/// Of one thread.
Rejection reject_registers(int registers);
Rejection reject_registers(const WarpSpec& spec);
Rejection reject_warp(const WarpConfig& config, const Multiplication& multiplication, const Device& device);

/// How many blocks the compiler must leave room for on an SM. Unbounded, it spends registers on very little.
int resident_blocks(const WarpSpec& spec, const Device& device);

/// What the multiplications of a stage take of an SM.
double multiply_cycles(const WarpSpec& spec, const Device& device);

BlockCost block_cost(const WarpSpec& spec, const Device& device);

/// Blocks that start early gather on the first SMs to fall idle. If they are few and long, that costs more than it
/// saves. `stages` are those of one block.
bool gains_by_early_start(const WarpSpec& spec, i64 blocks, double stages, const Device& device);

}  // namespace tilewright
