// The cost model: a rough time for a tiled kernel of any operator and family.
//
// It only has to rank. A kernel takes as long as the slowest of three things (its busiest SM, L2, and DRAM),
// blended so that being near two limits costs more than being near one, plus what nothing overlaps.
#pragma once

#include <initializer_list>

#include "generator/device.hpp"
#include "templates/spec/epilogue.cuh"

namespace tilewright {

/// Fitted to an H100; see docs/architecture.md. Other GPUs differ through their Device only.
struct Tuning {
  double launch_us = 0.957;
  double latency_us = 0.82;
  double block_us = 1.27;
  double job_us = 0.237;
  double persistent_start_us = 0.902;
  double instruction_cycles = 9.85;
  double group_cycles = 98.4;
  double narrow_store_factor = 1.43;
  double idle_row_share = 4.59;
  double clock_share = 0.991;
  double dram_share = 0.91;
  double l2_bytes_per_cycle = 94.4;
  double sm_bytes_per_cycle = 101;
  double shared_bytes_per_cycle = 148;
  double blend = 3.09;
  double mma_sync_share = 0.641;
  double tensor_issue_cycles = 0.551;
  double scalar_issue_cycles = 2.56;
  double few_warps = 0.613;
  double stage_cycles = 22.5;
  double wgmma_min_width = 73.8;
  double register_operand_cycles = 7.23;
  double ragged_operand_cycles = 16.4;
  double odd_pitch_traffic = 3.11;
  double stage_element_cycles = 6.99;
  double drain_word_cycles = 11.9;
  double ragged_word_cycles = 45.1;
  double piece_cycles = 408;
  double exposed_write_share = 0.373;
  double single_pass_share = 0.829;
  double cluster_us = 0.214;
  double cluster_split_us = 0.376;
  double cluster_bytes_per_cycle = 14.9;
  double helper_us = 1.73;
  double helper_share = 0.876;
  double cached_share = 0.301;
  double overlap_us = 0.683;
  double traffic_us_per_mb = 0.00493;
  double unshared_store_share = 1.26;
  // Convolution.
  double window_factor = 2.1;
  double patch_start_us = 1.04;
  double patch_tile_us = 0.127;
  double patch_group_cycles = 379;
  double patch_copy_cycles = 44.2;
  double patch_store_cycles = 1.23;
  double patch_store_issue_share = 1.97;
  double patch_column_factor = 1.03;
  double patch_weight_share = 2.72;
  double patch_overlap_us = 0.131;
  double patch_split_us = 0.0871;
  double patch_step_cycles = 13.5;
  double patch_tma_us = 0.0318;
  double patch_row_cycles = 2.62;
  double patch_l2_bytes_per_cycle = 56.7;
  double patch_box_row_cycles = 1.42;
  double patch_latency_us = 0.705;
  double patch_raw_cycles = 22.5;
  double depthwise_start_us = 1.03;
  double depthwise_load_cycles = 8.8;
  double depthwise_issue_cycles = 0.806;
  double depthwise_serial_cycles = 0.93;
  // Sparse convolution.
  double sparse_extra_stages = 0.528;
  double sparse_request_bytes = 210;
  double gather_start_us = 1.44;
  double gather_staged_factor = 7.05;
  double gather_weight_share = 0.745;
  double gather_math_factor = 1.24;
  double gather_request_cycles = 1.87;
  double gather_stage_cycles = 221;
  double gather_copy_cycles = 33.2;
  double gather_multiply_cycles = 384;
  double gather_latency_cycles = 2390;
  double gather_tile_cycles = 439;
  double gather_store_cycles = 0.0612;
  double gather_extra_tiles = 0.356;
  double gather_heaviest_share = 0.662;
};
constexpr Tuning tuning;

/// What one block costs, whatever the problem's size.
struct BlockCost {
  int resident = 1;  // Blocks on an SM at once.
  int warps = 0;     // That multiply at the same time.
  // Per stage:
  double math_cycles = 0;
  double serial_cycles = 0;  // What one warp needs, however idle the SM is.
  double shared_bytes = 0;   // Traffic to and from shared memory.
  double stages_in_flight = 0;
  // Per tile:
  double store_cycles = 0;
  bool persistent = false;
  bool hides_store = false;   // Another team multiplies meanwhile.
  double buffered_share = 0;  // Of the tile, that can wait in shared memory to be written.
  int cluster_blocks = 1;
  double cluster_sum_bytes = 0;  // Read from other blocks to finish a split sum.
};

/// What a launch does with its blocks.
struct GridCost {
  double jobs = 0;
  double stages = 0;          // Of the longest job.
  double sm_stage_bytes = 0;  // That reach one SM per stage,
  double l2_stage_bytes = 0;  // and that leave L2 for it, which multicast makes fewer.
  double read_bytes = 0;      // From DRAM, in all.
  double written_bytes = 0;
};

/// A little more than the largest.
double blend(std::initializer_list<double> times);

double dram_us(double bytes, const Device& device);
double cycles_us(double cycles, const Device& device);
double usable_sms(int cluster_blocks, const Device& device);
double tensor_products_per_cycle(const Device& device, Type type);
double scalar_products_per_cycle(const Device& device);

/// For `teams` teams that each store such a tile at the same time.
double store_cycles(const StoreSpec& store, int teams);

double kernel_time_us(const BlockCost& block, const GridCost& grid, const Device& device);

/// For a kernel that only moves bytes.
double helper_time_us(double bytes, const Device& device);

/// The share of bytes that a kernel has just written and the next one must fetch from DRAM all the same.
double uncached_share(double bytes, const Device& device);

}  // namespace tilewright
