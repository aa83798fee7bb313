// What stands behind the public Context and Plan. The tuner reaches in through this header.
#pragma once

#include <map>
#include <mutex>

#include "cache/choice.hpp"
#include "generator/epilogue.hpp"
#include "runtime/executable.hpp"

namespace tilewright {

struct Plan::State {
  Problem problem;
  EpilogueProblem epilogue;
  Source source;
  std::string config_name;
  Executable executable;
  u64 packed_layout;  // 0 if the operator packs no weights.
  Gpu gpu;
  std::shared_ptr<Compiler> compiler;
  std::unique_ptr<OnceMap<Executable>> packers = std::make_unique<OnceMap<Executable>>();  // By layout and type.
  std::vector<std::string> epilogue_names = epilogue_names_in(executable.recipe().operands);
};

/// These throw InputError.
Bindings checked_bindings(const Plan::State& state, const GemmOperands& operands);
Bindings checked_bindings(const Plan::State& state, const ConvOperands& operands);
Bindings checked_bindings(const Plan::State& state, const SparseOperands& operands);
Bindings checked_bindings(const Plan::State& state, const WeightGradientOperands& operands);

struct Context::State {
  explicit State(const ContextOptions& options);

  /// These take canonical problems.
  Choice choose(const Problem& problem);
  Plan plan(const Problem& problem);
  Plan plan(const Problem& problem, const Choice& choice);
  /// Compiles `packers` too.
  std::vector<Plan> plan_all(std::span<const Problem> problems, const std::vector<Recipe>& packers);

  /// `target` with the cache's cost model, for ranking. Recipes do not depend on that.
  Target calibrated_target();

  /// Adds entries to the cache file, and makes later plans use them.
  void record(std::span<const Entry> entries);

  const WarningHandler warn;
  const Gpu gpu;
  const Target target;
  const std::filesystem::path cache_file;
  const bool dependent_launch;
  const std::shared_ptr<Compiler> compiler;
  OnceMap<Executable> map_builders;

 private:
  /// A plan whose kernels are still to be compiled and loaded.
  struct Draft {
    Problem problem;
    Choice choice;
    Recipe recipe;
    std::shared_ptr<const Cache> cache;  // That it was chosen from.
  };

  std::shared_ptr<const Cache> cache();
  std::optional<Plan> remembered(const std::string& key);
  Draft draft(const Problem& problem);
  /// Remembers the plan, unless the cache has changed since the draft.
  Plan finish(Draft draft);
  Plan load(const Problem& problem, const Choice& choice, Recipe recipe);

  const std::filesystem::path cache_name_, recording_;
  std::mutex mutex_;
  std::shared_ptr<const Cache> cache_;  // Read when first needed.
  std::map<std::string, Plan> plans_;
};

}  // namespace tilewright
