// tilewright bench and tilewright verify
#include "runtime/nvrtc.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/precompiler.hpp"
#include "tuner/testbed.hpp"
#include "tuner/timing.hpp"
#include "tuner/tune.hpp"

namespace tilewright::cli {
namespace {

/// The configs that the options ask for, with their kernels compiling in the background.
struct Subjects {
  std::vector<Config> configs;
  std::string source = "chosen";
  std::vector<Recipe> recipes;
  std::optional<Precompiler> precompiler;

  Subjects(const Options& options, Context::State& state, const Problem& problem) {
    if (options.config.empty() && options.top == SIZE_MAX) {
      const Choice choice = state.choose(problem);
      configs = {choice.config};
      source = name_of(choice.source);
    } else {
      for (const Candidate& each : selected_candidates(options, problem, state.target)) configs.push_back(each.config);
    }
    recipes = lower_all(problem, configs, state.target);
    precompiler.emplace(*state.compiler, recipes);
  }
};

Context checked_context(const Options& options) {
  require_readable_cache(options);
  Context context = make_context(options);
  nvrtc_version();  // Without NVRTC, stop before the first problem.
  return context;
}

}  // namespace

bool run_bench(const Options& options) {
  const std::vector<NamedProblem> problems = read_workloads(options.workloads);
  const Context context = checked_context(options);
  GpuMachine machine(context);
  std::vector<Column> columns{name_column(problems),
                              {"us", "us", 10},
                              {"tops", "TOP/s", 8},
                              {"source", "source", -7},
                              {"config", "config", -1}};
  if (std::any_of(problems.begin(), problems.end(),
                  [](const NamedProblem& each) { return std::holds_alternative<SparseConv>(each.problem); }))
    columns.insert(columns.begin() + 3, {"map_us", "map us", 9});
  Results results(options.json, columns);
  return for_each_problem(problems, results, [&](const NamedProblem& named, const Progress& progress) {
    const Subjects subjects(options, context.state(), named.problem);
    Stopwatch stopwatch(machine, named.problem);
    const std::optional<double> map_us = stopwatch.map_time_us({options.warmup, options.brief});
    for (std::size_t i = 0; i < subjects.configs.size(); ++i) {
      progress.show(i, subjects.configs.size());
      Json row = row_for(named);
      row.update({{"config", name_of(subjects.configs[i])}, {"source", subjects.source}});
      put_time(row, named.problem, stopwatch.time_us(subjects.recipes[i], {options.warmup, options.brief}));
      if (map_us) row["map_us"] = rounded_us(*map_us);
      row["workspace_bytes"] = subjects.recipes[i].workspace_bytes;
      results.print(row);
    }
    return true;
  });
}

bool run_verify(const Options& options) {
  const std::vector<NamedProblem> problems = read_workloads(options.workloads);
  const Context context = checked_context(options);
  GpuMachine machine(context);
  Results results(options.json,
                  {name_column(problems), {"ok", "ok", -3}, {"checked", "checked", 7}, {"config", "config", -1}});
  return for_each_problem(problems, results, [&](const NamedProblem& named, const Progress& progress) {
    const Subjects subjects(options, context.state(), named.problem);
    Testbed testbed(machine, named.problem);
    std::vector<std::string> failures;
    for (std::size_t i = 0; i < subjects.configs.size(); ++i) {
      progress.show(i, subjects.configs.size());
      const std::string config = name_of(subjects.configs[i]);
      std::optional<std::string> fault;
      try {
        fault = testbed.check(subjects.recipes[i]);
      } catch (const Error& error) {
        fail("{}: {}", config, error.what());
      }
      if (fault) complain("error", named.name + ": " + failures.emplace_back(config + ": " + *fault));
    }
    Json row = row_for(named);
    row.update({{"ok", failures.empty()}, {"checked", subjects.configs.size()}});
    if (subjects.configs.size() == 1)
      row.update({{"config", name_of(subjects.configs.front())}, {"source", subjects.source}});
    if (!failures.empty()) row["failures"] = failures;
    results.print(row);
    return failures.empty();
  });
}

}  // namespace tilewright::cli
