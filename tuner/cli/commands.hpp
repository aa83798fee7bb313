// The commands, and the options that main.cpp parses for them. Each returns whether all its work succeeded.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cache/cache_file.hpp"
#include "generator/generator.hpp"
#include "tilewright/tune.hpp"
#include "tuner/cli/output.hpp"
#include "tuner/workload.hpp"

namespace tilewright::cli {

struct Options {
  std::vector<std::string> workloads;
  std::string cache;
  std::vector<std::string> caches;
  std::string output;
  std::vector<int> shard{0, 1};
  std::string target;
  std::optional<int> device;
  std::optional<std::size_t> workspace_limit_bytes;
  bool no_dependent_launch = false;
  bool json = false;
  Effort effort = Effort::normal;
  int warmup = 1;
  bool force = false;
  bool trials = false;
  std::string trials_file;
  bool refit = false;
  std::size_t layers = SIZE_MAX;
  std::string config;  // A pattern.
  std::size_t top = SIZE_MAX;
  bool brief = false;
  std::string form = "cuda";
};

bool run_tune(const Options& options);
bool run_calibrate(const Options& options);
bool run_bench(const Options& options);
bool run_verify(const Options& options);
bool run_emit(const Options& options);
bool run_show(const Options& options);
bool run_merge(const Options& options);
bool run_pack(const Options& options);
bool run_devices(const Options& options);
bool run_worker(const Options& options);

// What the commands share.

ContextOptions context_options(const Options& options);

/// The GPU that --target names, or else the one in hand.
Target target_of(const Options& options);

/// The library goes on without a cache that it cannot read; a command that names one should stop.
void require_readable_cache(const Options& options);

/// The cache file that a command is to add to. Throws InputError if it could not, so that no work is wasted.
std::filesystem::path updatable_cache(const Options& options);

/// The candidates that --config and --top select.
std::vector<Candidate> selected_candidates(const Options& options, const Problem& problem, const Target& target);

Column name_column(const std::vector<NamedProblem>& problems);

/// A row's first keys, and its time with the rate that this amounts to.
Json row_for(const NamedProblem& named);
void put_time(Json& row, const Problem& problem, double time_us);
/// Both, with the rest of what a cache has for the problem.
Json row_for(const NamedProblem& named, const Entry& entry);

/// Does `work` for each problem. One that throws Error is reported, and the others go on.
bool for_each_problem(const std::vector<NamedProblem>& problems, Results& results,
                      const std::function<bool(const NamedProblem&, const Progress&)>& work);

}  // namespace tilewright::cli
