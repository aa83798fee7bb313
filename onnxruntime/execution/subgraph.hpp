// A subgraph on the GPU. It is planned once for each set of input sizes, and all of those share its weights.
#pragma once

#include <mutex>

#include "onnxruntime/lowering/program.hpp"
#include "onnxruntime/model/ops.hpp"
#include "runtime/gpu.hpp"
#include "tilewright/context.hpp"
#include "tilewright/sequence.hpp"

namespace tilewright::onnx {

/// A Program with its kernels loaded, its constants in GPU memory and its tables filled.
struct Instance {
  struct Layer {
    Plan plan;
    PackedWeights weights;
    DeviceQuantization quantization;
  };

  Program program;
  std::vector<std::variant<Layer, GluePlan>> plans;  // For each step.
  std::map<BufferId, Buffer> fixed;                  // Constants and tables.
  std::size_t workspace_bytes = 0;
};

/// Thread-safe.
class Subgraph {
 public:
  Subgraph(Graph graph, Context context) : graph_(std::move(graph)), context_(std::move(context)) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }

  /// May compile.
  std::shared_ptr<const Instance> instance_for(const std::vector<Sizes>& input_sizes);

  /// `tensors` has the inputs and then the outputs, in GPU memory. Returns when they are written.
  void run(const std::shared_ptr<const Instance>& instance, const std::vector<const void*>& tensors);

 private:
  /// What one run needs to itself. There are as many as have run at once.
  struct Runner {
    Buffer memory;  // The scratch buffers, and then the workspace.
    std::size_t bytes = 0;
    /// A CUDA graph holds its pointers, so each set of tensors has its own.
    std::map<std::pair<std::shared_ptr<const Instance>, std::vector<const void*>>, Sequence> sequences;
  };

  struct Packed {
    Buffer memory;
    PackedWeights weights;
  };

  Instance make_instance(const std::vector<Sizes>& input_sizes);
  void add_plans(Instance& instance);
  PackedWeights packed_weights(const Plan& plan, const LayerWork& layer, const Constant& weights);
  Buffer uploaded(const Constant& constant);

  const Graph graph_;
  const Context context_;

  std::mutex planning_;                      // Guards these two. Runs of known sizes go on meanwhile.
  std::map<std::string, Buffer> constants_;  // By a hash of their bytes.
  /// By the layer's name, its output type, and a hash of its weights, which can depend on the sizes.
  std::map<std::tuple<std::string, std::optional<Type>, std::string>, Packed> packed_;

  std::mutex mutex_;  // Guards the rest.
  std::map<std::vector<Sizes>, std::shared_ptr<const Instance>> instances_;
  std::vector<Runner> idle_;
};

}  // namespace tilewright::onnx
