#include "onnxruntime/model/translate.hpp"

#include <algorithm>

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

Translators tensor_nodes() {
  Translators all;
  for (const auto kind : {arithmetic_nodes, fused_nodes, image_nodes, integer_nodes, layer_nodes, qlinear_nodes,
                          quantization_nodes, reduction_nodes, view_nodes})
    all.merge(kind());
  return all;
}

/// Gives the nodes that must come along.
std::set<std::size_t> translate_node(const Model& model, const Node& node, Graph& graph) {
  static const Translators of_tensors = tensor_nodes();
  static const Translators of_lists = list_nodes();
  if (node.unavailable) refuse("{}", *node.unavailable);
  const Translators& known = model.gives_integers(node) ? of_lists : of_tensors;
  const auto translator = known.find(node.op);
  if (translator == known.end() && model.is_listed)
    refuse("Tilewright has no {}", node.op.substr(node.op.rfind('.') + 1));
  if (translator == known.end()) refuse("the provider has no such op{}", &known == &of_lists ? " for int64" : "");
  if (node.outputs.empty() || node.outputs.front().empty()) refuse("it has no result");
  NodeReader reader(model, node, graph);
  translator->second(reader);
  return reader.finish();
}

/// Moves each quantizer in front of the views before it, where the op that computes their input can then take it along.
void quantize_before_views(Graph& graph) {
  std::map<std::string, int> readers;
  for (const std::string& name : graph.outputs) ++readers[name];
  for (const Op& op : graph.ops) {
    for (const std::string& name : op.inputs) ++readers[name];
  }
  const auto sole_source = [&](std::vector<Op>::iterator op) {
    const auto source = std::ranges::find(graph.ops.begin(), op, op->inputs.front(), &Op::output);
    return readers[op->inputs.front()] == 1 && source != op ? source : graph.ops.end();
  };
  for (auto op = graph.ops.begin(); op != graph.ops.end(); ++op) {
    if (!op->is<Quantize>()) continue;
    auto source = sole_source(op);
    bool only_transposes = true;
    for (; source != graph.ops.end() && source->is_view(); source = sole_source(source))
      only_transposes = only_transposes && source->is<Transpose>();
    // A layer takes transposes along, and with them what follows the quantizer.
    if (source == graph.ops.end() || source->is<Dequantize>() || (source->is_layer() && only_transposes)) continue;
    for (auto quantizer = op, view = sole_source(op); view != source; view = sole_source(quantizer)) {
      std::swap(view->inputs, quantizer->inputs);
      std::swap(view->output, quantizer->output);
      quantizer->input_ranks = view->input_ranks;
      view->type = quantizer->type;
      std::rotate(view, quantizer, quantizer + 1);
      quantizer = view;
    }
  }
}

}  // namespace

Rejection reject(const Model& model, const Node& node) try {
  Graph unused;
  for (const std::size_t index : translate_node(model, node, unused)) {
    const Node& needed = model.nodes[index];
    if (reject(model, needed)) return fmt::format("it needs {} {:?}, which stays", needed.op, needed.name);
  }
  return std::nullopt;
} catch (const std::exception& error) {
  return error.what();
}

Graph translate(const Model& model) {
  Graph graph;
  for (const Node& node : model.nodes) translate_node(model, node, graph);
  for (const std::string& name : model.inputs) {
    const DataType type = model.values.at(name).type;
    graph.inputs.push_back({name, type == DataType::s64 ? std::nullopt : std::optional(type_of(type))});
  }
  graph.outputs = model.outputs;
  graph.is_listed = model.is_listed;
  quantize_before_views(graph);
  return graph;
}

}  // namespace tilewright::onnx
