#include "generator/sparse/map.hpp"

#include <cstddef>

#include "common/names.hpp"
#include "generator/packing.hpp"
#include "generator/sparse/problem.hpp"

namespace tilewright {
namespace {

constexpr u32 clearing_rows = 256;  // For each block, whose threads then clear about two vectors each.

struct Step {
  const char* entry;
  const char* header;
  const char* call;
  Scale scale;
  u32 blocks = 1;
  int threads = map_threads;
  int shared_bytes = 0;
  bool needs_filter = false;  // And the kind. The others are compiled once for a volume.
  int pass = 0;
  bool starts_early = true;
};

constexpr Scale each_input{Per::input_row, map_threads};

Step first_step(MapKind kind, MapPart part) {
  const char* call = part == MapPart::whole     ? "MapStart<Kernel>(parameters).whole();"
                     : part == MapPart::outputs ? "MapStart<Kernel>(parameters).outputs();"
                                                : "MapStart<Kernel>(parameters).rest();";
  const Per larger = kind == MapKind::downsample && part != MapPart::rest ? Per::input_row : Per::row;
  return {"map_start", "map/start.cuh", call, {larger, clearing_rows}, 1, map_threads, 0, true};
}

void add_cloud_steps(std::vector<Step>& steps, const MapSpec& spec, MapPart part) {
  const auto on_cloud = [&](const char* entry, const char* call) {
    return Step{entry, "map/coordinates.cuh", call, each_input, 1, map_threads, scan_shared_bytes, true};
  };
  if (hashes_coordinates(spec.kind)) steps.push_back(on_cloud("map_insert", "CloudStep<Kernel>(parameters).insert();"));
  if (spec.kind == MapKind::downsample) {
    steps.push_back(on_cloud("map_count_outputs", "CloudStep<Kernel>(parameters).count_outputs();"));
    steps.push_back(on_cloud("map_write_outputs", part == MapPart::outputs
                                                      ? "CloudStep<Kernel>(parameters).write_outputs(true);"
                                                      : "CloudStep<Kernel>(parameters).write_outputs(false);"));
  }
}

void add_table_steps(std::vector<Step>& steps, const MapSpec& spec) {
  const int volume = spec.filter.volume();
  const auto sorting = [](const char* entry, const char* call, int pass) {
    return Step{entry, "map/sort.cuh", call, {Per::row, sort_block_rows}, 1, map_threads, rank_shared_bytes, false,
                pass};
  };
  if (spec.kind == MapKind::transposed) {
    steps.push_back({"map_invert", "map/table.cuh", "invert_table<Kernel>(parameters);", each_input, u32(volume)});
  }
  steps.push_back({"map_table",
                   "map/table.cuh",
                   "Tabulation<Kernel>(parameters).run();",
                   {Per::row, table_block_rows},
                   1,
                   table_threads,
                   table_block_rows * (volume | 1) * 4,
                   true});
  steps.push_back(sorting("map_keys", "MapSort<Kernel>(parameters).make_keys();", 0));
  // An early start would put its few blocks together on the first SMs that the table's many blocks leave.
  steps.back().starts_early = false;
  for (int pass = 0; pass < sort_passes_of(volume); ++pass)
    steps.push_back(sorting("map_sort", "MapSort<Kernel>(parameters).run_pass(parameters.pass);", pass));
  steps.push_back({"map_planes",
                   "map/tiles.cuh",
                   "write_planes<Kernel>(parameters);",
                   {Per::row, common_tile_multiple},
                   common_tile_multiple / table_threads,
                   table_threads});
  steps.push_back({"map_tiles",
                   "map/tiles.cuh",
                   "list_tiles<Kernel>(parameters);",
                   {Per::row, list_block_tiles * mask_rows},
                   tile_sizes,
                   map_threads,
                   rank_shared_bytes});
}

Launch launch_of(const Step& step, const MapSpec& spec, const OperandList& operands) {
  ParameterBlock parameters(MapParameters{0, 0, 0, 0, 0, 0, {}, step.pass, spec.allows_duplicates});
  parameters.put_pointer(offsetof(MapParameters, map), find_address(operands, Operand::output));
  parameters.put_pointer(offsetof(MapParameters, source), find_address(operands, Operand::input));
  parameters.put_pointer(offsetof(MapParameters, cloud), find_address(operands, cloud_scratch));
  parameters.put_pointer(offsetof(MapParameters, sorting), find_address(operands, sort_scratch));
  parameters.put_extents(offsetof(MapParameters, extents));
  if (spec.kind == MapKind::transposed) {
    parameters.put_pointer(offsetof(MapParameters, count),
                           find_address(operands, Operand::input, offsetof(MapHeader, input_rows)));
    parameters.put_pointer(offsetof(MapParameters, input_count),
                           find_address(operands, Operand::input, offsetof(MapHeader, rows)));
  } else {
    parameters.put_pointer(offsetof(MapParameters, count), find_address(operands, Operand::row_count));
    if (spec.kind != MapKind::table)
      parameters.put_pointer(offsetof(MapParameters, input_count), find_address(operands, Operand::row_count));
  }
  std::vector<std::string> constants{constant("kind", step.needs_filter ? spec.kind : MapKind::table),
                                     constant("volume", spec.filter.volume())};
  if (step.needs_filter) {
    constants.push_back(constant("filter", spec.filter));
    constants.push_back(constant("torchsparse", spec.torchsparse_order));
  }
  return {.kernel = write_kernel({.entry = step.entry,
                                  .header = step.header,
                                  .constants = constants,
                                  .launch_bounds = std::to_string(step.threads),
                                  .parameter_type = "MapParameters",
                                  .body = step.call}),
          .blocks = step.blocks,
          .scale = step.scale,
          .threads = step.threads,
          .shared_bytes = step.shared_bytes,
          .parameters = parameters,
          .starts_early = step.starts_early};
}

RecipeOperand source_operand(const MapSpec& spec) {
  const auto int32_rows = [](const char* name, int width, Per per) {
    return RecipeOperand{.name = name,
                         .role = Operand::input,
                         .type = Type::s32,
                         .shape = dense_shape({1, width}),
                         .align_bytes = 4,
                         .per = per};
  };
  if (hashes_coordinates(spec.kind)) return int32_rows("the coordinates' data", 1 + spec.filter.axes, Per::input_row);
  if (spec.kind == MapKind::table) return int32_rows("the table", spec.filter.volume(), Per::row);
  return opaque_operand("the map", Operand::input, sizeof(MapHeader));
}

}  // namespace

MapSpec table_spec(SparseFilter filter, bool torchsparse_order) {
  for (FilterAxis* axis : {&filter.x, &filter.y, &filter.z}) *axis = {.size = axis->size};
  return {MapKind::table, filter, torchsparse_order};
}

std::vector<MapSpec> maps_for(const SparseConv& conv) {
  const SparseFilter filter = filter_of(conv);
  std::vector<MapSpec> specs{{is_strided(filter) ? MapKind::downsample : MapKind::submanifold, filter}};
  if (conv.transposed) specs.push_back({MapKind::transposed, filter});
  return specs;
}

Recipe map_recipe(const MapSpec& spec, MapPart part) {
  Recipe recipe{.operands = {source_operand(spec), opaque_operand("count", Operand::row_count, 0),
                             opaque_operand("the allocator's memory", Operand::output, sizeof(MapHeader)),
                             opaque_operand("the cloud's scratch", cloud_scratch, 0),
                             opaque_operand("the sort's scratch", sort_scratch, 0)},
                .launches = {}};
  std::vector<Step> steps{first_step(spec.kind, part)};
  if (part != MapPart::rest) add_cloud_steps(steps, spec, part);
  if (part != MapPart::outputs) add_table_steps(steps, spec);
  for (const Step& step : steps) recipe.launches.push_back(launch_of(step, spec, recipe.operands));
  if (part != MapPart::outputs) recipe.launches.push_back(fence_launch());
  return recipe;
}

Recipe export_recipe(const SparseFilter& filter) {
  const MapSpec spec = table_spec(filter, false);
  RecipeOperand table = source_operand(spec);
  table.role = Operand::output;
  const OperandList operands{opaque_operand("the map", Operand::input, sizeof(MapHeader)), table};
  const Step step{"map_export",
                  "map/table.cuh",
                  "export_table<Kernel>(parameters);",
                  {Per::row, map_threads},
                  u32(filter.volume())};
  return {.operands = operands, .launches = {launch_of(step, spec, operands)}};
}

ScratchLayout layout_of(const MapSpec& spec, const Extents& extents) {
  return {spec.kind, spec.filter.volume(), extents};
}

std::optional<std::string> fault_in(const MapHeader& header, const Extents& extents) {
  if (header.rows >= 0) return std::nullopt;
  const auto row = [&](MapFault fault) { return header.faulty_rows[int(fault)]; };
  if (row(MapFault::count) != absent)
    return "the count of rows is above the capacity, or negative, as it is when the map that gave it has a fault";
  if (row(MapFault::range) != absent) {
    return fmt::format("row {} is, or has an output, outside the supported range: batch 0 to {}, coordinates {} to {}",
                       row(MapFault::range), batch_limit - 1, -coordinate_limit, coordinate_limit - 1);
  }
  if (row(MapFault::duplicate) != absent)
    return fmt::format("row {} has the same coordinates as a later row", row(MapFault::duplicate));
  if (row(MapFault::entry) != absent) {
    return fmt::format("row {} of the table has an entry that is neither -1 nor below input_rows={}",
                       row(MapFault::entry), extents.input_rows);
  }
  return fmt::format("the output has more rows than the capacity of {}", extents.rows);
}

}  // namespace tilewright
