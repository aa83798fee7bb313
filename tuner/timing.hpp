// Timing by CUDA graph. docs/performance.md gives the method and its reasons.
#pragma once

#include <functional>

#include "tuner/operands.hpp"

namespace tilewright {

struct TimingMethod {
  int warmup = 1;
  bool brief = false;  // Good enough to drop losers, at a fraction of the cost.
};

struct Schedule {
  int launches;  // In the graph.
  int replays;
  double pause_us;  // Before the first, to let the clock recover from the last measurement.
};

Schedule schedule_for(double estimate_us, int copies, bool brief);

/// The median time of one call of `launch`, which must queue its work on `stream`, using operand copy `copy`.
double time_launches_us(const std::function<void(int copy)>& launch, int copies, CUstream stream, TimingMethod method);

/// The same without a graph, so the host's time to queue a short launch shows in it.
double time_one_launch_us(const std::function<void(int copy)>& launch, CUstream stream);

/// Times recipes for one problem.
class Stopwatch {
 public:
  Stopwatch(GpuMachine& machine, const Problem& problem) : machine_(machine), rotation_(machine, problem) {}

  double time_us(const Recipe& recipe, TimingMethod method);

  /// Of all that builds the problem's map, if it has one.
  std::optional<double> map_time_us(TimingMethod method);

 private:
  GpuMachine& machine_;
  Rotation rotation_;
};

}  // namespace tilewright
