// The least time that any kernel could take: a launch, and then either its arithmetic or its memory traffic.
#pragma once

#include "generator/device.hpp"
#include "tilewright/problem.hpp"

namespace tilewright {

struct Roofline {
  double operations;
  double bytes;  // Each element that is needed, once.
  double peak_operations_per_us;
  double peak_bytes_per_us;

  [[nodiscard]] double math_us() const { return operations / peak_operations_per_us; }
  [[nodiscard]] double memory_us() const { return bytes / peak_bytes_per_us; }
  [[nodiscard]] double floor_us() const;
};

/// Takes a canonical problem.
Roofline roofline_of(const Problem& problem, const Device& device);

}  // namespace tilewright
