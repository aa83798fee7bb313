#include "generator/problem.hpp"
#include "runtime/gpu.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/worker.hpp"

namespace tilewright::cli {

bool run_worker(const Options& /*options*/) {
  serve_as_worker();
  return true;
}

ContextOptions context_options(const Options& options) {
  return {.cache = options.cache,
          .device = options.device,
          .workspace_limit_bytes = options.workspace_limit_bytes,
          .dependent_launch = !options.no_dependent_launch,
          .on_warning = warn};
}

Target target_of(const Options& options) {
  if (!options.target.empty()) return make_target(device_named(options.target), options.workspace_limit_bytes);
  try {
    return make_target(Gpu(options.device).device(), options.workspace_limit_bytes);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail("{}; to work without one, name a GPU, as in --target h100", error.what());
  }
}

void require_readable_cache(const Options& options) {
  if (!options.cache.empty()) read_cache(options.cache, ignore_warning);
}

std::filesystem::path updatable_cache(const Options& options) {
  std::filesystem::path cache = cache_file_of(options.cache);
  if (cache.empty()) refuse("there is no home folder for the default cache file; name one with --cache");
  require_updatable(cache);
  return cache;
}

std::vector<Candidate> selected_candidates(const Options& options, const Problem& problem, const Target& target) {
  std::vector<Candidate> candidates = matching(options.config.empty() ? "*" : options.config, problem, target);
  candidates.resize(std::min(candidates.size(), options.top));
  return candidates;
}

Column name_column(const std::vector<NamedProblem>& problems) {
  std::size_t width = 7;
  for (const NamedProblem& each : problems) width = std::clamp<std::size_t>(each.name.size(), width, 60);
  return {"name", "problem", -int(width)};
}

Json row_for(const NamedProblem& named) { return {{"workload", named.workload}, {"name", named.name}}; }

Json row_for(const NamedProblem& named, const Entry& entry) {
  Json row = row_for(named);
  row.update({{"config", name_of(entry.config)}, {"source", name_of(source_of(entry))}, {"measured", entry.measured}});
  put_time(row, named.problem, entry.time_us);
  return row;
}

void put_time(Json& row, const Problem& problem, double time_us) {
  row["us"] = rounded_us(time_us);
  row["tops"] = time_us == 0 ? 0 : std::round(operations(problem) / time_us * 1e-4) / 100;
}

bool for_each_problem(const std::vector<NamedProblem>& problems, Results& results,
                      const std::function<bool(const NamedProblem&, const Progress&)>& work) {
  if (problems.empty()) warn("the workload has no problems");
  bool all_done = true;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    try {
      all_done = work(problems[i], Progress(i, problems.size(), problems[i].name)) && all_done;
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      complain("error", fmt::format("{}: {}", problems[i].name, error.what()));
      Json row = row_for(problems[i]);
      row.update({{"ok", false}, {"error", error.what()}});
      results.print(row);
      all_done = false;
    }
  }
  return all_done;
}

}  // namespace tilewright::cli
