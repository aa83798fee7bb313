// A config is every choice that the tuner makes for a problem. docs/architecture.md explains each knob.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <variant>

#include "templates/spec/gemm.cuh"
#include "templates/spec/warp.cuh"
#include "templates/spec/warpgroup.cuh"

namespace tilewright {

struct WarpTile {
  int m = 0, n = 0, depth_bytes = 0, warps_m = 0, warps_n = 0;
  bool operator==(const WarpTile&) const = default;
};

struct WarpConfig {
  Instruction instruction = Instruction::ffma;
  WarpTile tile;
  bool async = false;  // cp.async, for each operand that is aligned enough.
  int stages = 2;
  bool operator==(const WarpConfig&) const = default;
};

struct WarpgroupTile {
  int x = 0, y = 0, warpgroups = 1, teams = 1, blocks_per_sm = 1;
  bool operator==(const WarpgroupTile&) const = default;
};

struct WarpgroupConfig {
  WarpgroupTile tile;
  bool swap = false;
  int passes = 1;
  Multicast multicast = Multicast::none;
  bool cluster_split = false;  // The parts of a split sum meet in a cluster, not in a second launch.
  bool operator==(const WarpgroupConfig&) const = default;
};

/// The `warpgroup` family's convolution. x counts rows (pixels) and y columns (channels).
struct PatchConfig {
  WarpgroupTile tile;
  int chunk_bytes = 0;  // Of each pixel's channels, in one stage.
  bool tma = false;     // Loads the patches, which threads copy otherwise.
  bool operator==(const PatchConfig&) const = default;
};

/// The `warpgroup` family's sparse convolution.
struct GatherTile {
  int m = 0, n = 0, consumers = 1, producers = 1, blocks_per_sm = 1;
  bool operator==(const GatherTile&) const = default;
};

struct GatherConfig {
  GatherTile tile;
  bool operator==(const GatherConfig&) const = default;
};

/// Output pixels of one thread.
struct DepthwiseTile {
  int rows = 0, cols = 0;
  bool operator==(const DepthwiseTile&) const = default;
};

struct DepthwiseConfig {
  DepthwiseTile tile;
  bool operator==(const DepthwiseConfig&) const = default;
};

struct Config {
  std::variant<WarpConfig, WarpgroupConfig, PatchConfig, DepthwiseConfig, GatherConfig> kernel;
  int split_k = 1;
  Repack repack_a = Repack::none;
  Repack repack_b = Repack::none;
  bool specialize = false;  // Sizes and strides are compiled in.
  bool operator==(const Config&) const = default;
};

template <class... Kinds>
bool is_one_of(const Config& config) {
  return (std::holds_alternative<Kinds>(config.kernel) || ...);
}

/// Calls `visit` with the config's kernel, which must be one of `Kinds`.
template <class Kind, class... Kinds>
auto visit_kernel(const Config& config, auto visit) {
  if constexpr (sizeof...(Kinds) != 0) {
    if (!std::holds_alternative<Kind>(config.kernel)) return visit_kernel<Kinds...>(config, visit);
  }
  return visit(std::get<Kind>(config.kernel));
}

/// Distinct configs have distinct names, such as "warpgroup-128x256-w2-share_y".
std::string name_of(const Config& config);

nlohmann::ordered_json config_to_json(const Config& config);

/// Throws InputError for a key or value that this version does not know. The result may still be illegal.
Config config_from_json(const nlohmann::ordered_json& json);

/// How many knobs differ. A tile counts as one knob, and families are far apart.
int distance(const Config& a, const Config& b);

/// Whether two configs have the same family, tile and repacking, and so differ in details only.
bool same_outline(const Config& a, const Config& b);

}  // namespace tilewright
