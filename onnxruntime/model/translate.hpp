// From ONNX's nodes to ops. This decides which nodes the provider can run.
#pragma once

#include "onnxruntime/model/ops.hpp"

namespace tilewright::onnx {

/// Why the provider cannot run the node, or nothing if it can.
Rejection reject(const Model& model, const Node& node);

/// Throws InputError if a node is rejected.
Graph translate(const Model& model);

}  // namespace tilewright::onnx
