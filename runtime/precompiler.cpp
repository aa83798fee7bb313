#include "runtime/precompiler.hpp"

#include <sched.h>
#include <unistd.h>

#include <utility>

namespace tilewright {
namespace {

/// How many kernels can compile at once, leaving a core to feed the GPU.
int compile_threads() {
  // A job scheduler may have given the process only some of the machine's cores.
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  return std::max(CPU_COUNT(&allowed) - 1, 2);
}

}  // namespace

Precompiler::Precompiler(Compiler& compiler, const std::vector<Recipe>& recipes, Urgency urgency)
    : compiler_(compiler), urgency_(urgency) {
  add(recipes);
}

Precompiler::~Precompiler() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void Precompiler::add(const std::vector<Recipe>& recipes) {
  const std::scoped_lock lock(mutex_);
  for (const Recipe& recipe : recipes) {
    for (const Launch& launch : recipe.launches) {
      if (sources_.insert(launch.kernel.source).second) waiting_.push_back(launch.kernel);
    }
  }
  while (threads_.size() < std::min<std::size_t>(compile_threads(), sources_.size()))
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  added_.notify_all();
}

void Precompiler::wait_for(const std::vector<Recipe>& recipes) {
  for (const Recipe& recipe : recipes) {
    for (const Launch& launch : recipe.launches) try_to_compile(launch.kernel);
  }
}

void Precompiler::try_to_compile(const Kernel& kernel) try { compiler_.image_of(kernel); } catch (...) {
  return;
}

std::optional<Kernel> Precompiler::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  added_.wait(lock, stop, [&] { return !waiting_.empty(); });
  if (stop.stop_requested()) return std::nullopt;
  Kernel kernel = std::move(waiting_.front());
  waiting_.pop_front();
  return kernel;
}

void Precompiler::work(const std::stop_token& stop) {
  std::ignore = nice(std::to_underlying(urgency_));  // On Linux this lowers the thread alone.
  while (const std::optional<Kernel> kernel = take(stop)) try_to_compile(*kernel);
}

}  // namespace tilewright
