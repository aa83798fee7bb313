// What stands behind the public SparseMap.
#pragma once

#include "generator/sparse/map.hpp"
#include "runtime/state.hpp"

namespace tilewright {

struct SparseMap::State {
  Context context;
  MapSpec spec;
  Bindings bindings;  // Of its recipe.
  MapOptions options;
  Coordinates inputs, outputs;  // Without a count where the number of rows is known and cannot change.
  std::shared_ptr<const State> original{};
  std::shared_ptr<void> memory{};
  const Executable* builder = nullptr;    // The context keeps it.
  std::optional<CloudSummary> summary{};  // Where it is known and cannot change.
};

}  // namespace tilewright
