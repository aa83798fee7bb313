// Compiles kernels on all cores, in the order given, while the caller uses those that are ready.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <vector>

#include "runtime/compiler.hpp"

namespace tilewright {

/// As `nice` counts. A tuner takes `soon` or `later`, so that no thread that times kernels waits for a core.
enum class Urgency { now = 0, soon = 10, later = 19 };

class Precompiler {
 public:
  /// Errors are left for whoever asks the compiler for that kernel next.
  Precompiler(Compiler& compiler, const std::vector<Recipe>& recipes, Urgency urgency = Urgency::soon);
  Precompiler(const Precompiler&) = delete;
  Precompiler& operator=(const Precompiler&) = delete;
  /// Waits only for the kernels that have been started.
  ~Precompiler();

  void add(const std::vector<Recipe>& recipes);

  /// Returns when each of their kernels has been compiled or has failed.
  void wait_for(const std::vector<Recipe>& recipes);

 private:
  void try_to_compile(const Kernel& kernel);
  std::optional<Kernel> take(const std::stop_token& stop);
  void work(const std::stop_token& stop);

  Compiler& compiler_;
  Urgency urgency_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Kernel> waiting_;
  std::unordered_set<std::string> sources_;  // Of all that were ever added.
  std::vector<std::jthread> threads_;        // Last, so that they stop first.
};

}  // namespace tilewright
