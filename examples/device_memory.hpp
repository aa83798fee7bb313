// The little of the CUDA runtime that the examples need.
#pragma once

#include <cuda_runtime.h>
#include <tilewright/tilewright.hpp>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

using DeviceMemory = std::shared_ptr<void>;

inline void warn(const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); }

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline DeviceMemory allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

template <class T>
DeviceMemory upload(const std::vector<T>& values) {
  DeviceMemory memory = allocate(values.size() * sizeof(T));
  check(cudaMemcpy(memory.get(), values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}

template <class T>
std::vector<T> download(const DeviceMemory& memory, std::size_t count) {
  std::vector<T> values(count);
  check(cudaMemcpy(values.data(), memory.get(), count * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

/// The median time of what `work` queues, over several calls after the first.
inline float median_ms(const std::function<void(cudaStream_t)>& work) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  std::vector<cudaEvent_t> events(12);
  for (cudaEvent_t& event : events) {
    check(cudaEventCreate(&event));
    work(stream);
    check(cudaEventRecord(event, stream));
  }
  check(cudaStreamSynchronize(stream));
  std::vector<float> times(events.size() - 1);
  for (std::size_t i = 0; i < times.size(); ++i) check(cudaEventElapsedTime(&times[i], events[i], events[i + 1]));
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// What `work` queues, as a CUDA graph.
class Graph {
 public:
  explicit Graph(const std::function<void(cudaStream_t)>& work) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamCreate(&stream_));
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    work(stream_);
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphInstantiate(&executable_, graph));
  }

  [[nodiscard]] float replay_ms() const {
    return median_ms([&](cudaStream_t stream) { check(cudaGraphLaunch(executable_, stream)); });
  }

 private:
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace example
