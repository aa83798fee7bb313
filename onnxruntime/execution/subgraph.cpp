#include "onnxruntime/execution/subgraph.hpp"

#include <algorithm>
#include <future>

#include "common/hash.hpp"
#include "onnxruntime/lowering/lowering.hpp"

namespace tilewright::onnx {
namespace {

constexpr std::size_t remembered_sizes = 64;
constexpr std::size_t remembered_sequences = 64;

/// Where the buffers of an instance are in one run.
struct Addresses {
  const Instance& instance;
  std::span<const void* const> inputs{}, outputs{};
  u64 scratch = 0;

  void* operator[](BufferId id) const {
    using Kind = ProgramBuffer::Kind;
    const ProgramBuffer& buffer = instance.program.buffers[id];
    if (buffer.kind == Kind::input) return const_cast<void*>(inputs[buffer.place]);
    if (buffer.kind == Kind::output) return const_cast<void*>(outputs[buffer.place]);
    const bool is_fixed = buffer.kind == Kind::constant || buffer.kind == Kind::table;
    return reinterpret_cast<void*>(is_fixed ? instance.fixed.at(id).address : scratch + buffer.place);
  }
};

BoundPlan bound_step(std::size_t index, const Addresses& at) {
  const Step& step = at.instance.program.steps[index];
  EpilogueOperands operands;
  for (const auto& [name, buffer] : step.operands) operands.add({name, at[buffer]});
  if (const auto* glue = std::get_if<GluePlan>(&at.instance.plans[index]))
    return {*glue, GlueOperands{.input = at[step.input], .output = at[step.output], .epilogue = operands}};

  const auto& [plan, weights, quantization] = std::get<Instance::Layer>(at.instance.plans[index]);
  void* const workspace = reinterpret_cast<void*>(at.scratch + at.instance.program.scratch_bytes);
  if (std::holds_alternative<Gemm>(plan.problem())) {
    return {plan, GemmOperands{.a = at[step.input],
                               .b = at[std::get<LayerWork>(step.work).weights],
                               .c = at[step.output],
                               .quantization = quantization,
                               .workspace = workspace,
                               .epilogue = operands}};
  }
  return {plan, ConvOperands{.x = at[step.input],
                             .weights = weights,
                             .y = at[step.output],
                             .quantization = quantization,
                             .workspace = workspace,
                             .epilogue = operands}};
}

/// Either the steps that fill the tables, or all the others.
Sequence sequence_of(const Addresses& addresses, bool fills_tables) {
  const Program& program = addresses.instance.program;
  std::vector<BoundPlan> steps;
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    if ((program.buffers[program.steps[index].output].kind == ProgramBuffer::Kind::table) == fills_tables)
      steps.push_back(bound_step(index, addresses));
  }
  return Sequence(std::move(steps));
}

}  // namespace

Buffer Subgraph::uploaded(const Constant& constant) {
  Buffer& buffer = constants_[hash_of(constant.bytes)];
  if (buffer.address == 0) buffer = upload_to_gpu(constant.bytes.data(), constant.bytes.size(), context_.device());
  return buffer;
}

PackedWeights Subgraph::packed_weights(const Plan& plan, const LayerWork& layer, const Constant& weights) {
  const auto key = std::tuple(layer.name, std::get<Conv2d>(plan.problem()).out, hash_of(weights.bytes));
  if (!packed_.contains(key)) {
    const Buffer from = upload_to_gpu(weights.bytes.data(), weights.bytes.size(), context_.device());
    const Buffer to = allocate_on_gpu(plan.packed_weights_bytes());
    const PackedWeights result = plan.pack(reinterpret_cast<void*>(from.address), WeightLayout::kcrs,
                                           reinterpret_cast<void*>(to.address), CU_STREAM_PER_THREAD);
    driver().synchronize(CU_STREAM_PER_THREAD);
    packed_[key] = {to, result};
  }
  return packed_[key].weights;
}

void Subgraph::add_plans(Instance& instance) {
  std::vector<Problem> problems;
  std::vector<std::optional<WeightLayout>> layouts;
  std::vector<Glue> glues;
  for (const Step& step : instance.program.steps) {
    if (const auto* layer = std::get_if<LayerWork>(&step.work)) {
      problems.push_back(layer->problem);
      layouts.push_back(layer->packs_weights() ? std::optional(WeightLayout::kcrs) : std::nullopt);
    } else {
      glues.push_back(std::get<Glue>(step.work));
    }
  }
  // Glue compiles on the cores that the last layers leave idle.
  auto planned_glue = std::async(std::launch::async, [&] { return context_.plan_glue(glues); });
  const std::vector<Plan> plans = context_.plan_all(problems, layouts);
  const std::vector<GluePlan> glue_plans = planned_glue.get();

  auto next_plan = plans.begin();
  auto next_glue = glue_plans.begin();
  for (const Step& step : instance.program.steps) {
    const auto* layer = std::get_if<LayerWork>(&step.work);
    if (layer == nullptr) {
      instance.plans.emplace_back(*next_glue++);
      continue;
    }
    Instance::Layer ready{*next_plan++, {}, {}};
    if (layer->packs_weights())
      ready.weights = packed_weights(ready.plan, *layer, *instance.program.buffers[layer->weights].constant);
    if (layer->quantization) ready.quantization = ready.plan.upload(*layer->quantization);
    instance.workspace_bytes = std::max(instance.workspace_bytes, ready.plan.workspace_bytes());
    instance.plans.emplace_back(std::move(ready));
  }
}

Instance Subgraph::make_instance(const std::vector<Sizes>& input_sizes) {
  const ContextScope scope(context_.device());
  Instance instance{.program = lower(graph_, input_sizes), .plans = {}, .fixed = {}};
  add_plans(instance);
  for (const Step& step : instance.program.steps) {
    for (const BufferId id : buffers_of(step)) {
      const ProgramBuffer& buffer = instance.program.buffers[id];
      if (instance.fixed.contains(id)) continue;
      if (buffer.kind == ProgramBuffer::Kind::constant) instance.fixed[id] = uploaded(*buffer.constant);
      if (buffer.kind == ProgramBuffer::Kind::table) instance.fixed[id] = allocate_on_gpu(buffer.bytes);
    }
  }
  for (ProgramBuffer& buffer : instance.program.buffers) buffer.constant.reset();
  const Sequence tables = sequence_of({instance}, /*fills_tables=*/true);
  tables.run(CU_STREAM_PER_THREAD);
  driver().synchronize(CU_STREAM_PER_THREAD);
  return instance;
}

std::shared_ptr<const Instance> Subgraph::instance_for(const std::vector<Sizes>& input_sizes) {
  const auto find = [&] {
    const std::scoped_lock lock(mutex_);
    const auto found = instances_.find(input_sizes);
    return found == instances_.end() ? nullptr : found->second;
  };
  if (auto known = find()) return known;
  const std::scoped_lock planning(planning_);
  if (auto known = find()) return known;
  auto made = std::make_shared<const Instance>(make_instance(input_sizes));
  const std::scoped_lock lock(mutex_);
  if (instances_.size() >= remembered_sizes) instances_.clear();
  return instances_[input_sizes] = std::move(made);
}

void Subgraph::run(const std::shared_ptr<const Instance>& instance, const std::vector<const void*>& tensors) {
  const ContextScope scope(context_.device());
  Runner runner;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    runner = std::move(idle_.back());
    idle_.pop_back();
  }
  if (const std::size_t bytes = instance->program.scratch_bytes + instance->workspace_bytes; bytes > runner.bytes) {
    runner = {};  // The old memory goes first.
    runner = {allocate_on_gpu(bytes), bytes, {}};
  }

  // Making a graph pays only if the same tensors come again.
  const auto key = std::pair(instance, tensors);
  if (const auto known = runner.sequences.find(key); known != runner.sequences.end()) {
    known->second.replay(CU_STREAM_PER_THREAD);
  } else {
    if (runner.sequences.size() >= remembered_sequences) runner.sequences.clear();
    const std::size_t inputs = graph_.inputs.size();
    const Addresses addresses{*instance, std::span(tensors).first(inputs), std::span(tensors).subspan(inputs),
                              runner.memory.address};
    runner.sequences.emplace(key, sequence_of(addresses, /*fills_tables=*/false))
        .first->second.run(CU_STREAM_PER_THREAD);
  }
  driver().synchronize(CU_STREAM_PER_THREAD);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(runner));
}

}  // namespace tilewright::onnx
