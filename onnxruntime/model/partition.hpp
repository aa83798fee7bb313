// Which nodes the provider takes, and in which pieces.
#pragma once

#include "onnxruntime/model/model.hpp"

namespace tilewright::onnx {

struct Partition {
  /// The nodes of each subgraph. No path leaves one and comes back to it.
  std::vector<std::vector<std::size_t>> subgraphs;
  /// For each node, why it stays with ONNX Runtime.
  std::vector<Rejection> reasons;
};

Partition partition(const Model& model);

}  // namespace tilewright::onnx
