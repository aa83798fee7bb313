#include "generator/conv/conv.hpp"
#include "generator/conv/problem.hpp"
#include "generator/problem.hpp"
#include "runtime/bindings.hpp"
#include "runtime/state.hpp"

namespace tilewright {
namespace {

template <class Operator>
const Operator& problem_as(const Plan::State& state, const char* call) {
  const auto* problem = std::get_if<Operator>(&state.problem);
  if (problem == nullptr) refuse("{} does not apply to a plan for {}", call, describe(state.problem));
  return *problem;
}

}  // namespace

void Plan::run(const GemmOperands& operands, Stream stream) const {
  problem_as<Gemm>(*state_, "run(GemmOperands)");
  state_->executable.run(bind(operands, state_->epilogue, state_->executable.recipe(), state_->gpu.ordinal()), stream);
}

void Plan::run(const ConvOperands& operands, Stream stream) const {
  problem_as<Conv2d>(*state_, "run(ConvOperands)");
  if (operands.weights.data != nullptr && operands.weights.layout != state_->packed_layout) {
    refuse("the weights were not packed for a layer with the type, channels, filter and groups of {}",
           describe(state_->problem));
  }
  state_->executable.run(bind(operands, state_->epilogue, state_->executable.recipe(), state_->gpu.ordinal()), stream);
}

PackedWeights Plan::pack(const void* weights, WeightLayout layout, void* packed, Stream stream) const {
  const Recipe recipe = packing_recipe(problem_as<Conv2d>(*state_, "pack()"), layout);
  Bindings bindings;
  bindings[Slot::input] = reinterpret_cast<u64>(weights);
  bindings[Slot::output] = reinterpret_cast<u64>(packed);
  check_pointers(bindings, recipe);
  Executable(recipe, *state_->compiler, state_->gpu, /*dependent_launch=*/false).run(bindings, stream);
  return {packed, state_->packed_layout};
}

std::size_t Plan::packed_weights_bytes() const {
  return geometry_of(problem_as<Conv2d>(*state_, "packed_weights_bytes()")).packed_weights_bytes;
}

DeviceQuantization Plan::upload(const Quantization& quantization) const {
  const Requantization derived = derive(state_->epilogue, quantization);
  const std::size_t bytes = derived.channels.size() * sizeof(Channel);
  const int ordinal = state_->gpu.ordinal();
  const RelaxedCaptureScope relaxed;
  const ContextScope context(ordinal);
  const Buffer channels = allocate_on_gpu(bytes);
  const OwnedStream stream = make_stream();
  driver().copy_to_device(channels.address, derived.channels.data(), bytes, stream.get());
  driver().synchronize(stream.get());
  return DeviceQuantization(std::make_shared<DeviceQuantization::State>(
      DeviceQuantization::State{state_->epilogue, ordinal, derived.scalars, channels}));
}

std::size_t Plan::workspace_bytes() const { return state_->executable.recipe().workspace_bytes; }
Source Plan::source() const { return state_->source; }
const std::string& Plan::config() const { return state_->config_name; }
const Problem& Plan::problem() const { return state_->problem; }

}  // namespace tilewright
