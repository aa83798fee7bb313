// The cost model: a rough time for a tiled kernel of any operator and family.
//
// It only has to rank. A kernel takes as long as the slowest of three things (its busiest SM, L2, and DRAM),
// blended so that being near two limits costs more than being near one, plus what nothing overlaps.
// The terms are here and beside each kernel kind. Their constants are `device.costs`.
#pragma once

#include <initializer_list>

#include "generator/device.hpp"
#include "templates/spec/epilogue.cuh"

namespace tilewright {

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
  double write_factor = 1;    // On the bytes of the output, for the sectors that two stores share.
  int cluster_blocks = 1;
  double cluster_reduction_bytes = 0;  // Read from other blocks to finish a split sum.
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
double blend(std::initializer_list<double> times, const Device& device);

double dram_us(double bytes, const Device& device);
double cycles_us(double cycles, const Device& device);
/// A factor on an SM's time, which is below 1 while other SMs idle.
double crowding_factor(double busy_sms, const Device& device);

double usable_sms(int cluster_blocks, const Device& device);
double tensor_products_per_cycle(const Device& device, Type type);
double scalar_products_per_cycle(const Device& device);

/// Of one wgmma on a slab: the tensor cores' time, or that to load its operands. Widened nibbles take less to load.
double wgmma_step_cycles(int width, int widening = 1);

/// What a warpgroup needs by itself to slice some steps of a slab, multiply them, and promote the sums.
double sliced_slab_cycles(int width, int steps, const Device& device);

/// For `teams` teams that each store such a tile at the same time.
double store_cycles(const StoreSpec& store, int teams, const Device& device);

double kernel_time_us(const BlockCost& block, const GridCost& grid, const Device& device);

/// For a kernel that only moves bytes.
double helper_time_us(double bytes, const Device& device);

/// The share of bytes that a kernel has just written and the next one must fetch from DRAM all the same.
double uncached_share(double bytes, const Device& device);

}  // namespace tilewright
