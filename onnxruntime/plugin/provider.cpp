#include "onnxruntime/plugin/provider.hpp"

#include <algorithm>

#include "common/names.hpp"
#include "onnxruntime/execution/subgraph.hpp"
#include "onnxruntime/model/partition.hpp"
#include "onnxruntime/model/translate.hpp"
#include "onnxruntime/plugin/memory.hpp"
#include "onnxruntime/plugin/read_model.hpp"

namespace tilewright::onnx {
namespace {

/// ONNX Runtime keeps a provider's options among the session's, as "ep.NAME.OPTION".
ContextOptions context_options(int device, const OrtSessionOptions* session, const OrtLogger* logger) {
  ContextOptions options{.device = device, .on_warning = [logger](const std::string& message) {
                           write_log(logger, ORT_LOGGING_LEVEL_WARNING, message);
                         }};
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  const std::string prefix = fmt::format("ep.{}.", lower_case(provider_name));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(prefix)) continue;
    const std::string name = lower_case(key.substr(prefix.size()));
    if (name == "cache") {
      options.cache = value;
    } else if (name == "record") {
      options.record = value;
    } else if (name == "extend_pack") {
      if (value != "0" && value != "1") refuse("extend_pack is {:?}, but must be 0 or 1", value);
      options.extend_pack = value == "1";
    } else {
      refuse("{} has no option {:?}; it has cache, record and extend_pack", provider_name, name);
    }
  }
  return options;
}

/// What ONNX Runtime calls for the node that replaces a subgraph.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const Model& model, const Context& context) : OrtNodeComputeInfo{}, subgraph_(translate(model), context) {
    ort_version_supported = ORT_API_VERSION;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* run) {
      return status_of([&] { static_cast<FusedNode*>(self)->compute(Ort::KernelContext(run)); });
    };

    // With no size open, the first run need not wait for kernels.
    std::vector<Sizes> sizes;
    for (const std::string& name : model.inputs) {
      if (model.values.at(name).type == DataType::s64) return;
      sizes.push_back(model.values.at(name).sizes.value());
      if (std::ranges::any_of(sizes.back(), [](std::int64_t size) { return size < 0; })) return;
    }
    subgraph_.instance_for(sizes);
  }

 private:
  [[nodiscard]] bool is_list(std::size_t input) const { return !subgraph_.graph().inputs[input].type; }

  void compute(const Ort::KernelContext& run) {
    std::vector<Ort::ConstValue> inputs;
    std::vector<Sizes> sizes(subgraph_.graph().inputs.size());
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      const Ort::ConstValue input = inputs.emplace_back(run.GetInput(index));
      sizes[index] = is_list(index) ? read_list(input) : input.GetTensorTypeAndShapeInfo().GetShape();
    }
    const std::shared_ptr<const Instance> instance = subgraph_.instance_for(sizes);
    std::vector<Ort::UnownedValue> outputs;
    for (const Sizes& each : instance->program.output_sizes) outputs.push_back(run.GetOutput(outputs.size(), each));

    GpuInputs on_gpu(run, outputs.at(0).GetTensorMemoryInfo());
    std::vector<const void*> tensors;
    tensors.reserve(inputs.size() + outputs.size());
    for (const Ort::ConstValue& input : inputs)
      tensors.push_back(is_list(tensors.size()) ? nullptr : on_gpu.address_of(input));
    for (Ort::UnownedValue& output : outputs) tensors.push_back(output.GetTensorMutableRawData());
    subgraph_.run(instance, tensors);
  }

  Subgraph subgraph_;
};

std::unique_ptr<FusedNode> compile_subgraph(const OrtGraph* graph, const OrtNode* fused, const Context& context) {
  Model model = read_model(Ort::ConstGraph(graph));
  model.inputs = names_of(Ort::ConstNode(fused).GetInputs());
  model.outputs = names_of(Ort::ConstNode(fused).GetOutputs());
  return std::make_unique<FusedNode>(model, context);
}

}  // namespace

Provider::Provider(int device, const OrtSessionOptions* options, const OrtLogger* logger)
    : OrtEp{}, logger_(logger), context_(context_options(device, options, logger)) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim_nodes(graph, claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** results, OrtNode**) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<FusedNode>> nodes(count);
      for (std::size_t index = 0; index < count; ++index)
        nodes[index] = compile_subgraph(graphs[index], fused[index], static_cast<Provider*>(self)->context_);
      for (std::size_t index = 0; index < count; ++index) results[index] = nodes[index].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(nodes, count)) delete static_cast<FusedNode*>(node);
  };
}

void Provider::claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const {
  const std::vector<Ort::ConstNode> nodes = Ort::ConstGraph(graph).GetNodes();
  const Model model = read_model(Ort::ConstGraph(graph));
  const auto [subgraphs, reasons] = partition(model);
  for (std::size_t index = 0; index < reasons.size(); ++index) {
    if (!reasons[index]) continue;
    const Node& node = model.nodes[index];
    write_log(logger_, ORT_LOGGING_LEVEL_INFO,
              fmt::format("Tilewright leaves {} {:?}: {}", node.op, node.name, *reasons[index]));
  }
  // The provider keeps the constants in its own forms, so ONNX Runtime need not copy them to the GPU.
  const OrtNodeFusionOptions options{.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
  for (const std::vector<std::size_t>& subgraph : subgraphs) {
    std::vector<const OrtNode*> members;
    std::ranges::transform(subgraph, std::back_inserter(members), [&](std::size_t index) { return nodes[index]; });
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, members.data(), members.size(), &options));
  }
}

}  // namespace tilewright::onnx
