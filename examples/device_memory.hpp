// The little of the CUDA runtime that the examples need.
#pragma once

#include <cuda_runtime.h>
#include <tilewright/tilewright.hpp>

#include <cstdio>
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

}  // namespace example
