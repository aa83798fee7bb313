// A GPU of this machine: its limits, its context and its memory.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/driver.hpp"

namespace tilewright {

int gpu_count();

/// The same in every process, whatever its ordinal is there.
std::string uuid_of_gpu(int ordinal);

/// The newest CUDA version that the driver supports, such as "13.0".
std::string driver_version();

/// Asks the driver, and makes no context. So the largest cluster is the architecture's, where a Gpu has the true one.
Device describe_gpu(int ordinal);

class Gpu {
 public:
  /// Without an ordinal: the device of this thread's context, or else the first.
  explicit Gpu(std::optional<int> ordinal);

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] const Device& device() const { return device_; }

 private:
  int ordinal_;
  Device device_;
};

/// Leaves the thread's context alone if it is on this GPU; else makes the primary one current for a while.
class ContextScope {
 public:
  /// Kernels need the context to last. On a GPU in exclusive mode, that locks a worker process out.
  enum class Retention { lasting, brief };

  explicit ContextScope(int ordinal, Retention retention = Retention::lasting);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  int ordinal_;
  bool is_brief_, pushes_;
};

/// Allows loading, allocating and freeing while some stream is being captured, which would otherwise end the capture.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope() { driver().exchange_capture_mode.unchecked(&mode_); }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
  ~RelaxedCaptureScope() { driver().exchange_capture_mode.unchecked(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Memory that is freed with the last copy.
struct Buffer {
  u64 address = 0;
  std::shared_ptr<void> owner;
};

/// In the current context.
Buffer allocate_on_gpu(std::size_t bytes);

/// Waits for the copy, and disturbs no stream capture.
Buffer upload_to_gpu(const void* data, std::size_t bytes, int ordinal);

}  // namespace tilewright
