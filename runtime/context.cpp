#include "generator/generator.hpp"
#include "generator/problem.hpp"
#include "runtime/state.hpp"

namespace tilewright {
namespace {

constexpr std::size_t remembered_plans = 4096;

}  // namespace

Context::State::State(const ContextOptions& options)
    : warn(options.on_warning ? options.on_warning : [](const std::string& /*message*/) {}),
      gpu(options.device),
      target(make_target(gpu.device(), options.workspace_limit_bytes)),
      cache_file(options.cache.empty() ? default_cache_file() : std::filesystem::absolute(options.cache)),
      dependent_launch(options.dependent_launch),
      compiler(std::make_shared<Compiler>(gpu.device().architecture, CubinStore(store_folder(), warn))),
      cache_is_named_(!options.cache.empty()) {}

Context::State::Entries Context::State::entries() {
  // The handler is the caller's code, and must not run under the lock.
  std::vector<std::string> warnings;
  std::unique_lock lock(mutex_);
  if (!entries_) {
    entries_ = std::make_shared<std::vector<Entry>>();
    try {
      if (std::error_code ignored; cache_is_named_ || std::filesystem::exists(cache_file, ignored)) {
        entries_ = std::make_shared<std::vector<Entry>>(
            read_cache(cache_file, [&](const std::string& message) { warnings.push_back(message); }));
      }
    } catch (const InputError& error) {
      warnings.push_back(fmt::format("{}; going on with the cost model", error.what()));
    }
  }
  Entries result = entries_;
  lock.unlock();
  for (const std::string& message : warnings) warn(message);
  return result;
}

Choice Context::State::choose(const Problem& problem) { return tilewright::choose(*entries(), problem, target, warn); }

Plan Context::State::plan(const Problem& problem, const Config& config, Source source) {
  return Plan(std::make_shared<Plan::State>(
      Plan::State{problem, epilogue_of(problem), source, name_of(config),
                  Executable(lower(problem, config, target), *compiler, gpu, dependent_launch),
                  packed_layout_key(problem), gpu, compiler}));
}

Plan Context::State::plan(const Problem& problem) {
  const std::string key = describe(problem);
  const Entries used = entries();
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  }
  const Choice choice = tilewright::choose(*used, problem, target, warn);
  Plan made = plan(problem, choice.config, choice.source);
  const std::lock_guard lock(mutex_);
  if (plans_.size() >= remembered_plans) plans_.clear();
  if (used == entries_) plans_.emplace(key, made);
  return made;
}

void Context::State::record(const Entry& entry) {
  add_to_cache(cache_file, entry);
  const std::lock_guard lock(mutex_);
  plans_.clear();
  if (!entries_) return;
  auto updated = std::make_shared<std::vector<Entry>>(*entries_);
  std::erase_if(*updated, [&](const Entry& old) { return old.device == entry.device && old.problem == entry.problem; });
  updated->push_back(entry);
  entries_ = std::move(updated);
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<State>(options)) {}

Plan Context::plan(const Problem& problem) const { return state_->plan(canonical(problem)); }

}  // namespace tilewright
