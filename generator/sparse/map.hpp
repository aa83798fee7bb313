// Building a sparse map. One recipe serves clouds of every size.
#pragma once

#include <optional>
#include <string>

#include "generator/recipe.hpp"
#include "tilewright/problem.hpp"

namespace tilewright {

struct MapSpec {
  MapKind kind;
  SparseFilter filter;
  bool torchsparse_order = false;  // Of the caller's table.
  bool allows_duplicates = false;
};

/// A downsampling can be built in two parts, so that the second needs room only for the outputs that the first found.
enum class MapPart { whole, outputs, rest };

/// Of a caller's table, for which only the filter's sizes matter.
MapSpec table_spec(SparseFilter filter, bool torchsparse_order);

/// The layer's map, after the one that it is the transpose of.
std::vector<MapSpec> maps_for(const SparseConv& conv);

/// Its output is the map, and its input coordinates, a table, or the map to transpose. The row count may be null.
/// So may the scratch of a whole map, which then lies behind it: see ScratchLayout.
Recipe map_recipe(const MapSpec& spec, MapPart part = MapPart::whole);
constexpr Operand cloud_scratch = Operand::map;
constexpr Operand sort_scratch = Operand::workspace;

/// Its input is a map, and its output a table as NeighbourTable has it.
Recipe export_recipe(const SparseFilter& filter);

ScratchLayout layout_of(const MapSpec& spec, const Extents& extents);

/// What went wrong, if anything did.
std::optional<std::string> fault_in(const MapHeader& header, const Extents& extents);

}  // namespace tilewright
