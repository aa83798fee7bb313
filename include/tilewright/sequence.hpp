// Several runs of plans in one call, which can replay them as one CUDA graph.
#pragma once

#include <memory>
#include <vector>

#include "tilewright/glue.hpp"
#include "tilewright/plan.hpp"

namespace tilewright {

/// A plan with the operands of one run. It keeps the plan, its quantization and its map alive. The memory that the
/// operands point to stays the caller's.
class BoundPlan {
 public:
  struct State;

  /// These check the operands as run() does, and throw InputError.
  BoundPlan(const Plan& plan, const GemmOperands& operands);
  BoundPlan(const Plan& plan, const ConvOperands& operands);
  BoundPlan(const Plan& plan, const SparseOperands& operands);
  BoundPlan(const Plan& plan, const WeightGradientOperands& operands);
  BoundPlan(const GluePlan& plan, const GlueOperands& operands);

  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Each step sees all that the earlier ones wrote, so they may share buffers and one workspace. Cheap to copy, and
/// thread-safe. The last copy must outlive the work that it has queued.
class Sequence {
 public:
  /// Throws InputError if the steps are for several GPUs.
  explicit Sequence(std::vector<BoundPlan> steps);

  /// Queues the steps' kernels one by one, as Plan::run() does.
  void run(Stream stream = nullptr) const;

  /// Queues them as one CUDA graph, which the first call makes. Under stream capture it is the same as run().
  void replay(Stream stream = nullptr) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tilewright
