// tilewright tune
#include "tuner/tune.hpp"

#include <chrono>

#include "cache/choice.hpp"
#include "runtime/nvrtc.hpp"
#include "runtime/state.hpp"
#include "tuner/cli/commands.hpp"

namespace tilewright::cli {
namespace {

Json tuned_row(const NamedProblem& named, const std::string& config, Source source, double time_us) {
  Json row = row_for(named);
  row.update({{"config", config}, {"source", name_of(source)}, {"measured", source != Source::model}});
  put_time(row, named.problem, time_us);
  return row;
}

}  // namespace

bool run_tune(const Options& options) {
  const std::vector<NamedProblem> problems = read_workloads(options.workloads);
  const std::filesystem::path cache =
      options.cache.empty() ? default_cache_file() : std::filesystem::path(options.cache);
  if (cache.empty()) refuse("there is no home folder for the default cache file; name one with --cache");
  require_updatable(cache);
  const Target target = target_of(options);
  nvrtc_version();  // Without NVRTC, stop before the first problem.
  const std::vector<Entry> entries = exists(cache) ? read_cache(cache, warn) : std::vector<Entry>();
  std::optional<Context> context;
  std::optional<Compiler> compiler;
  if (options.target.empty()) {
    context = make_context(options);
  } else {
    compiler.emplace(target.device.architecture, CubinStore(store_folder(), warn));
  }

  Results results(options.json, {name_column(problems),
                                 {"us", "us", 10},
                                 {"tops", "TOP/s", 8},
                                 {"source", "source", -7},
                                 {"candidates", "tried", 5},
                                 {"config", "config", -1}});
  const bool ok = for_each_problem(problems, results, [&](const NamedProblem& named, const Progress& progress) {
    // An estimate never replaces a measurement, even a stale one.
    const Choice known = choose(entries, named.problem, target, warn);
    if (known.measured_us && (compiler || (known.source == Source::tuned && !options.force))) {
      results.print(tuned_row(named, name_of(known.config), known.source, *known.measured_us));
      return true;
    }
    if (compiler) {
      const Entry entry = estimate(named.problem, target, *compiler);
      add_to_cache(cache, entry);
      results.print(tuned_row(named, name_of(entry.config), Source::model, entry.time_us));
      return true;
    }
    const auto start = std::chrono::steady_clock::now();
    const TuneResult result = tune(
        *context, named.problem,
        {options.effort, options.warmup, [&](std::size_t done, std::size_t total) { progress.show(done, total); }});
    Json row = tuned_row(named, result.plan.config(), Source::tuned, result.time_us);
    const auto elapsed =
        std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
    row.update(
        {{"candidates", result.trials.size() + result.failures.size()}, {"tuning_s", double(elapsed.count()) / 1000}});
    if (options.trials) {
      for (const Trial& trial : result.trials) row["trials"][trial.config] = rounded_us(trial.time_us);
    }
    if (!result.failures.empty()) row["failures"] = result.failures;
    results.print(row);
    return result.failures.empty();
  });
  if (exists(cache)) {
    fmt::print(stderr, "{} for {} are in {}\n", compiler ? "Estimates (not measured)" : "Results", target.device.name,
               printable(cache.string()));
  }
  return ok;
}

}  // namespace tilewright::cli
