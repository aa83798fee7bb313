// GPU memory for the tensors that ONNX Runtime owns, and the copies to and from it.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "onnxruntime/plugin/api.hpp"
#include "runtime/gpu.hpp"

namespace tilewright::onnx {

/// It keeps what is freed, because the driver's calls are slow and wait for the whole GPU. Runs then get the same
/// addresses again, and so replay their CUDA graphs. No work is pending on a freed block, as every run waits for its
/// own.
class GpuAllocator : public OrtAllocator {
 public:
  /// `info` must outlive it.
  explicit GpuAllocator(const OrtMemoryInfo* info);

 private:
  using Blocks = std::multimap<std::size_t, Buffer>;  // By their bytes.

  void* allocate(std::size_t bytes);
  void release(void* address);
  void free_idle_blocks();

  const OrtMemoryInfo* info_;
  std::mutex mutex_;
  Blocks idle_;
  std::map<void*, Blocks::value_type> lent_;
  std::size_t lent_bytes_ = 0, idle_bytes_ = 0, most_lent_bytes_ = 0;
};

/// The inputs of one run, in GPU memory. ONNX Runtime leaves the result of a node that ran on the CPU in host memory,
/// even after a MemcpyFromHost (its pull request 27272). Those are copied, on the calling thread's stream.
class GpuInputs {
 public:
  GpuInputs(const Ort::KernelContext& run, Ort::ConstMemoryInfo gpu) : run_(run), gpu_(std::move(gpu)) {}

  const void* address_of(const Ort::ConstValue& input);

 private:
  const Ort::KernelContext& run_;
  Ort::ConstMemoryInfo gpu_;
  std::optional<Ort::Allocator> allocator_;
  std::vector<Ort::MemoryAllocation> copies_;
};

/// The elements of an int64 tensor, wherever it is.
std::vector<std::int64_t> read_list(const Ort::ConstValue& list);

/// It has no state, so one serves all sessions.
OrtDataTransferImpl* data_transfer();

}  // namespace tilewright::onnx
