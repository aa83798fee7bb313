// A config is every choice that the tuner makes for a problem. docs/architecture.md explains each knob.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <variant>

#include "common/fields.hpp"
#include "templates/spec/gemm.cuh"
#include "templates/spec/gradient.cuh"
#include "templates/spec/patch.cuh"
#include "templates/spec/sparse.cuh"
#include "templates/spec/warp.cuh"

namespace tilewright {

// A kernel's knobs. These lists give each its JSON key, its part of the name, its distance and its place in `spec`.
TW_FIELDS(WarpTile, m, n, depth_bytes, warps_m, warps_n)
TW_FIELDS(WarpConfig, instruction, tile, async, stages)
TW_FIELDS(WarpgroupTile, x, y, warpgroups, teams, blocks_per_sm)
TW_FIELDS(WarpgroupConfig, tile, swap, passes, multicast, cluster_split)
TW_FIELDS(PatchConfig, tile, chunk_bytes, tma)
TW_FIELDS(DepthwiseTile, rows, cols)
TW_FIELDS(DepthwiseConfig, tile)
TW_FIELDS(GatherTile, m, n, consumers, producers, blocks_per_sm)
TW_FIELDS(GatherConfig, tile)
TW_FIELDS(GradientTile, m, n, rows, warps_m, warps_n, blocks_per_sm)
TW_FIELDS(GradientWarpConfig, instruction, tile)
TW_FIELDS(GradientWarpgroupConfig, tile)

struct Config {
  std::variant<WarpConfig, WarpgroupConfig, PatchConfig, DepthwiseConfig, GatherConfig, GradientWarpConfig,
               GradientWarpgroupConfig>
      kernel;
  int split_k = 1;
  Repack repack_a = Repack::none;
  Repack repack_b = Repack::none;
  bool specialize = false;  // Sizes and strides are compiled in.
  bool operator==(const Config&) const = default;
};
TW_FIELDS(Config, kernel, split_k, repack_a, repack_b, specialize)

/// One for each, with no split and no repacking.
template <class Knobs>
std::vector<Config> configs_of(const std::vector<Knobs>& kernels) {
  std::vector<Config> configs;
  configs.reserve(kernels.size());
  for (const Knobs& kernel : kernels) configs.push_back({kernel});
  return configs;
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
