#include "tuner/runner.hpp"

#include "common/json_fields.hpp"
#include "generator/problem.hpp"

namespace tilewright {
namespace {

// A fair time allows for a GPU that others are using, and for a cost model that is far out.
constexpr double usual_least_fair_s = 5;
constexpr double fair_launches_per_replay = 100;

/// No model foresees how long kernels take under a debugger, a sanitizer or an emulator.
double least_fair_s() {
  const std::string text = path_from_environment("TILEWRIGHT_TIMEOUT_SECONDS");
  if (text.empty()) return usual_least_fair_s;
  const Json seconds = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!seconds.is_number() || seconds <= 0)
    refuse("TILEWRIGHT_TIMEOUT_SECONDS must be a positive number, not {}", quoted(Json(text)));
  return seconds;
}

}  // namespace

std::vector<Recipe> recipes_to_try(const Problem& problem, const std::vector<Config>& configs, const Target& target) {
  std::vector<Recipe> recipes = supporting_recipes(problem);
  for (const Config& config : configs) recipes.push_back(lower(problem, config, target));
  return recipes;
}

LocalRunner::LocalRunner(const Context& context, Problem problem, OnStart on_start)
    : state_(context.state()), problem_(std::move(problem)), on_start_(std::move(on_start)), machine_(context) {}

void LocalRunner::prepare(const std::vector<Config>& configs) {
  precompiler_.emplace(*state_.compiler, recipes_to_try(problem_, configs, state_.target));
}

Descriptor LocalRunner::take_turn() {
  const std::string uuid = uuid_of_gpu(state_.gpu.ordinal());
  try {
    // Not the temporary folder that the environment names, which differs from job to job.
    return lock_file(fmt::format("/tmp/tilewright-{}.lock", uuid));
  } catch (const Error& error) {
    std::call_once(warned_, state_.warn,
                   fmt::format("{}; another tuner on this GPU would disturb the times", error.what()));
    return Descriptor(-1);
  }
}

template <class Rig>
Descriptor LocalRunner::take_turn_with(std::optional<Rig>& rig) {
  if (!rig) {
    for (const Recipe& recipe : supporting_recipes(problem_)) state_.compiler->compile_all(recipe);
  }
  Descriptor turn = take_turn();
  if (!rig) {
    rig.emplace(machine_, problem_);
    driver().synchronize(machine_.stream());
  }
  return turn;
}

void LocalRunner::start(const Config& config, int replays) const {
  if (on_start_)
    on_start_(least_fair_s() +
              1e-6 * predicted_us(problem_, config, state_.target) * fair_launches_per_replay * replays);
}

std::optional<std::string> LocalRunner::check(const Config& config) {
  const Recipe recipe = lower(problem_, config, state_.target);
  try {
    state_.compiler->compile_all(recipe);
  } catch (const Error& error) {
    return error.what();
  }
  const Descriptor turn = take_turn_with(testbed_);
  start(config, 2);
  return testbed_->check(recipe);
}

double LocalRunner::time_us(const Config& config, TimingMethod method) {
  const Recipe recipe = lower(problem_, config, state_.target);
  state_.compiler->compile_all(recipe);
  const Descriptor turn = take_turn_with(stopwatch_);
  start(config, method.warmup + 6);
  return stopwatch_->time_us(recipe, method);
}

std::optional<double> LocalRunner::map_time_us(TimingMethod method) {
  const Descriptor turn = take_turn_with(stopwatch_);
  return stopwatch_->map_time_us(method);
}

}  // namespace tilewright
