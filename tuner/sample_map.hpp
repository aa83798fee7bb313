// The map of a sparse layer's own cloud, or of a generated one, to check and time the layer on.
#pragma once

#include <vector>

#include "tuner/machine.hpp"

namespace tilewright {

/// The layer leads from `fine` to `coarse`, or back if it is transposed. With no stride they are one cloud.
struct LayerClouds {
  explicit LayerClouds(const SparseConv& conv);

  SparseConv layer;
  std::shared_ptr<const Cloud> fine, coarse;
};

class SampleMap {
 public:
  struct Step {
    Recipe recipe;
    Bindings bindings;
  };

  /// Builds it.
  SampleMap(Machine& machine, const LayerClouds& clouds);

  /// Adds the map to a layer's bindings.
  void bind(Bindings& bindings) const;

  /// What built it: one recipe, or two for a transposed map.
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

 private:
  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
};

}  // namespace tilewright
