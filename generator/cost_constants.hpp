// The cost model's constants, which differ from one GPU to the next. Each is positive, and its name ends in its unit.
#pragma once

#include <array>

// The one list of the constants: X(name, generic value). A GPU with no model has the generic values, and every fit
// starts from them.
#define TILEWRIGHT_COST_CONSTANTS(X) \
  X(launch_us, 0.5)                  \
  X(latency_us, 0.7)                 \
  X(block_us, 1)                     \
  X(job_us, 0.2)                     \
  X(persistent_start_us, 1)          \
  X(instruction_cycles, 8)           \
  X(group_cycles, 100)               \
  X(narrow_store_factor, 1.5)        \
  X(idle_row_share, 1)               \
  X(clock_share, 1)                  \
  X(dram_share, 0.9)                 \
  X(l2_bytes_per_cycle, 50)          \
  X(sm_bytes_per_cycle, 64)          \
  X(shared_bytes_per_cycle, 128)     \
  X(blend, 3)                        \
  X(mma_sync_share, 0.65)            \
  X(tensor_issue_cycles, 0.5)        \
  X(scalar_issue_cycles, 2.5)        \
  X(spill_factor, 1.25)              \
  X(few_warps, 1)                    \
  X(stage_cycles, 30)                \
  X(wgmma_min_width, 64)             \
  X(register_operand_cycles, 8)      \
  X(ragged_operand_cycles, 16)       \
  X(odd_pitch_traffic, 2)            \
  X(stage_element_cycles, 6)         \
  X(drain_vector_cycles, 10)         \
  X(ragged_vector_cycles, 40)        \
  X(piece_cycles, 300)               \
  X(exposed_write_share, 0.5)        \
  X(single_pass_share, 0.8)          \
  X(cluster_us, 0.2)                 \
  X(cluster_split_us, 0.4)           \
  X(cluster_bytes_per_cycle, 16)     \
  X(helper_us, 2)                    \
  X(helper_share, 0.9)               \
  X(cached_share, 0.5)               \
  X(overlap_us, 0.5)                 \
  X(traffic_us_per_mb, 0.005)        \
  X(unshared_store_share, 1)         \
  X(crowding_share, 0.2)             \
  X(split_sector_bytes, 128)         \
  /* Convolution. */                 \
  X(window_factor, 2)                \
  X(patch_start_us, 1)               \
  X(patch_tile_us, 0.1)              \
  X(patch_group_cycles, 400)         \
  X(patch_copy_cycles, 40)           \
  X(patch_store_cycles, 1)           \
  X(patch_store_issue_share, 2)      \
  X(patch_column_factor, 1)          \
  X(patch_weight_share, 2)           \
  X(patch_overlap_us, 0.2)           \
  X(patch_split_us, 0.2)             \
  X(patch_step_cycles, 10)           \
  X(patch_tma_us, 0.1)               \
  X(patch_row_cycles, 2)             \
  X(patch_l2_bytes_per_cycle, 50)    \
  X(patch_box_row_cycles, 1)         \
  X(patch_latency_us, 0.7)           \
  X(patch_raw_cycles, 20)            \
  X(patch_split_sector_bytes, 64)    \
  X(patch_fill_row_cycles, 1)        \
  X(patch_code_cycles, 4)            \
  X(depthwise_start_us, 1)           \
  X(depthwise_load_cycles, 8)        \
  X(depthwise_issue_cycles, 1)       \
  X(depthwise_serial_cycles, 1)      \
  /* Sparse convolution. */          \
  X(sparse_extra_stages, 1)          \
  X(sparse_request_bytes, 128)       \
  X(gather_start_us, 1.5)            \
  X(gather_staged_factor, 8)         \
  X(gather_weight_share, 1)          \
  X(gather_math_factor, 1)           \
  X(gather_request_cycles, 2)        \
  X(gather_stage_cycles, 200)        \
  X(gather_copy_cycles, 30)          \
  X(gather_multiply_cycles, 400)     \
  X(gather_latency_cycles, 2000)     \
  X(gather_tile_cycles, 400)         \
  X(gather_store_cycles, 0.05)       \
  X(gather_extra_tiles, 0.5)         \
  X(gather_heaviest_share, 0.7)      \
  /* Its weight gradient. */         \
  X(gradient_start_us, 4.5)          \
  X(gradient_strip_us, 2)            \
  X(gradient_request_bytes, 60)      \
  X(gradient_bytes_per_cycle, 23)    \
  X(gradient_copy_cycles, 32)        \
  X(gradient_staged_cycles, 190)     \
  X(gradient_slice_cycles, 65)       \
  X(gradient_warp_cycles, 50)        \
  X(gradient_stage_cycles, 380)      \
  X(gradient_serial_factor, 2.8)     \
  X(gradient_latency_cycles, 2300)   \
  X(gradient_warp_math_factor, 2.2)  \
  X(gradient_wgmma_factor, 1.3)      \
  X(gradient_parts_factor, 2.8)

namespace tilewright {

struct CostConstants {
#define TILEWRIGHT_MEMBER(name, value) double name = value;
  TILEWRIGHT_COST_CONSTANTS(TILEWRIGHT_MEMBER)
#undef TILEWRIGHT_MEMBER
  bool operator==(const CostConstants&) const = default;
};

struct CostConstantField {
  const char* name;
  double CostConstants::* member;
};

inline constexpr std::array cost_constant_fields{
#define TILEWRIGHT_FIELD(name, value) CostConstantField{#name, &CostConstants::name},
    TILEWRIGHT_COST_CONSTANTS(TILEWRIGHT_FIELD)
#undef TILEWRIGHT_FIELD
};

}  // namespace tilewright
