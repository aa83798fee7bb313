#include "generator/warp.hpp"

#include <algorithm>
#include <span>

#include "common/names.hpp"
#include "generator/epilogue.hpp"

namespace tilewright {
namespace {

struct InstructionInfo {
  Instruction instruction;
  std::vector<Type> types;
  int first_architecture;
  bool turing_only;  // Later GPUs run it, but have a faster one, so it gets no cp.async pipeline.
  double share;      // Its rate as a share of its unit's: the tensor cores' or the scalar cores'.
};

const std::vector<InstructionInfo>& instructions() {
  static const std::vector<InstructionInfo> list{
      {Instruction::ffma, {Type::f32, Type::bf16}, 75, false, 1},
      {Instruction::dp4a, {Type::s8}, 75, false, 0.5},
      {Instruction::mma_m16n8k8, {Type::f16}, 75, true, 0.75},
      {Instruction::mma_m16n8k16, {Type::f16, Type::bf16}, 80, false, 1},
      {Instruction::mma_tf32, {Type::f32}, 80, false, 1},
      {Instruction::mma_m8n8k16, {Type::s8, Type::u8}, 75, true, 0.5},
      {Instruction::mma_m16n8k32, {Type::s8, Type::u8, Type::u4, Type::e4m3}, 80, false, 1},
      {Instruction::mma_m8n8k32, {Type::u4}, 75, false, 0.5},
      {Instruction::mma_m16n8k64, {Type::u4}, 80, false, 1},
      {Instruction::mma_m16n8k8_f16, {Type::f16}, 75, true, 0.75},
      {Instruction::mma_m16n8k16_f16, {Type::f16}, 80, false, 1},
  };
  return list;
}

const InstructionInfo& info(Instruction instruction) {
  return *std::ranges::find(instructions(), instruction, &InstructionInfo::instruction);
}

struct ListedTile {
  WarpTile tile;
  int async_stages;  // Register staging always has two.
};

// clang-format off
constexpr ListedTile tensor_core_tiles[] = {
    {{128, 256, 128, 2, 4}, 3}, {{256, 128, 128, 4, 2}, 3}, {{128, 128, 128, 2, 2}, 3},
    {{128, 256, 64, 2, 4}, 4},  {{256, 128, 64, 4, 2}, 4},  {{128, 128, 64, 2, 2}, 4},
    {{128, 128, 64, 2, 4}, 4},  {{128, 64, 128, 2, 2}, 3},  {{128, 64, 64, 4, 1}, 3},
    {{64, 128, 128, 2, 2}, 3},  {{64, 64, 128, 2, 2}, 4},   {{64, 64, 64, 2, 2}, 3},
    {{128, 32, 128, 4, 1}, 3},  {{64, 48, 128, 4, 1}, 4},   {{64, 16, 256, 4, 1}, 4},
    {{32, 64, 256, 2, 4}, 4},   {{32, 32, 64, 1, 1}, 2},    {{16, 128, 128, 1, 4}, 4},
    {{16, 64, 256, 1, 4}, 4},   {{16, 32, 256, 1, 2}, 6},  {{256, 64, 64, 4, 2}, 3},
    {{128, 32, 32, 4, 1}, 3},   {{128, 64, 32, 4, 1}, 4},   {{64, 64, 32, 4, 1}, 4},
    // For 99 KiB of shared memory: eight warps that fill an SM, or four that fill half of one.
    {{128, 256, 64, 2, 4}, 3},  {{256, 128, 64, 4, 2}, 3},  {{128, 128, 128, 2, 4}, 3},
    {{128, 128, 64, 2, 2}, 3},  {{128, 64, 64, 2, 2}, 4},   {{64, 128, 64, 2, 2}, 4},
    {{64, 64, 128, 2, 2}, 3},
};
constexpr ListedTile scalar_core_tiles[] = {
    {{128, 256, 32, 2, 4}, 4}, {{256, 128, 32, 4, 2}, 4}, {{128, 128, 32, 2, 2}, 4},
    {{128, 256, 64, 2, 4}, 3}, {{128, 128, 64, 2, 2}, 3}, {{128, 128, 64, 2, 4}, 3},
    {{128, 64, 64, 2, 2}, 3},  {{128, 64, 64, 4, 2}, 4},  {{64, 128, 64, 2, 2}, 3},
    {{64, 64, 64, 2, 2}, 4},   {{128, 48, 64, 4, 1}, 3},  {{128, 32, 64, 4, 1}, 3},
    {{256, 48, 64, 4, 1}, 3},  {{256, 40, 64, 4, 1}, 3},  {{128, 16, 128, 4, 1}, 3},
    {{32, 32, 64, 1, 1}, 2},   {{16, 128, 128, 1, 4}, 3}, {{16, 64, 128, 1, 4}, 4},
    {{64, 64, 64, 1, 2}, 3},   {{32, 128, 64, 1, 2}, 3},  {{32, 32, 128, 1, 2}, 3},
    {{32, 32, 128, 1, 1}, 2}, {{32, 128, 128, 1, 4}, 2},
};
// clang-format on

constexpr int max_registers = 255;
constexpr double emulated_u4_share = 0.015;  // From sm_90, u4 is not done by the tensor cores themselves.

/// An expression has the registers that the mainloop has finished with.
int most_registers(const WarpSpec& spec) {
  constexpr int other_registers = 24;
  const int expression = spec.windowed && !stages_output(spec.epilogue)
                             ? expression_registers(spec.epilogue, spec.warp_m / 8, spec.accumulators, 8)
                             : staged_expression_registers(spec.epilogue);
  return std::max(spec.registers, spec.accumulator_registers + expression + other_registers);
}

/// Where a later instruction has the tensor cores' peak, ptxas converts fp8 fragments to f16.
bool converts_fp8(const WarpSpec& spec, const Device& device) {
  return is_fp8(spec.type) && !device.has().full_rate_mma_sync;
}

/// ptxas converts the fragments of several steps ahead of their use.
int most_registers(const WarpSpec& spec, const Device& device) {
  return most_registers(spec) + (converts_fp8(spec, device) ? 4 * spec.fragment_registers : 0);
}

/// Of the rate at which the tensor cores can take bytes of depth. They are slower without wgmma.
double mma_sync_share(const WarpSpec& spec, const Device& device) {
  const Architecture::Features has = device.has();
  if (is_nibble(spec.type) && !spec.unpacks && !has.int4_mma) return emulated_u4_share;
  const bool widens = spec.unpacks || converts_fp8(spec, device);
  return (has.full_rate_mma_sync ? 1 : device.costs.mma_sync_share) / (widens ? 2 : 1);
}

}  // namespace

const std::vector<WarpConfig>& warp_configs() {
  static const std::vector<WarpConfig> list = [] {
    std::vector<WarpConfig> configs;
    for (const InstructionInfo& each : instructions()) {
      using Tiles = std::span<const ListedTile>;
      for (const auto& [tile, stages] :
           uses_tensor_cores(each.instruction) ? Tiles(tensor_core_tiles) : Tiles(scalar_core_tiles)) {
        const WarpConfig staged{each.instruction, tile, false, 2};
        if (!std::ranges::contains(configs, staged)) configs.push_back(staged);
        if (!each.turing_only) configs.push_back({each.instruction, tile, true, stages});
      }
    }
    return configs;
  }();
  return list;
}

WarpSpec warp_spec(WarpConfig config, const Multiplication& multiplication) {
  // An operand that passes through registers is one stage ahead at most, so more stages would only take room.
  if (std::min(multiplication.a.align_bytes, multiplication.b.align_bytes) < async_align_bytes) config.stages = 2;
  return {config,
          {.type = multiplication.type,
           .a = multiplication.a,
           .b = multiplication.b,
           .windowed = multiplication.windowed,
           .epilogue = multiplication.epilogue}};
}

bool serves(Instruction instruction, Type type, Math math, const Device& device) {
  const InstructionInfo& each = info(instruction);
  if (device.architecture < each.first_architecture || !std::ranges::contains(each.types, type)) return false;
  if (instruction == Instruction::mma_tf32) return math == Math::tf32;
  if (is_fp8(type)) return device.has().fp8;
  if (is_nibble(type) && instruction == Instruction::mma_m16n8k32) return !device.has().int4_mma;
  // Sums in f16 are never the slower ones, so they replace the others where they are allowed.
  return sums_in_f16(instruction) == (math == Math::f16);
}

Rejection reject_instruction(Instruction instruction, Type type, Math math, const Device& device) {
  if (serves(instruction, type, math, device)) return std::nullopt;
  return fmt::format("needs {}, which does not multiply {} on sm_{} with math={}", name_of(instruction), name_of(type),
                     device.architecture, name_of(math));
}

Rejection reject_registers(int registers) {
  if (registers <= max_registers) return std::nullopt;
  return fmt::format("needs {} registers, has {}", registers, max_registers);
}

Rejection reject_registers(const WarpSpec& spec) { return reject_registers(most_registers(spec)); }

Rejection reject_warp(const WarpConfig& config, const Multiplication& multiplication, const Device& device) {
  if (std::find(warp_configs().begin(), warp_configs().end(), config) == warp_configs().end()) {
    return "is not one of this version's tiles and pipelines";
  }
  if (Rejection reason = reject_instruction(config.instruction, multiplication.type, multiplication.math, device))
    return reason;
  const WarpSpec spec = warp_spec(config, multiplication);
  if (config.async && !device.has().async_copy) return "needs cp.async, which starts at sm_80";
  if (config.async && !spec.a_tile.async && !spec.b_tile.async) return "needs 4-byte alignment for cp.async";
  if (!spec.a_tile.feasible || !spec.b_tile.feasible || spec.warp_m % (8 * spec.a_tile.run) != 0 ||
      spec.warp_n % (4 * spec.b_tile.run) != 0) {
    return "has a tile that its threads cannot divide in this orientation";
  }
  if (Rejection reason = reject_registers(most_registers(spec, device))) return reason;
  if (Rejection reason = reject_long_code(spec.epilogue, spec.accumulators)) return reason;
  return reject_shared_bytes(spec.shared_bytes, device.shared_bytes_per_block);
}

int resident_blocks(const WarpSpec& spec, const Device& device) {
  constexpr int spare_registers = 24;
  constexpr int enough_warps = 24;
  const int fitting =
      resident_blocks(device, spec.threads, most_registers(spec, device) + spare_registers, spec.shared_bytes);
  return std::clamp(fitting, 1, std::min(enough_warps / spec.warps, 16));
}

double multiply_cycles(const WarpSpec& spec, const Device& device) {
  const double products = double(spec.tile_m) * spec.tile_n * spec.depth;
  const double share = info(spec.instruction).share;
  // An old instruction is slow only where a newer one exists.
  const double tensor_share =
      mma_sync_share(spec, device) * (serves(Instruction::mma_m16n8k16, Type::f16, Math::native, device) ? share : 1);
  const double rate = spec.tensor_cores ? tensor_products_per_cycle(device, spec.type) * tensor_share
                                        : scalar_products_per_cycle(device) * share * (spec.type == Type::s8 ? 4 : 1);
  return products / rate;
}

BlockCost block_cost(const WarpSpec& spec, const Device& device) {
  const CostConstants& costs = device.costs;
  const auto copy_instructions = [](const StageTile& tile) {
    const int align = tile.operand.align_bytes;
    return tile.passes * (tile.async ? 2 + 3 * vector_bytes / align : align == vector_bytes ? 8 : 28);
  };
  const auto fragment_instructions = [&](const StageTile& tile, int registers) {
    const bool permuted = !tile.operand.k_major && spec.element_bytes != (spec.tensor_cores ? 2 : 4);
    return registers * ((!spec.tensor_cores && tile.operand.k_major ? 0.5 : 0.25) + (permuted ? 1.5 : 0) +
                        (spec.instruction == Instruction::mma_tf32 ? 2 : 0) + (spec.unpacks ? 3 : 0));
  };
  const int a_registers = spec.tensor_cores ? spec.warp_m / 4 : spec.warp_m / 8 * spec.step_bytes / 4;
  const double other_instructions =
      copy_instructions(spec.a_tile) * (spec.windowed ? costs.window_factor : 1) + copy_instructions(spec.b_tile) +
      spec.steps * (fragment_instructions(spec.a_tile, a_registers) +
                    fragment_instructions(spec.b_tile, spec.fragment_registers - a_registers));
  const int promotions = is_fp8(spec.type) ? spec.steps / spec.promoted_steps * spec.accumulators : 0;
  const double fragment_bytes =
      spec.warps * (spec.warp_m + spec.warp_n) * spec.depth_bytes * (spec.tensor_cores ? 1 : 4);
  const bool staged = !spec.a_tile.async || !spec.b_tile.async;
  const double issue_cycles = spec.tensor_cores ? costs.tensor_issue_cycles : costs.scalar_issue_cycles;
  // Rounding and permuting tf32 fragments takes the last registers that the largest warp tile leaves.
  const bool spills = spec.instruction == Instruction::mma_tf32 && spec.accumulator_registers >= 128 &&
                      !(spec.a.k_major && spec.b.k_major);
  return {.resident = resident_blocks(spec, device),
          .warps = spec.warps,
          .math_cycles =
              (multiply_cycles(spec, device) + (other_instructions + promotions) * spec.warps / 4 * issue_cycles) *
              (spills ? costs.spill_factor : 1),
          .serial_cycles = other_instructions * costs.instruction_cycles,
          .shared_bytes = fragment_bytes + spec.stage_bytes,
          .stages_in_flight = staged ? 1.0 : spec.stages - 1.0,
          .store_cycles = store_cycles(spec.store, spec.warps, device),
          .persistent = false};
}

bool gains_by_early_start(const WarpSpec& spec, i64 blocks, double stages, const Device& device) {
  constexpr double long_block_us = 3;
  // A config's kernel must not change with a calibration, or its measured time would no longer hold.
  Device generic = device;
  generic.costs = {};
  const BlockCost block = block_cost(spec, generic);
  return blocks > block.resident * device.sm_count || cycles_us(stages * block.math_cycles, generic) < long_block_us;
}

}  // namespace tilewright
