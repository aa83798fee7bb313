#include "tuner/precompiler.hpp"

#include <sched.h>
#include <unistd.h>

#include <set>
#include <string_view>

#include "tilewright/error.hpp"

namespace tilewright {

int compile_threads() {
  // A job scheduler may have given the process only some of the machine's cores.
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  return std::max(CPU_COUNT(&allowed) - 1, 2);
}

Precompiler::Precompiler(Compiler& compiler, const std::vector<Recipe>& recipes) {
  std::set<std::string_view> seen;
  for (const Recipe& recipe : recipes) {
    for (const Launch& launch : recipe.launches) {
      if (seen.insert(launch.kernel.source).second) kernels_.push_back(launch.kernel);
    }
  }
  const auto work = [this, &compiler](const std::stop_token& stop) {
    // On Linux this lowers the thread alone. A thread that times kernels, here or in another tuner, must not wait.
    std::ignore = nice(10);
    for (std::size_t i = next_++; i < kernels_.size() && !stop.stop_requested(); i = next_++) {
      try {
        compiler.image_of(kernels_[i]);
      } catch (const Error&) {
        continue;
      }
    }
  };
  while (threads_.size() < std::min<std::size_t>(compile_threads(), kernels_.size())) threads_.emplace_back(work);
}

}  // namespace tilewright
