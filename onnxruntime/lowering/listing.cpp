#include "onnxruntime/lowering/listing.hpp"

#include <algorithm>

#include "onnxruntime/lowering/lowering.hpp"
#include "onnxruntime/model/partition.hpp"
#include "onnxruntime/model/translate.hpp"

namespace tilewright::onnx {
namespace {

/// The model of these nodes alone, as ONNX Runtime would cut it out.
Model piece_of(const Model& model, const std::vector<std::size_t>& nodes) {
  const auto is_outside = [&](std::size_t node) { return !std::ranges::binary_search(nodes, node); };
  Model piece;
  piece.is_listed = model.is_listed;
  for (const std::size_t index : nodes) {
    const Node& node = model.nodes[index];
    for (const std::string& name : node.inputs) {
      if (name.empty() || piece.values.contains(name)) continue;
      const Value& input = model.values.at(name);
      piece.values[name] = {input.type, input.sizes, input.constant};
      if (!input.constant) piece.inputs.push_back(name);
    }
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      const Value& result = model.values.at(name);
      piece.values[name] = {result.type, result.sizes};
      if (std::ranges::contains(model.outputs, name) || std::ranges::any_of(result.readers, is_outside))
        piece.outputs.push_back(name);
    }
    piece.add(node);
  }
  return piece;
}

Listing listing_of(const Model& model, bool fuses) {
  auto [subgraphs, reasons] = partition(model);
  Listing listing{{}, std::move(reasons)};
  for (const std::vector<std::size_t>& nodes : subgraphs) {
    const Model piece = piece_of(model, nodes);
    std::vector<Sizes> sizes;
    sizes.reserve(piece.inputs.size());
    for (const std::string& name : piece.inputs) sizes.push_back(piece.values.at(name).sizes.value());
    for (const Step& step : lower(translate(piece), sizes, fuses).steps) {
      const auto* layer = std::get_if<LayerWork>(&step.work);
      if (layer == nullptr) continue;
      listing.problems.emplace_back(layer->nodes.front(), layer->problem);
      listing.covered.insert(layer->nodes.begin(), layer->nodes.end());
    }
  }
  return listing;
}

}  // namespace

Listing list_problems(Model model, bool fuses) {
  model.is_listed = true;
  for (Node& node : model.nodes) {
    const auto is_open_list = [&](const std::string& name) {
      return !name.empty() && model.values.at(name).type == DataType::s64 && !model.values.at(name).constant;
    };
    if (!node.unavailable && std::ranges::any_of(node.inputs, is_open_list))
      node.unavailable = "only a run knows its int64 inputs";
  }
  // Where a run would fail, that node is left out, so that the other layers are still found.
  while (true) {
    try {
      return listing_of(model, fuses);
    } catch (const NodeError& error) {
      for (Node& node : model.nodes) {
        if (node.name == error.node) node.unavailable = error.reason;
      }
    }
  }
}

}  // namespace tilewright::onnx
