#include "tuner/tune.hpp"

#include <cmath>

#include "generator/problem.hpp"
#include "runtime/nvrtc.hpp"
#include "tuner/search.hpp"

namespace tilewright {
namespace {

Provenance provenance(std::string driver) {
  return {TILEWRIGHT_VERSION, embedded_templates().hash, nvrtc_version(), std::move(driver)};
}

/// The search's laboratory, on a real GPU.
struct Trials {
  Station& station;
  const Problem& problem;
  const TuneOptions& options;
  const WarningHandler& warn;
  std::vector<Trial> passed{};
  std::vector<std::string> failures{};

  std::vector<std::optional<double>> screen(const std::vector<Config>& configs) {
    station.prepare(configs);
    const std::size_t before = passed.size() + failures.size();
    std::vector<std::optional<double>> times;
    for (const Config& config : configs) {
      const std::optional<double> time_us = times.emplace_back(try_out(config, true));
      if (time_us) passed.push_back({name_of(config), *time_us});
      if (options.on_progress) options.on_progress(before + times.size(), before + configs.size());
    }
    return times;
  }

  std::optional<double> try_out(const Config& config, bool first) {
    std::optional<std::string> fault;
    try {
      if (first) fault = station.check(config);
      if (!fault) return station.time_us(config, {.warmup = options.warmup, .brief = first});
    } catch (const CandidateError& error) {
      fault = error.what();
    } catch (const Error& error) {
      fail("{}: {}", name_of(config), error.what());
    }
    warn(fmt::format("{}: {}", describe(problem), failures.emplace_back(name_of(config) + ": " + *fault)));
    return std::nullopt;
  }
};

}  // namespace

Entry estimate(const Problem& problem, const Target& target, Compiler& compiler) {
  const Candidate best = rank(problem, target).front();
  compiler.compile_all(lower(problem, best.config, target));
  return {key_of(target.device), problem, best.config, false, best.predicted_us, provenance("")};
}

Tuned tune_at(Station& station, const Problem& problem, const Target& target, const TuneOptions& options,
              const WarningHandler& warn) {
  const Provenance made_by = provenance(driver_version());
  Trials trials{station, problem, options, warn};
  const std::optional<Timed> best =
      search(rank(problem, target), options.effort,
             {.screen = [&](const std::vector<Config>& configs) { return trials.screen(configs); },
              .measure = [&](const Config& config) { return trials.try_out(config, false).value_or(INFINITY); },
              .specializes = can_specialize(problem)});
  if (!best || std::isinf(best->time_us))
    fail("no candidate worked; the first to fail was {}", trials.failures.front());
  return {{key_of(target.device), problem, best->config, true, best->time_us, made_by}, trials.passed, trials.failures};
}

TuneResult tune(const Context& context, const Problem& problem, const TuneOptions& options) {
  Context::State& state = context.state();
  const Problem key = canonical(problem);
  if (options.warmup < 0) refuse("warmup={} is negative", options.warmup);
  if (state.cache_file.empty()) refuse("there is no home folder for the default cache file; name one");
  require_updatable(state.cache_file);

  LocalStation station(context, key);
  const auto [entry, trials, failures] = tune_at(station, key, state.target, options, state.warn);
  state.record(entry);
  return {state.plan(key, {entry.config, Source::tuned, entry.time_us, key}), entry.time_us, trials, failures};
}

}  // namespace tilewright
