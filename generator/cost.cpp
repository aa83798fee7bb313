#include "generator/cost.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "templates/spec/slices.cuh"

namespace tilewright {

double blend(std::initializer_list<double> times, const Device& device) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, device.costs.blend);
  return std::pow(sum, 1 / device.costs.blend);
}

double dram_us(double bytes, const Device& device) {
  return bytes / (device.memory_gb_per_s * 1e3 * device.costs.dram_share);
}

double cycles_us(double cycles, const Device& device) {
  return cycles / (device.clock_ghz * 1e3 * device.costs.clock_share);
}

double crowding_factor(double busy_sms, const Device& device) {
  return 1 / (1 + device.costs.crowding_share * std::max(1 - busy_sms / device.sm_count, 0.0));
}

double usable_sms(int cluster_blocks, const Device& device) {
  // A cluster cannot span the groups of 16 or 18 SMs that a GPU is built from, so large ones leave some idle.
  return std::floor(device.sm_count * (cluster_blocks <= 2 ? 1 : 1 - 0.022 * cluster_blocks));
}

double tensor_products_per_cycle(const Device& device, Type type) {
  return device.rates().usable_f16 * 2.0 / bytes_of(type);
}

double scalar_products_per_cycle(const Device& device) { return device.rates().f32; }

double wgmma_step_cycles(int width, int widening) { return std::max(width / 2.0, 16.0 / widening + width / 4.0); }

double sliced_slab_cycles(int width, int steps, const Device& device) {
  constexpr int slicing_instructions = 32;  // Of one step. Like those that promote, each takes about two cycles.
  const double step_cycles = slice_passes * wgmma_step_cycles(width) + 2 * slicing_instructions;
  return device.costs.group_cycles + steps * step_cycles + width;
}

double store_cycles(const StoreSpec& store, int teams, const Device& device) {
  const CostConstants& costs = device.costs;
  const EpilogueSpec& epilogue = store.epilogue;
  const double elements = double(store.rows) * store.cols / store.threads;
  // In units of about two instructions.
  const double arithmetic = 1 + (epilogue.rule == Rule::requantize ? 2 : 0) + (epilogue.residual ? 2 : 0) +
                            (is_clamp(epilogue.activation) ? 0 : 6) + epilogue.expression.instructions / 2.0;
  const double vector_cycles = store.by_tma                        ? 0
                               : store.align_bytes == vector_bytes ? costs.drain_vector_cycles
                                                                   : costs.ragged_vector_cycles;
  const double vectors = elements * store.out_bytes / vector_bytes * store.row_bytes / store.used_row_bytes;
  const double warps_per_scheduler = std::max(1.0, teams * store.threads / (4.0 * warp_threads));
  return (elements * arithmetic * costs.stage_element_cycles + vectors * vector_cycles) *
             std::sqrt(warps_per_scheduler) +
         store.pieces * costs.piece_cycles;
}

double kernel_time_us(const BlockCost& block, const GridCost& grid, const Device& device) {
  const CostConstants& costs = device.costs;
  const double cycles_per_us = 1 / cycles_us(1, device);
  const double sms = usable_sms(block.cluster_blocks, device);
  const double jobs_per_sm = std::ceil(grid.jobs / sms);
  const double together = std::min(jobs_per_sm, double(block.resident));
  const double rounds = std::ceil(jobs_per_sm / block.resident);

  const double warps = together * block.warps;
  const double math_share = std::min(warps / 4, 1.0) * (block.persistent ? 1 : warps / (warps + costs.few_warps));
  const double stage_us = blend({(block.math_cycles / math_share + costs.stage_cycles / together) / cycles_per_us,
                                 block.serial_cycles / together / cycles_per_us,
                                 block.shared_bytes / costs.shared_bytes_per_cycle / cycles_per_us,
                                 grid.sm_stage_bytes / costs.sm_bytes_per_cycle / cycles_per_us,
                                 costs.latency_us / (block.stages_in_flight * together)},
                                device);
  const double multiply_us = grid.stages * stage_us;
  const double write_us = dram_us(grid.written_bytes * block.write_factor, device) / jobs_per_sm;
  const double store_us =
      block.store_cycles / cycles_per_us +
      costs.exposed_write_share * write_us * (1 - block.buffered_share * (1 - costs.single_pass_share));
  const double between_us = store_us + (block.persistent ? costs.job_us : costs.block_us);
  // Between two tiles an SM idles, unless another team or block has work for it.
  const double overlapping = block.hides_store ? 2 : together;
  const double job_us =
      overlapping > 1
          ? blend({multiply_us, costs.unshared_store_share * (multiply_us + between_us) / overlapping}, device)
          : multiply_us + between_us;
  const double sm_us = (multiply_us + (jobs_per_sm - 1) * job_us) * crowding_factor(grid.jobs / jobs_per_sm, device);

  const double l2_bytes = grid.jobs * grid.stages * grid.l2_stage_bytes + grid.written_bytes;
  const double l2_us = l2_bytes / (costs.l2_bytes_per_cycle * device.sm_count * cycles_per_us);
  const double memory_us = dram_us(grid.read_bytes + grid.written_bytes * (1 - 1 / (rounds + 1)), device);

  double overhead_us = costs.launch_us + (block.persistent ? costs.persistent_start_us : costs.block_us) + store_us;
  if (2 * grid.jobs > block.resident * sms)
    overhead_us += costs.overlap_us;  // The next kernel has no room to start up.
  if (block.cluster_blocks > 1) overhead_us += costs.cluster_us;
  if (block.cluster_reduction_bytes > 0) {
    overhead_us += rounds * (costs.cluster_split_us +
                             together * block.cluster_reduction_bytes / costs.cluster_bytes_per_cycle / cycles_per_us);
  }
  // Traffic costs power, and power limits the clock.
  return overhead_us + blend({sm_us, l2_us, memory_us}, device) + l2_bytes * 1e-6 * costs.traffic_us_per_mb;
}

double helper_time_us(double bytes, const Device& device) {
  return device.costs.helper_us + dram_us(bytes, device) / device.costs.helper_share;
}

double uncached_share(double bytes, const Device& device) {
  return 1 - device.costs.cached_share * std::min(1.0, device.l2_bytes / (3 * bytes + 1));
}

}  // namespace tilewright
