#include "tuner/tune.hpp"

#include "generator/problem.hpp"
#include "runtime/nvrtc.hpp"
#include "tuner/precompiler.hpp"
#include "tuner/search.hpp"
#include "tuner/testbed.hpp"
#include "tuner/timing.hpp"

namespace tilewright {
namespace {

Provenance provenance(std::string driver) {
  return {TILEWRIGHT_VERSION, embedded_templates().hash, nvrtc_version(), std::move(driver)};
}

/// The search's laboratory, on a real GPU.
class Trials {
 public:
  Trials(const Context& context, const Problem& problem, const TuneOptions& options)
      : state_(context.state()), problem_(problem), options_(options), machine_(context) {}

  std::vector<std::optional<double>> screen(const std::vector<Config>& configs) {
    const std::vector<Recipe> recipes = lower_all(problem_, configs, state_.target);
    const Precompiler supporter(*state_.compiler, supporting_recipes(problem_));
    const Precompiler precompiler(*state_.compiler, recipes);
    // The operands and the reference are made while the first kernels compile.
    if (!testbed_) testbed_.emplace(machine_, problem_);
    if (!stopwatch_) stopwatch_.emplace(machine_, problem_);
    const std::size_t total = tried() + configs.size();
    std::vector<std::optional<double>> times;
    for (std::size_t i = 0; i < configs.size(); ++i) {
      try {
        times.push_back(screen_one(configs[i], recipes[i]));
      } catch (const Error& error) {
        fail("{}: {}", name_of(configs[i]), error.what());
      }
      if (options_.on_progress) options_.on_progress(tried(), total);
    }
    return times;
  }

  double measure(const Config& config) {
    return stopwatch_->time_us(lower(problem_, config, state_.target), {.warmup = options_.warmup});
  }

  std::vector<Trial> passed;
  std::vector<std::string> failures;

 private:
  [[nodiscard]] std::size_t tried() const { return passed.size() + failures.size(); }

  std::optional<double> screen_one(const Config& config, const Recipe& recipe) {
    std::optional<std::string> fault;
    try {
      for (const Launch& launch : recipe.launches) state_.compiler->image_of(launch.kernel);
    } catch (const Error& error) {
      fault = error.what();
    }
    if (!fault) fault = testbed_->check(recipe);
    if (!fault) {
      passed.push_back({name_of(config), stopwatch_->time_us(recipe, {.warmup = options_.warmup, .brief = true})});
      return passed.back().time_us;
    }
    failures.push_back(fmt::format("{}: {}", name_of(config), *fault));
    state_.warn(fmt::format("{}: {}", describe(problem_), failures.back()));
    return std::nullopt;
  }

  Context::State& state_;
  const Problem& problem_;
  const TuneOptions& options_;
  GpuMachine machine_;
  std::optional<Testbed> testbed_;
  std::optional<Stopwatch> stopwatch_;
};

}  // namespace

std::vector<Recipe> lower_all(const Problem& problem, const std::vector<Config>& configs, const Target& target) {
  std::vector<Recipe> recipes;
  recipes.reserve(configs.size());
  for (const Config& config : configs) recipes.push_back(lower(problem, config, target));
  return recipes;
}

Entry estimate(const Problem& problem, const Target& target, Compiler& compiler) {
  const Candidate best = rank(problem, target).front();
  for (const Launch& launch : lower(problem, best.config, target).launches) compiler.image_of(launch.kernel);
  return {key_of(target.device), problem, best.config, false, best.predicted_us, provenance("")};
}

TuneResult tune(const Context& context, const Problem& problem, const TuneOptions& options) {
  Context::State& state = context.state();
  const Problem key = canonical(problem);
  if (options.warmup < 0) refuse("warmup={} is negative", options.warmup);
  if (state.cache_file.empty()) refuse("there is no home folder for the default cache file; name one");
  require_updatable(state.cache_file);

  Trials trials(context, key, options);
  const std::optional<Timed> best =
      search(rank(key, state.target), options.effort,
             {.screen = [&](const std::vector<Config>& configs) { return trials.screen(configs); },
              .measure = [&](const Config& config) { return trials.measure(config); }});
  if (!best) fail("every candidate failed; the first was {}", trials.failures.front());
  state.record({key_of(state.gpu.device()), key, best->config, true, best->time_us, provenance(driver_version())});
  return {state.plan(key, best->config, Source::tuned), best->time_us, trials.passed, trials.failures};
}

}  // namespace tilewright
