#include "generator/roofline.hpp"

#include <algorithm>

#include "generator/cost.hpp"
#include "generator/problem.hpp"
#include "templates/spec/slices.cuh"

namespace tilewright {
namespace {

constexpr double shortest_launch_us = 1;

double products_per_cycle(Type type, Math math, const Device& device) {
  const Architecture::Rates rates = device.rates();
  if (type == Type::f32 && math == Math::native && device.has().wgmma) return rates.f16 / 2.0 / slice_passes;
  if (type == Type::f32) return math == Math::tf32 && device.has().tf32 ? rates.f16 / 2 : rates.f32;
  if (is_float(type)) return rates.f16 * 16.0 / bits_of(type);
  return rates.s8 * 8.0 / bits_of(device.has().int4_mma ? type : traits_of(type).widened);
}

}  // namespace

double Roofline::floor_us() const { return shortest_launch_us + std::max(math_us(), memory_us()); }

Roofline roofline_of(const Problem& problem, const Device& device) {
  const EpilogueProblem epilogue = epilogue_of(problem);
  const WorkSize work = work_of(problem);
  const Math math = std::visit([](const auto& each) { return each.math; }, problem);
  const double bits = work.read * bits_of(epilogue.input) +
                      work.written * bits_of(epilogue.out) * (1 + outputs_read(epilogue_spec(epilogue, vector_bytes)));
  return {work.operations, bits / 8,
          2 * products_per_cycle(epilogue.input, math, device) * device.sm_count * device.clock_ghz * 1e3,
          1 / dram_us(1, device)};
}

}  // namespace tilewright
