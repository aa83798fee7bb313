#include <algorithm>
#include <cstdio>
#include <ranges>

#include "cache/files.hpp"
#include "cache/recording.hpp"
#include "generator/generator.hpp"
#include "generator/problem.hpp"
#include "generator/roofline.hpp"
#include "runtime/precompiler.hpp"
#include "runtime/state.hpp"

namespace tilewright {
namespace {

constexpr std::size_t remembered_plans = 4096;

/// The program may change its working folder later.
std::filesystem::path anchored(const std::filesystem::path& path) { return path.empty() ? path : absolute(path); }

void print_warning(const std::string& message) { std::fprintf(stderr, "tilewright: warning: %s\n", message.c_str()); }

}  // namespace

Context::State::State(const ContextOptions& options)
    : warn(options.on_warning ? options.on_warning : print_warning),
      gpu(options.device),
      target(make_target(gpu.device(), options.workspace_limit_bytes)),
      cache_file(anchored(cache_file_of(options.cache))),
      dependent_launch(options.dependent_launch),
      compiler(
          std::make_shared<Compiler>(gpu.device().architecture, store_folder(), warn, kernels_of_pack(options.cache))),
      cache_name_(anchored(options.cache)),
      recording_(anchored(options.record.empty() ? path_from_environment("TILEWRIGHT_RECORD") : options.record)) {
  if (options.extend_pack) compiler->extend_pack();
}

std::shared_ptr<const Cache> Context::State::cache() {
  // The handler is the caller's code, and must not run under the lock.
  std::vector<std::string> warnings;
  std::unique_lock lock(mutex_);
  if (!cache_) {
    cache_ = std::make_shared<Cache>(
        read_cache_or_defaults(cache_name_, [&](const std::string& message) { warnings.push_back(message); }));
  }
  std::shared_ptr<const Cache> result = cache_;
  lock.unlock();
  for (const std::string& message : warnings) warn(message);
  return result;
}

Target Context::State::calibrated_target() { return calibrated(target, cache()->models); }

Choice Context::State::choose(const Problem& problem) {
  std::function<bool(const Recipe&)> is_available;
  if (compiler->has_pack()) is_available = [&](const Recipe& recipe) { return compiler->can_provide(recipe); };
  return tilewright::choose(*cache(), problem, target, warn, is_available);
}

Plan Context::State::load(const Problem& problem, const Choice& choice, Recipe recipe) {
  return Plan(std::make_shared<Plan::State>(Plan::State{
      problem, epilogue_of(problem), choice.source, name_of(choice.config),
      Executable(std::move(recipe), *compiler, gpu, dependent_launch), packed_layout_key(problem), gpu, compiler}));
}

std::optional<Plan> Context::State::remembered(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = plans_.find(key);
  return found == plans_.end() ? std::nullopt : std::optional(found->second);
}

Context::State::Draft Context::State::draft(const Problem& problem) {
  const std::shared_ptr<const Cache> used = cache();
  try {
    if (!recording_.empty()) add_to_recording(recording_, problem);
  } catch (const Error& error) {
    warn(fmt::format("TILEWRIGHT_RECORD: {}", error.what()));
  }
  const Choice choice = choose(problem);
  return {problem, choice, lower(choice.problem, choice.config, target), used};
}

Plan Context::State::finish(Draft draft) {
  Plan made = load(draft.problem, draft.choice, std::move(draft.recipe));
  const std::scoped_lock lock(mutex_);
  if (plans_.size() >= remembered_plans) plans_.clear();
  if (draft.cache == cache_) plans_.emplace(describe(draft.problem), made);
  return made;
}

Plan Context::State::plan(const Problem& problem, const Choice& choice) {
  return load(problem, choice, lower(choice.problem, choice.config, target));
}

Plan Context::State::plan(const Problem& problem) {
  const std::optional<Plan> known = remembered(describe(problem));
  return known ? *known : finish(draft(problem));
}

std::vector<Plan> Context::State::plan_all(std::span<const Problem> problems, const std::vector<Recipe>& packers) {
  Precompiler precompiler(*compiler, packers, Urgency::now);
  std::map<std::string, Plan> made;
  std::map<std::string, Draft> drafts;
  for (const Problem& problem : problems) {
    const std::string key = describe(problem);
    if (const std::optional<Plan> known = remembered(key)) {
      made.emplace(key, *known);
    } else if (!drafts.contains(key)) {
      precompiler.add({drafts.emplace(key, draft(problem)).first->second.recipe});
    }
  }
  // Only this thread calls the driver, because it may be capturing a stream.
  for (const Recipe& packer : packers) compiler->compile_all(packer);
  for (auto& [key, each] : drafts) made.emplace(key, finish(std::move(each)));
  std::vector<Plan> plans;
  plans.reserve(problems.size());
  for (const Problem& problem : problems) plans.push_back(made.at(describe(problem)));
  return plans;
}

void Context::State::record(std::span<const Entry> entries) {
  add_to_cache(cache_file, entries);
  const std::scoped_lock lock(mutex_);
  plans_.clear();
  cache_.reset();
}

Context::Context(const ContextOptions& options) : state_(std::make_shared<State>(options)) {}

Plan Context::plan(const Problem& problem) const { return state_->plan(canonical(problem)); }

std::vector<Plan> Context::plan_all(std::span<const Problem> problems,
                                    std::span<const std::optional<WeightLayout>> layouts) const {
  if (!layouts.empty() && layouts.size() != problems.size())
    refuse("there are {} layouts for {} problems", layouts.size(), problems.size());
  std::vector<Problem> keys(problems.size());
  std::ranges::transform(problems, keys.begin(), [](const Problem& each) { return canonical(each); });
  std::vector<Recipe> packers;
  for (const auto& [key, layout] : std::views::zip(keys, layouts)) {
    if (auto packer = layout ? packing_recipe(key, *layout) : std::nullopt) packers.push_back(std::move(*packer));
  }
  return state_->plan_all(keys, packers);
}

Estimate Context::estimate(const Problem& problem) const {
  const Problem key = canonical(problem);
  const Choice choice = state_->choose(key);
  const Target target = state_->calibrated_target();
  const double bytes_per_us = roofline_of(key, target.device).peak_bytes_per_us;
  const double output_bytes = work_of(key).written * bits_of(epilogue_of(key).out) / 8;
  const std::optional<Recipe> packing = packing_recipe(key, WeightLayout::krsc);
  const i64 packed_bytes = packing ? operand_for(packing->operands, Operand::output).bytes : 0;
  return {.config = name_of(choice.config),
          .source = choice.source,
          .time_us = choice.measured_us.value_or(predicted_us(choice.problem, choice.config, target)),
          .output_us = output_bytes / bytes_per_us,
          .weights_us = double(packed_bytes) / bytes_per_us,
          .packed_weights_bytes = std::size_t(packed_bytes)};
}

int Context::device() const { return state_->gpu.ordinal(); }

int Context::architecture() const { return state_->target.device.architecture; }

}  // namespace tilewright
