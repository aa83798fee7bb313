// A context plans problems for one GPU, from a cache file where it can.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tilewright/glue.hpp"
#include "tilewright/plan.hpp"

namespace tilewright {

using WarningHandler = std::function<void(const std::string& message)>;

struct ContextOptions {
  /// A cache file or a pack. Left empty, it is the file that `tilewright tune` writes by default. The H100 cache that
  /// ships in the library stands behind either.
  std::filesystem::path cache{};
  /// Left out, it is the device of the calling thread's CUDA context, or else device 0.
  std::optional<int> device{};
  /// No plan asks for more workspace than this. Every problem runs with a limit of 0.
  std::optional<std::size_t> workspace_limit_bytes{};
  /// From sm_90, lets a kernel start up while its predecessor in the stream ends. Results are the same.
  bool dependent_launch = true;
  /// Told about a cache or an entry that cannot be used. May be called from any thread. Left empty, warnings go to
  /// stderr.
  WarningHandler on_warning{};
  /// A workload file that gains each problem that is planned. Left empty, it is the one in TILEWRIGHT_RECORD, if any.
  std::filesystem::path record{};
  /// `cache` is a pack, and gains each kernel that has to be compiled, such as those of glue.
  bool extend_pack = false;
};

/// What a plan for a problem would be.
struct Estimate {
  std::string config;
  Source source;
  double time_us;                    ///< The cache's measurement of this very problem, or else the cost model's time.
  double output_us;                  ///< For the output's bytes, at the peak rate of the GPU's memory.
  double weights_us;                 ///< The same for the packed weights.
  std::size_t packed_weights_bytes;  ///< 0 for a GEMM.
};

/// Thread-safe. Copies share their state.
class Context {
 public:
  struct State;

  /// Throws Error if there is no driver or no such GPU.
  explicit Context(const ContextOptions& options = {});

  /// Takes the cache's entry for the problem, else the nearest one, else the cost model's choice, and
  /// compiles what the cubin store lacks. Never measures, and never writes the cache file.
  [[nodiscard]] Plan plan(const Problem& problem) const;

  /// The same for several problems, whose kernels are compiled on all cores. So are the packers for `layouts`, which is
  /// empty, or says for each problem which layout Plan::pack() will be given.
  [[nodiscard]] std::vector<Plan> plan_all(std::span<const Problem> problems,
                                           std::span<const std::optional<WeightLayout>> layouts = {}) const;

  /// Compiles what the cubin store lacks. Throws InputError for glue that makes no sense.
  [[nodiscard]] GluePlan plan_glue(const Glue& glue) const;
  /// The same for several, on all cores.
  [[nodiscard]] std::vector<GluePlan> plan_glue(std::span<const Glue> glues) const;

  /// Makes the choice that plan() would, but compiles and records nothing.
  [[nodiscard]] Estimate estimate(const Problem& problem) const;

  /// These build a map on `stream`, and may compile. SparseMap says when they wait, and what they throw.
  ///
  /// The outputs are the inputs.
  [[nodiscard]] SparseMap submanifold(const Coordinates& coords, const MapOptions& options = {},
                                      Stream stream = nullptr) const;
  /// An output exists wherever output * stride - pad + offset is an input. Outputs come in the order of the first
  /// input row that reaches each, and then of that row's offsets.
  [[nodiscard]] SparseMap downsample(const Coordinates& coords, const MapOptions& options,
                                     Stream stream = nullptr) const;
  /// The result serves any layer whose filter has the volume of `options.filter`.
  [[nodiscard]] SparseMap map_from_table(const NeighbourTable& table, const MapOptions& options = {},
                                         Stream stream = nullptr) const;

  /// The GPU's ordinal.
  [[nodiscard]] int device() const;
  /// 90 for sm_90.
  [[nodiscard]] int architecture() const;

  [[nodiscard]] State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace tilewright
