#include "generator/config.hpp"

#include "generator/json_fields.hpp"

namespace tilewright {

template <class Visit>
void for_each_field(WarpConfig& config, Visit visit) {
  visit("instruction", config.instruction);
  visit("tile_m", config.tile.m);
  visit("tile_n", config.tile.n);
  visit("depth_bytes", config.tile.depth_bytes);
  visit("warps_m", config.tile.warps_m);
  visit("warps_n", config.tile.warps_n);
  visit("async", config.async);
  visit("stages", config.stages);
}

template <class Visit>
void for_each_field(WarpgroupConfig& config, Visit visit) {
  visit("tile_x", config.tile.x);
  visit("tile_y", config.tile.y);
  visit("warpgroups", config.tile.warpgroups);
  visit("teams", config.tile.teams);
  visit("blocks_per_sm", config.tile.blocks_per_sm);
  visit("swap", config.swap);
  visit("passes", config.passes);
  visit("multicast", config.multicast);
  visit("cluster_split", config.cluster_split);
}

template <class Visit>
void for_each_field(Config& config, Visit visit) {
  std::visit([&](auto& kernel) { for_each_field(kernel, visit); }, config.kernel);
  visit("split_k", config.split_k);
  visit("repack_a", config.repack_a);
  visit("repack_b", config.repack_b);
  visit("specialize", config.specialize);
}

namespace {

std::string kernel_name(const WarpConfig& config) {
  const WarpTile& tile = config.tile;
  return fmt::format("warp-{}-{}x{}x{}b-w{}x{}-{}{}", name_of(config.instruction), tile.m, tile.n, tile.depth_bytes,
                     tile.warps_m, tile.warps_n, config.async ? "async" : "staged", config.stages);
}

std::string kernel_name(const WarpgroupConfig& config) {
  const WarpgroupTile& tile = config.tile;
  std::string name = fmt::format("warpgroup-{}x{}-w{}", tile.x, tile.y, tile.warpgroups);
  if (tile.teams > 1) name += fmt::format("-teams{}", tile.teams);
  if (tile.blocks_per_sm > 1) name += fmt::format("-blocks{}", tile.blocks_per_sm);
  if (config.swap) name += "-swap";
  if (config.passes > 1) name += fmt::format("-passes{}", config.passes);
  if (config.multicast != Multicast::none) name += fmt::format("-share_{}", name_of(config.multicast));
  if (config.cluster_split) name += "-cluster";
  return name;
}

int count_differences(auto... differs) { return (int(differs) + ...); }

}  // namespace

std::string name_of(const Config& config) {
  std::string name = std::visit([](const auto& kernel) { return kernel_name(kernel); }, config.kernel);
  if (config.split_k > 1) name += fmt::format("-split{}", config.split_k);
  if (config.repack_a != Repack::none) name += fmt::format("-{}_a", name_of(config.repack_a));
  if (config.repack_b != Repack::none) name += fmt::format("-{}_b", name_of(config.repack_b));
  if (config.specialize) name += "-fixed";
  return name;
}

Json config_to_json(const Config& config) {
  Json json{{"family", std::holds_alternative<WarpConfig>(config.kernel) ? "warp" : "warpgroup"}};
  put_fields(json, config);
  return json;
}

Config config_from_json(const Json& json) {
  Json object = object_to_read(json);
  std::string family;
  take_required_field(object, "family", family);
  Config config;
  if (lower_case(family) == "warpgroup") {
    config.kernel = WarpgroupConfig{};
  } else if (lower_case(family) != "warp") {
    refuse("key 'family': {} is none of warp, warpgroup", quoted(Json(family)));
  }
  take_fields(object, config);
  refuse_other_fields(object);
  return config;
}

int distance(const Config& a, const Config& b) {
  if (a.kernel.index() != b.kernel.index()) return std::numeric_limits<int>::max();
  const int common = count_differences(a.repack_a != b.repack_a, a.repack_b != b.repack_b, a.specialize != b.specialize);
  if (const auto* first = std::get_if<WarpConfig>(&a.kernel)) {
    const auto& second = std::get<WarpConfig>(b.kernel);
    const bool same_tile = first->tile == second.tile;
    return common + count_differences(first->instruction != second.instruction, !same_tile, a.split_k != b.split_k,
                                      first->async != second.async || (same_tile && first->stages != second.stages));
  }
  const auto& first = std::get<WarpgroupConfig>(a.kernel);
  const auto& second = std::get<WarpgroupConfig>(b.kernel);
  return common + count_differences(first.tile != second.tile || first.passes != second.passes,
                                    first.swap != second.swap, first.multicast != second.multicast,
                                    a.split_k != b.split_k || first.cluster_split != second.cluster_split);
}

bool same_outline(const Config& a, const Config& b) {
  if (a.kernel.index() != b.kernel.index() || a.repack_a != b.repack_a || a.repack_b != b.repack_b) return false;
  return std::visit(
      [&]<class Family>(const Family& kernel) { return kernel.tile == std::get<Family>(b.kernel).tile; }, a.kernel);
}

}  // namespace tilewright
