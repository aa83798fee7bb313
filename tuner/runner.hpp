// A place where one problem's candidates are checked and timed: this process, or a worker (worker.hpp).
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/files.hpp"
#include "generator/generator.hpp"
#include "runtime/precompiler.hpp"
#include "tuner/testbed.hpp"
#include "tuner/timing.hpp"

namespace tilewright {

/// A candidate faulted or hung, and the runner can go on with the next.
class CandidateError : public Error {
 public:
  using Error::Error;
};

/// All that a runner runs to check and time these configs.
std::vector<Recipe> recipes_to_try(const Problem& problem, const std::vector<Config>& configs, const Target& target);

class Runner {
 public:
  virtual ~Runner() = default;

  /// Starts compiling the configs that will be asked for next.
  virtual void prepare(const std::vector<Config>& configs) = 0;
  /// What is wrong with the config, if anything.
  virtual std::optional<std::string> check(const Config& config) = 0;
  virtual double time_us(const Config& config, TimingMethod method) = 0;
  virtual std::optional<double> map_time_us(TimingMethod method) = 0;
};

/// Runners take turns on a GPU, across processes too. Compiling needs no turn.
class LocalRunner final : public Runner {
 public:
  /// Told, just before a candidate's kernels first run, how many seconds the call could fairly take from there.
  using OnStart = std::function<void(double seconds)>;

  LocalRunner(const Context& context, Problem problem, OnStart on_start = {});

  void prepare(const std::vector<Config>& configs) override;
  std::optional<std::string> check(const Config& config) override;
  double time_us(const Config& config, TimingMethod method) override;
  std::optional<double> map_time_us(TimingMethod method) override;

 private:
  Descriptor take_turn();
  template <class Rig>
  Descriptor take_turn_with(std::optional<Rig>& rig);
  void start(const Config& config, int replays) const;

  Context::State& state_;
  Problem problem_;
  OnStart on_start_;
  std::once_flag warned_;
  GpuMachine machine_;
  std::optional<Testbed> testbed_;
  std::optional<Stopwatch> stopwatch_;
  std::optional<Precompiler> precompiler_;
};

}  // namespace tilewright
