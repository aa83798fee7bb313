#include "tuner/machine.hpp"

namespace tilewright {

GpuMachine::GpuMachine(const Context& context)
    : context_(context), scope_(context.state().gpu.ordinal()), stream_(make_stream()) {}

void GpuMachine::set(u64 address, unsigned char value, std::size_t bytes) {
  driver().set_bytes(address, value, bytes, stream());
}

void GpuMachine::write(u64 address, const void* from, std::size_t bytes) {
  driver().copy_to_device(address, from, bytes, stream());
  driver().synchronize(stream());
}

void GpuMachine::read(void* to, u64 address, std::size_t bytes) {
  driver().copy_to_host(to, address, bytes, stream());
  driver().synchronize(stream());
}

void GpuMachine::run(const Recipe& recipe, const Bindings& bindings) { load(recipe).run(bindings, stream()); }

Executable GpuMachine::load(const Recipe& recipe) const {
  Context::State& state = context_.state();
  return {recipe, *state.compiler, state.gpu, state.dependent_launch};
}

}  // namespace tilewright
