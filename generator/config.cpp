#include "generator/config.hpp"

#include "common/json_fields.hpp"

namespace tilewright {
namespace {

/// What cache files call a kernel's knobs, and how a config's name starts.
struct Naming {
  const char* family;
  std::string stem;
};

std::string warpgroup_stem(const WarpgroupTile& tile) {
  const auto [x, y, warpgroups, teams, blocks_per_sm] = tile;
  std::string stem = fmt::format("warpgroup-{}x{}-w{}", x, y, warpgroups);
  if (teams > 1) stem += fmt::format("-teams{}", teams);
  if (blocks_per_sm > 1) stem += fmt::format("-blocks{}", blocks_per_sm);
  return stem;
}

Naming naming_of(const WarpConfig& config) {
  const auto [m, n, depth_bytes, warps_m, warps_n] = config.tile;
  return {"warp", fmt::format("warp-{}-{}x{}x{}b-w{}x{}-{}{}", name_of(config.instruction), m, n, depth_bytes, warps_m,
                              warps_n, config.async ? "async" : "staged", config.stages)};
}

Naming naming_of(const WarpgroupConfig& config) { return {"warpgroup", warpgroup_stem(config.tile)}; }

Naming naming_of(const PatchConfig& config) { return {"warpgroup_conv", warpgroup_stem(config.tile)}; }

Naming naming_of(const DepthwiseConfig& config) {
  const auto [rows, cols] = config.tile;
  return {"depthwise", fmt::format("depthwise-{}x{}", rows, cols)};
}

Naming naming_of(const GatherConfig& config) {
  const auto [m, n, consumers, producers, blocks_per_sm] = config.tile;
  return {"warpgroup_sparse",
          fmt::format("{}-producers{}", warpgroup_stem({m, n, consumers, 1, blocks_per_sm}), producers)};
}

Naming naming_of(const GradientWarpConfig& config) {
  const auto [m, n, rows, warps_m, warps_n, blocks_per_sm] = config.tile;
  return {"warp_gradient", fmt::format("warp-{}-{}x{}-w{}x{}-blocks{}-rows{}", name_of(config.instruction), m, n,
                                       warps_m, warps_n, blocks_per_sm, rows)};
}

Naming naming_of(const GradientWarpgroupConfig& config) {
  const GradientTile& tile = config.tile;
  return {
      "warpgroup_gradient",
      fmt::format("{}-rows{}", warpgroup_stem({tile.m, tile.n, tile.warps_m / 4, 1, tile.blocks_per_sm}), tile.rows)};
}

Naming naming_of_kernel(const Config& config) {
  return std::visit([](const auto& kernel) { return naming_of(kernel); }, config.kernel);
}

/// A field's name is its JSON key. Unless it has its default, it adds "-field", "-field2" or "-field_value" to the
/// config's name. And it adds one to the distance between two configs. These rules are for the exceptions.
struct KnobRule {
  std::string_view field;
  const char* key = nullptr;
  const char* suffix = nullptr;  // Empty for a knob that the stem spells.
  /// It adds nothing to the distance if one of these differs too, since it has to change with them.
  std::array<std::string_view, 3> follows{};
};

constexpr KnobRule knob_rules[] = {
    {.field = "m", .key = "tile_m"},
    {.field = "n", .key = "tile_n"},
    {.field = "x", .key = "tile_x"},
    {.field = "y", .key = "tile_y"},
    {.field = "instruction", .suffix = ""},
    {.field = "async", .suffix = ""},
    {.field = "stages", .suffix = "", .follows = {"tile", "async"}},
    {.field = "passes", .follows = {"tile", "split_k", "cluster_split"}},
    {.field = "multicast", .suffix = "-share_{}"},
    {.field = "cluster_split", .suffix = "-cluster", .follows = {"split_k"}},
    {.field = "chunk_bytes", .suffix = "-chunk{}b", .follows = {"split_k"}},
    {.field = "split_k", .suffix = "-split{}"},
    {.field = "repack_a", .suffix = "-{}_a"},
    {.field = "repack_b", .suffix = "-{}_b"},
    {.field = "specialize", .suffix = "-fixed"},
};

KnobRule rule_for(std::string_view field) {
  const auto* found = std::ranges::find(knob_rules, field, &KnobRule::field);
  return found == std::end(knob_rules) ? KnobRule{field} : *found;
}

template <class Value>
std::string suffix_for(std::string_view field, Value value) {
  const char* suffix = rule_for(field).suffix;
  if constexpr (std::is_enum_v<Value>) {
    return fmt::format(fmt::runtime(suffix != nullptr ? suffix : "-{1}_{0}"), name_of(value), field);
  } else {
    const char* usual = std::is_same_v<Value, bool> ? "-{1}" : "-{1}{0}";
    return fmt::format(fmt::runtime(suffix != nullptr ? suffix : usual), value, field);
  }
}

/// Calls `visit(field, value in a, value in b)` for the knobs of two configs of a family. A tile is one knob.
template <class AnyConfig>
void for_each_knob(AnyConfig& a, AnyConfig& b, auto visit) {
  for_each_field(a, b, [&]<class Member>(const char* field, Member& first, Member& second) {
    if constexpr (std::is_same_v<const Member, const decltype(Config::kernel)>) {
      std::visit(
          [&]<class Knobs>(Knobs& knobs) { for_each_field(knobs, get<std::remove_const_t<Knobs>>(second), visit); },
          first);
    } else {
      visit(field, first, second);
    }
  });
}

/// Calls `visit(key, value)` for a config as JSON has it, with its tile's fields among the others.
void for_each_key(auto& config, auto visit) {
  const auto visit_field = [&](const char* field, auto& value) {
    const char* key = rule_for(field).key;
    visit(key != nullptr ? key : field, value);
  };
  for_each_knob(config, config, [&]<class Knob>(const char* field, Knob& knob, Knob& /*same*/) {
    if constexpr (HasFields<Knob>) {
      for_each_field(knob, visit_field);
    } else {
      visit_field(field, knob);
    }
  });
}

}  // namespace

std::string name_of(const Config& config) {
  const Config defaults =
      std::visit([]<class Knobs>(const Knobs& /*chosen*/) { return Config{Knobs{}}; }, config.kernel);
  std::string name = naming_of_kernel(config).stem;
  for_each_knob(config, defaults, [&]<class Knob>(const char* field, const Knob& value, const Knob& usual) {
    if constexpr (!HasFields<Knob>) {
      if (value != usual) name += suffix_for(field, value);
    }
  });
  return name;
}

Json config_to_json(const Config& config) {
  Json json{{"family", naming_of_kernel(config).family}};
  for_each_key(config, [&](const char* key, const auto& value) { json[key] = value_to_json(value); });
  return json;
}

Config config_from_json(const Json& json) {
  Fields fields(json);
  std::string family;
  fields.take_required("family", family);
  std::optional<Config> config;
  for_each_alternative<decltype(Config::kernel)>([&](const auto& knobs) {
    if (naming_of(knobs).family == lower_case(family)) config = Config{knobs};
  });
  if (!config) refuse("key 'family': {} is unknown", quoted(Json(family)));
  for_each_key(*config, [&](const char* key, auto& value) { fields.take(key, value); });
  fields.refuse_others();
  return *config;
}

int distance(const Config& a, const Config& b) {
  if (a.kernel.index() != b.kernel.index()) return std::numeric_limits<int>::max();
  std::vector<std::string_view> changed;
  for_each_knob(a, b, [&](const char* field, const auto& first, const auto& second) {
    if (first != second) changed.emplace_back(field);
  });
  const auto follows_no_other = [&](std::string_view field) {
    return std::ranges::find_first_of(changed, rule_for(field).follows) == changed.end();
  };
  return int(std::ranges::count_if(changed, follows_no_other));
}

bool same_outline(const Config& a, const Config& b) {
  if (a.kernel.index() != b.kernel.index() || a.repack_a != b.repack_a || a.repack_b != b.repack_b) return false;
  return std::visit([&]<class Knobs>(const Knobs& kernel) { return kernel.tile == std::get<Knobs>(b.kernel).tile; },
                    a.kernel);
}

}  // namespace tilewright
