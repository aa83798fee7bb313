// Compiles kernels on all cores, in the order given, while the caller uses those that are ready.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "runtime/compiler.hpp"

namespace tilewright {

/// How many kernels can compile at once, leaving a core to feed the GPU.
int compile_threads();

class Precompiler {
 public:
  /// Errors are left for whoever asks the compiler for that kernel next.
  Precompiler(Compiler& compiler, const std::vector<Recipe>& recipes);

 private:
  std::vector<Kernel> kernels_;
  std::atomic<std::size_t> next_ = 0;
  std::vector<std::jthread> threads_;  // Last, so that they stop first.
};

}  // namespace tilewright
