#include "runtime/bindings.hpp"
#include "runtime/state.hpp"

namespace tilewright {

void Plan::run(const GemmOperands& operands, Stream stream) const {
  const Executable& executable = state_->executable;
  executable.run(bind(operands, state_->epilogue, executable.recipe(), executable.ordinal()), stream);
}

DeviceQuantization Plan::upload(const Quantization& quantization) const {
  const Requantization derived = derive(state_->epilogue, quantization);
  const std::size_t bytes = derived.channels.size() * sizeof(Channel);
  const int ordinal = state_->executable.ordinal();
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
