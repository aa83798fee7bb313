// tilewright tune
#include "tuner/tune.hpp"

#include <chrono>
#include <map>
#include <set>

#include "generator/problem.hpp"
#include "runtime/nvrtc.hpp"
#include "tuner/cli/worker.hpp"
#include "tuner/search.hpp"

namespace tilewright::cli {
namespace {

constexpr std::size_t problems_ahead = 3;

/// Every N-th problem. Shard N is shard 0, so that jobs may count from either.
std::vector<NamedProblem> shard_of(const std::vector<NamedProblem>& problems, int index, int count) {
  if (count < 1 || index < 0 || index > count)
    refuse("--shard {}/{} is not I/N with I from 0 or 1 up to N", index, count);
  std::vector<NamedProblem> share;
  for (std::size_t i = index % count; i < problems.size(); i += count) share.push_back(problems[i]);
  return share;
}

Target target_with_model(const Options& options, const std::filesystem::path& cache) {
  const Target target = target_of(options);
  // The file's faults are told when its entries are read.
  const std::vector<CostModel> models = read_cache_or_defaults(cache, ignore_warning).models;
  if (own_model(models, target.device) == nullptr) {
    complain("note", fmt::format("{} has no cost model for {}. `tilewright calibrate` on that GPU fits one, for the "
                                 "problems that are not tuned",
                                 cache.string(), target.device.name));
  }
  return calibrated(target, models);
}

class Tuner {
 public:
  Tuner(const Options& options, std::filesystem::path cache)
      : options_(options), cache_(std::move(cache)), target_(target_with_model(options, cache_)), worker_(options) {
    // Without NVRTC, stop before the first problem.
    if (estimates()) {
      nvrtc_version();
    } else {
      require_nvrtc();
    }
    known_ = read_known_entries(cache_, target_.device, warn);
  }

  Json run(const NamedProblem& named, const Progress& progress) {
    if (const Entry* entry = settled(named.problem)) return row_for(named, *entry);
    if (estimates()) return row_for(named, record({estimate(named.problem, target_, compiler_)}));
    const auto start = std::chrono::steady_clock::now();
    // The worker would otherwise compile a second time what is under way here.
    if (const auto started = compiling_.extract(describe(named.problem))) ahead_.wait_for(started.mapped());
    worker_.take_up(named.problem);
    const Tuned tuned = tune_at(
        worker_, named.problem, target_,
        {options_.effort, options_.warmup, [&](std::size_t done, std::size_t total) { progress.show(done, total); }},
        warn, known_[describe(named.problem)]);
    Json row = row_for(named, record(tuned.entries));
    const auto elapsed =
        std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start);
    row.update(
        {{"candidates", tuned.trials.size() + tuned.failures.size()}, {"tuning_s", double(elapsed.count()) / 1000}});
    if (options_.trials) {
      for (const Trial& trial : tuned.trials) row["trials"][trial.config] = rounded_us(trial.time_us);
    }
    if (!tuned.failures.empty()) row["failures"] = tuned.failures;
    return row;
  }

  /// Compiles the problem's first candidates into the store, on the cores that the worker leaves idle.
  void look_ahead_to(const Problem& problem) {
    if (estimates() || settled(problem) != nullptr) return;
    try {
      const std::vector<Config> configs = shortlist(rank(problem, target_), options_.effort);
      ahead_.add(compiling_[describe(problem)] = recipes_to_try(problem, configs, target_));
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it is reported in that problem's turn.
    }
  }

  [[nodiscard]] const Device& device() const { return target_.device; }

 private:
  [[nodiscard]] bool estimates() const { return !options_.target.empty(); }

  /// The best entry, if there is no need for another. An estimate never replaces a measurement, even a stale one.
  [[nodiscard]] const Entry* settled(const Problem& problem) {
    const std::string key = describe(problem);
    if (options_.force && !estimates() && !done_.contains(key)) return nullptr;
    const Entry* best = nullptr;
    bool is_covered = false;
    for (const Entry& entry : known_[key]) {
      const bool counts = estimates() ? entry.measured : source_of(entry) == Source::tuned;
      if (!counts || reject(problem, entry.config, target_)) continue;
      is_covered = is_covered || estimates() || covers(entry, target_.workspace_limit_bytes);
      if (best == nullptr || entry.time_us < best->time_us) best = &entry;
    }
    return is_covered ? best : nullptr;
  }

  /// Returns the last.
  Entry record(const std::vector<Entry>& entries) {
    try {
      add_to_cache(cache_, entries);
    } catch (const Error& error) {
      throw std::runtime_error(error.what());  // Not an Error, after which the other problems would be tuned in vain.
    }
    const std::string key = describe(entries.back().problem);
    known_[key] = entries;
    done_.insert(key);
    return entries.back();
  }

  const Options& options_;
  std::filesystem::path cache_;
  Target target_;
  Worker worker_;
  Compiler compiler_{target_.device.architecture, store_folder(), warn};
  Precompiler ahead_{compiler_, {}, Urgency::later};
  std::map<std::string, std::vector<Recipe>> compiling_;  // What `ahead_` has been given, by problem.
  KnownEntries known_;
  std::set<std::string> done_;  // In this run.
};

}  // namespace

bool run_tune(const Options& options) {
  const std::vector<NamedProblem> problems =
      shard_of(read_workloads(options.workloads), options.shard[0], options.shard[1]);
  const std::filesystem::path cache = updatable_cache(options);
  Tuner tuner(options, cache);
  Results results(options.json, {name_column(problems),
                                 {"us", "us", 10},
                                 {"tops", "TOP/s", 8},
                                 {"source", "source", -7},
                                 {"candidates", "tried", 5},
                                 {"config", "config", -1}});
  std::size_t started = 0;
  std::size_t seen = 1;
  const bool ok = for_each_problem(problems, results, [&](const NamedProblem& named, const Progress& progress) {
    const std::size_t horizon = std::min(++started + problems_ahead, problems.size());
    for (; seen < horizon; ++seen) tuner.look_ahead_to(problems[seen].problem);
    const Json row = tuner.run(named, progress);
    results.print(row);
    return !row.contains("failures");
  });
  if (problems.empty()) merge_caches({}, cache);  // An empty shard leaves a file too, for `merge` to read.
  if (exists(cache)) {
    fmt::print(stderr, "{} for {} are in {}\n", options.target.empty() ? "Results" : "Estimates (not measured)",
               tuner.device().name, printable(cache.string()));
  }
  return ok;
}

}  // namespace tilewright::cli
