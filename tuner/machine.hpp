// Something that can run recipes: a GPU here, and the CPU twin in the tests. Operations happen in order.
#pragma once

#include "runtime/state.hpp"

namespace tilewright {

class Machine {
 public:
  virtual ~Machine() = default;

  /// Aligned to 256 bytes.
  virtual Buffer allocate(std::size_t bytes) = 0;
  virtual void set(u64 address, unsigned char value, std::size_t bytes) = 0;
  virtual void write(u64 address, const void* from, std::size_t bytes) = 0;
  /// Waits for all that came before.
  virtual void read(void* to, u64 address, std::size_t bytes) = 0;
  virtual void run(const Recipe& recipe, const Bindings& bindings) = 0;
};

/// Works on a stream of its own, and belongs to the thread that made it.
class GpuMachine final : public Machine {
 public:
  explicit GpuMachine(const Context& context);

  Buffer allocate(std::size_t bytes) override { return allocate_on_gpu(bytes); }
  void set(u64 address, unsigned char value, std::size_t bytes) override;
  void write(u64 address, const void* from, std::size_t bytes) override;
  void read(void* to, u64 address, std::size_t bytes) override;
  void run(const Recipe& recipe, const Bindings& bindings) override;

  [[nodiscard]] Executable load(const Recipe& recipe) const;
  [[nodiscard]] CUstream stream() const { return stream_.get(); }

 private:
  Context context_;
  ContextScope scope_;
  OwnedStream stream_;
};

}  // namespace tilewright
