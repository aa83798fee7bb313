#include "tilewright/sequence.hpp"

#include <mutex>
#include <utility>

#include "runtime/glue.hpp"
#include "runtime/state.hpp"

namespace tilewright {

struct BoundPlan::State {
  const Executable& executable;
  Bindings bindings;
  int ordinal;
  std::shared_ptr<const void> owner;  // Of the executable, and of what the library allocated for the operands.
};

struct Sequence::State {
  std::vector<BoundPlan> steps;
  std::mutex mutex;  // The driver lets one thread use a graph at a time.
  GraphExec graph;
};

namespace {

std::shared_ptr<const BoundPlan::State> bound_state(const auto& plan, const auto& operands) {
  auto owner = std::make_shared<decltype(std::pair(plan, operands))>(plan, operands);
  return std::make_shared<BoundPlan::State>(plan.state().executable, checked_bindings(plan.state(), operands),
                                            plan.device(), std::move(owner));
}

}  // namespace

BoundPlan::BoundPlan(const Plan& plan, const GemmOperands& operands) : state_(bound_state(plan, operands)) {}
BoundPlan::BoundPlan(const Plan& plan, const ConvOperands& operands) : state_(bound_state(plan, operands)) {}
BoundPlan::BoundPlan(const Plan& plan, const SparseOperands& operands) : state_(bound_state(plan, operands)) {}
BoundPlan::BoundPlan(const Plan& plan, const WeightGradientOperands& operands) : state_(bound_state(plan, operands)) {}
BoundPlan::BoundPlan(const GluePlan& plan, const GlueOperands& operands) : state_(bound_state(plan, operands)) {}

Sequence::Sequence(std::vector<BoundPlan> steps) : state_(std::make_shared<State>()) {
  for (const BoundPlan& step : steps) {
    const int first = steps.front().state().ordinal;
    if (step.state().ordinal != first) refuse("a sequence has steps for GPUs {} and {}", first, step.state().ordinal);
  }
  state_->steps = std::move(steps);
}

void Sequence::run(Stream stream) const {
  for (const BoundPlan& step : state_->steps) step.state().executable.run(step.state().bindings, stream);
}

void Sequence::replay(Stream stream) const {
  if (state_->steps.empty()) return;
  const ContextScope context(state_->steps.front().state().ordinal);
  if (is_capturing(stream)) return run(stream);
  const std::scoped_lock lock(state_->mutex);
  if (!state_->graph) {
    // The caller's may be the default stream, which cannot be captured.
    const OwnedStream own = make_stream();
    state_->graph = capture([&] { run(own.get()); }, own.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  }
  driver().launch_graph(state_->graph.get(), stream);
}

}  // namespace tilewright
