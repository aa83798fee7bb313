#include "onnxruntime/model/partition.hpp"

#include <algorithm>

#include "onnxruntime/model/translate.hpp"

namespace tilewright::onnx {
namespace {

const std::vector<std::size_t>& readers_of(const Model& model, std::size_t node) {
  return model.values.at(model.nodes[node].outputs.front()).readers;
}

/// A subgraph is planned anew for each value of a list, so it calculates only from constants and its own tensors'
/// sizes.
void leave_foreign_lists(const Model& model, std::vector<Rejection>& reasons) {
  for (std::size_t index = 0; index < reasons.size(); ++index) {
    const Node& node = model.nodes[index];
    if (reasons[index] || !model.gives_integers(node)) continue;
    const auto is_foreign = [&](const std::string& name) {
      if (name.empty()) return false;
      const Value& value = model.values.at(name);
      return value.producer ? reasons[*value.producer].has_value() : !value.constant && value.type == DataType::s64;
    };
    if (std::ranges::any_of(node.inputs, is_foreign)) reasons[index] = "it calculates int64 from a tensor on the CPU";
  }
}

/// A node that stays keeps its quantizer and dequantizers. ONNX Runtime can then fuse them, and only codes are copied.
void leave_quantizers(const Model& model, std::vector<Rejection>& reasons) {
  const auto stays = [&](std::size_t node) { return reasons[node].has_value(); };
  for (std::size_t index = 0; index < reasons.size(); ++index) {
    if (stays(index) || !model.nodes[index].quantizes()) continue;
    const std::optional<std::size_t> producer = model.values.at(model.nodes[index].inputs.front()).producer;
    if (producer && stays(*producer)) reasons[index] = "it quantizes the result of a node that stays";
  }
  for (std::size_t index = 0; index < reasons.size(); ++index) {
    if (stays(index) || !model.nodes[index].dequantizes()) continue;
    if (std::ranges::any_of(readers_of(model, index), stays)) reasons[index] = "it dequantizes for a node that stays";
  }
}

/// How many times the work must have left the provider before each node can run.
std::vector<int> stages_of(const Model& model, const std::vector<Rejection>& reasons) {
  std::vector<int> stages(reasons.size());
  for (std::size_t index = 0; index < stages.size(); ++index) {
    for (const std::string& input : model.nodes[index].inputs) {
      const std::optional<std::size_t> producer = input.empty() ? std::nullopt : model.values.at(input).producer;
      if (!producer) continue;
      const bool leaves = !reasons[*producer] && reasons[index];
      stages[index] = std::max(stages[index], stages[*producer] + int(leaves));
    }
  }
  // A dequantizer waits for its first reader, which can then read the codes.
  for (std::size_t index = 0; index < stages.size(); ++index) {
    if (reasons[index] || !model.nodes[index].dequantizes() || readers_of(model, index).empty()) continue;
    const auto stage_of = [&](std::size_t reader) { return stages[reader]; };
    stages[index] = stage_of(std::ranges::min(readers_of(model, index), std::less(), stage_of));
  }
  return stages;
}

}  // namespace

Partition partition(const Model& model) {
  Partition result;
  for (const Node& node : model.nodes) result.reasons.push_back(reject(model, node));
  leave_quantizers(model, result.reasons);
  leave_foreign_lists(model, result.reasons);
  const std::vector<int> stages = stages_of(model, result.reasons);
  std::map<int, std::vector<std::size_t>> by_stage;
  for (std::size_t index = 0; index < stages.size(); ++index) {
    if (!result.reasons[index]) by_stage[stages[index]].push_back(index);
  }
  for (auto& [stage, nodes] : by_stage) result.subgraphs.push_back(std::move(nodes));
  return result;
}

}  // namespace tilewright::onnx
