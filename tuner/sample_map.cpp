#include "tuner/sample_map.hpp"

#include "generator/sparse/map.hpp"
#include "generator/sparse/problem.hpp"
#include "tilewright/cloud.hpp"
#include "tuner/reference.cuh"
#include "tuner/reference_map.hpp"

namespace tilewright {

LayerClouds::LayerClouds(const SparseConv& conv)
    : layer(conv),
      fine(conv.coords ? conv.coords : std::make_shared<Cloud>(generate_cloud(conv))),
      coarse(is_strided(filter_of(conv)) ? std::make_shared<Cloud>(downsampled(*fine, conv)) : fine) {}

SampleMap::SampleMap(Machine& machine, const LayerClouds& clouds) {
  const std::vector<std::int32_t>& coords = clouds.fine->coords;
  machine.write(buffers_.emplace_back(machine.allocate(4 * coords.size())).address, coords.data(), 4 * coords.size());
  Extents extents{.rows = u32(clouds.coarse->rows()), .input_rows = u32(clouds.fine->rows())};
  for (const MapSpec& spec : maps_for(layer_to_run(clouds.layer))) {
    const Recipe recipe = map_recipe(spec);
    Step& step = steps_.emplace_back(Step{recipe, Bindings(recipe.operands, extents)});
    const u64 bytes = layout_of(spec, extents).bytes;
    step.bindings.set(Operand::input, buffers_.back().address);
    step.bindings.set(Operand::output, buffers_.emplace_back(machine.allocate(bytes)).address);
    machine.set(step.bindings[Operand::output], reference::poison / 3, bytes);  // All ones would pass for absent rows.
    machine.run(step.recipe, step.bindings);
    std::swap(extents.rows, extents.input_rows);
  }

  MapHeader header{};
  machine.read(&header, steps_.front().bindings[Operand::output], sizeof(header));
  if (const auto fault = fault_in(header, steps_.front().bindings.extents)) fail("cannot build the map: {}", *fault);
}

void SampleMap::bind(Bindings& bindings) const {
  bindings.set(Operand::map, steps_.back().bindings[Operand::output]);
  bindings.extents = steps_.back().bindings.extents;
}

}  // namespace tilewright
