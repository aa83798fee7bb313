// cuDNN's graph API. Its default choice is far from its best, so every engine that any heuristic offers is tried.
#include <cudnn.h>

#include <algorithm>
#include <future>
#include <memory>
#include <set>

#include "bench/peer.hpp"
#include "generator/conv/problem.hpp"
#include "generator/problem.hpp"
#include "runtime/gpu.hpp"

namespace tilewright::bench {
namespace {

constexpr std::int64_t configs_per_heuristic = 12;

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN: {}", cudnnGetErrorString(status));
}

cudnnHandle_t make_handle() {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle));
  return handle;
}

/// Keeps alive the descriptors that it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t handle = nullptr;
    check(cudnnBackendCreateDescriptor(type, &handle));
    handle_.reset(handle, cudnnBackendDestroyDescriptor);
  }

  template <class T>
  Descriptor& list(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(get(), name, type, std::int64_t(values.size()), values.data()));
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, auto value) {
    check(cudnnBackendSetAttribute(get(), name, type, 1, &value));
    return *this;
  }
  Descriptor& sizes(cudnnBackendAttributeName_t name, const std::vector<std::int64_t>& values) {
    return list(name, CUDNN_TYPE_INT64, values);
  }
  Descriptor& link(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    parts_.insert(parts_.end(), others.begin(), others.end());
    return list(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles_of(others));
  }
  Descriptor finish() {
    check(cudnnBackendFinalize(get()));
    return *this;
  }

  /// Up to `most` descriptors of an attribute.
  std::vector<Descriptor> fetch(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                std::int64_t most) const {
    std::vector<Descriptor> results;
    while (std::ssize(results) < most) results.emplace_back(type).parts_.push_back(*this);
    std::vector<void*> handles = handles_of(results);
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count, handles.data()));
    results.erase(results.begin() + std::min(count, most), results.end());
    return results;
  }

  void* get() const { return handle_.get(); }

 private:
  static std::vector<void*> handles_of(const std::vector<Descriptor>& descriptors) {
    std::vector<void*> handles(descriptors.size());
    std::ranges::transform(descriptors, handles.begin(), [](const Descriptor& each) { return each.get(); });
    return handles;
  }

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

cudnnDataType_t data_type_of(Type type) {
  switch (type) {
    case Type::f16: return CUDNN_DATA_HALF;
    case Type::bf16: return CUDNN_DATA_BFLOAT16;
    case Type::f32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_INT8;
  }
}

/// A convolution and, if `fused`, its epilogue. A tensor's id is its role, unless it is virtual.
class Graph {
 public:
  Graph(const Conv2d& conv, bool fused, cudnnHandle_t handle) : conv_(conv), outputs_(output_size(conv)) {
    const bool floats = is_float(conv.type);
    const cudnnDataType_t type = data_type_of(conv.type);
    const cudnnDataType_t sum = floats ? CUDNN_DATA_FLOAT : CUDNN_DATA_INT32;
    const std::array<std::int64_t, 4> out_shape{conv.n, conv.k, outputs_.h, outputs_.w};
    std::vector<std::pair<cudnnPointwiseMode_t, std::optional<Descriptor>>> steps;
    if (fused && !floats)
      steps.emplace_back(CUDNN_POINTWISE_MUL, tensor(Operand::quantization, CUDNN_DATA_FLOAT, {1, conv.k, 1, 1}));
    if (fused && conv.bias)
      steps.emplace_back(CUDNN_POINTWISE_ADD,
                         tensor(Operand::bias, floats ? type : CUDNN_DATA_FLOAT, {1, conv.k, 1, 1}));
    if (fused && conv.residual) steps.emplace_back(CUDNN_POINTWISE_ADD, tensor(Operand::residual, type, out_shape));
    if (fused && conv.activation != Activation::none) steps.emplace_back(CUDNN_POINTWISE_RELU_FWD, std::nullopt);

    const auto result = [&](std::size_t step) {
      return step == steps.size()
                 ? tensor(Operand::output, type, out_shape)
                 : describe(100 + std::int64_t(step), step == 0 ? sum : CUDNN_DATA_FLOAT, out_shape, true);
    };
    Descriptor last = result(0);
    std::vector<Descriptor> operations{convolution(type, sum, last)};
    for (const auto& [mode, operand] : steps) {
      Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
      operation
          .link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                {Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                     .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                     .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                     .finish()})
          .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {last});
      if (operand) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {*operand});
      last = result(operations.size());
      operations.push_back(operation.link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {last}).finish());
    }
    descriptor.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
        .finish();
  }

  Descriptor descriptor{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  std::vector<std::int64_t> ids;

 private:
  /// `shape` is n, c, h, w; the layout is nhwc.
  static Descriptor describe(std::int64_t id, cudnnDataType_t type, std::array<std::int64_t, 4> shape,
                             bool is_virtual) {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .sizes(CUDNN_ATTR_TENSOR_DIMENSIONS, {shape.begin(), shape.end()})
        .sizes(CUDNN_ATTR_TENSOR_STRIDES, {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]})
        .sizes(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .sizes(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {vector_bytes})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finish();
  }

  Descriptor tensor(Operand role, cudnnDataType_t type, std::array<std::int64_t, 4> shape) {
    return describe(ids.emplace_back(std::int64_t(role)), type, shape, false);
  }

  Descriptor convolution(cudnnDataType_t type, cudnnDataType_t sum, const Descriptor& result) {
    const Descriptor window =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, sum)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
            .sizes(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
            .sizes(CUDNN_ATTR_CONVOLUTION_DILATIONS, {conv_.dilation.h, conv_.dilation.w})
            .sizes(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {conv_.stride.h, conv_.stride.w})
            .sizes(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {conv_.pad.front.h, conv_.pad.front.w})
            .sizes(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {conv_.pad.back.h, conv_.pad.back.w})
            .finish();
    return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
              {tensor(Operand::input, type, {conv_.n, conv_.c, conv_.h, conv_.w})})
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
              {tensor(Operand::weights, type, {conv_.k, conv_.c / conv_.groups, conv_.filter.h, conv_.filter.w})})
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
        .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {window})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
        .finish();
  }

  const Conv2d& conv_;
  Pair outputs_;
};

std::vector<Descriptor> engine_configs(const Graph& graph) {
  std::vector<Descriptor> configs;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    try {
      const std::vector<Descriptor> more =
          Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
              .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph.descriptor})
              .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
              .finish()
              .fetch(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, configs_per_heuristic);
      configs.insert(configs.end(), more.begin(), more.end());
    } catch (const Error&) {
      continue;  // This heuristic has nothing for the graph.
    }
  }
  return configs;
}

/// For f32, that means tf32.
bool uses_tensor_cores(const Descriptor& config) {
  const Descriptor engine = config.fetch(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  std::int64_t count = 0;
  check(cudnnBackendGetAttribute(engine.get(), CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                 std::ssize(notes), &count, notes.data()));
  notes.resize(count);
  return std::ranges::contains(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
}

PeerRun make_run(const Descriptor& config, const std::vector<std::int64_t>& ids, cudnnHandle_t handle) {
  const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                              .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {config})
                              .finish();
  std::int64_t workspace_bytes = 0;
  check(cudnnBackendGetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, nullptr,
                                 &workspace_bytes));
  if (workspace_bytes > peer_workspace_bytes) fail("the engine needs too much workspace");
  return [=](const Bindings& bindings, Stream stream) {
    std::vector<u64> pointers(ids.size());
    // The values do not matter, so the table of channels stands in for a quantized bias too.
    std::ranges::transform(ids, pointers.begin(), [&](std::int64_t id) {
      return bindings[bindings[Operand(id)] == 0 ? Operand::quantization : Operand(id)];
    });
    const Descriptor pack =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
            .sizes(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, bindings[Operand::workspace])
            .finish();
    check(cudnnSetStream(handle, stream));
    check(cudnnBackendExecute(handle, plan.get(), pack.get()));
  };
}

/// Many engines compile their kernels when they are planned, so they are planned together.
std::vector<PeerRun> runs_for(const Conv2d& conv, bool fused, int ordinal) try {
  static auto* const handle = make_handle();
  const Graph graph(conv, fused, handle);
  std::vector<std::future<PeerRun>> planned;
  for (const Descriptor& config : engine_configs(graph)) {
    if (conv.type == Type::f32 && conv.math != Math::tf32 && uses_tensor_cores(config)) continue;
    planned.push_back(std::async(std::launch::async, [&, config] {
      const ContextScope context(ordinal);
      return make_run(config, graph.ids, handle);
    }));
  }
  std::vector<PeerRun> runs;
  for (std::future<PeerRun>& each : planned) {
    try {
      runs.push_back(each.get());
    } catch (const Error&) {
      continue;  // A heuristic may offer an engine that then refuses.
    }
  }
  return runs;
} catch (const Error&) {
  return {};
}

}  // namespace

std::vector<Peer> peers_for(const Conv2d& conv, int ordinal) {
  if (conv.n == 0 || !conv.epilogue.empty()) return {};
  Conv2d same = conv;
  same.layout = Layout::nhwc;
  same.out.reset();
  if (!is_float(conv.type)) same.type = Type::s8;
  Conv2d in_f16 = same;
  in_f16.type = Type::f16;
  in_f16.intermediate = false;
  std::vector<Peer> peers{{same.type == conv.type ? "cuDNN" : "cuDNN in s8", same, runs_for(same, true, ordinal)}};
  // cuDNN has no fast integer engine for many channel counts and for groups, where people would run it in f16.
  // Its fused engines for f32 can be many times slower than the convolution alone.
  if (conv.type == Type::f32 || conv.groups > 1 || conv.c % 16 != 0 || conv.k % 16 != 0 || peers.front().runs.empty()) {
    peers.push_back({"cuDNN without the epilogue", same, runs_for(same, false, ordinal)});
    if (!is_float(conv.type)) peers.push_back({"cuDNN in f16", in_f16, runs_for(in_f16, true, ordinal)});
    if (!is_float(conv.type))
      peers.push_back({"cuDNN in f16 without the epilogue", in_f16, runs_for(in_f16, false, ordinal)});
  }
  return peers;
}

}  // namespace tilewright::bench
