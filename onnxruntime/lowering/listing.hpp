// The problems that the provider would run for a model, for `python -m tilewright.onnx`.
#pragma once

#include <set>

#include "onnxruntime/model/model.hpp"
#include "tilewright/problem.hpp"

namespace tilewright::onnx {

struct Listing {
  std::vector<std::pair<std::string, Problem>> problems;  // For each layer, with the name of its node.
  std::vector<Rejection> reasons;                         // For each node, why it stays with ONNX Runtime.
  std::set<std::string> covered{};                        // The nodes that are part of a problem.
};

/// A node that reads a value with open sizes must be unavailable. Unless it `fuses`, a layer takes in only its
/// quantizer.
Listing list_problems(Model model, bool fuses);

}  // namespace tilewright::onnx
