// A plan is a problem with its kernels chosen, compiled and loaded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tilewright/problem.hpp"
#include "tilewright/quantization.hpp"
#include "tilewright/sparse_map.hpp"
#include "tilewright/stream.hpp"
#include "tilewright/tensor.hpp"

namespace tilewright {

/// Where a plan's config came from.
enum class Source {
  tuned,    ///< Measured for this problem on this kind of GPU.
  stale,    ///< The same, but with the templates of another version.
  nearest,  ///< Measured for a similar problem, or on another GPU of this architecture.
  model,    ///< Chosen by the cost model.
};

/// Device pointers, and the values that may change with every run.
struct GemmOperands {
  const void* a = nullptr;
  const void* b = nullptr;
  void* c = nullptr;
  const void* bias = nullptr;      ///< n values of the output's type. A quantized bias is in `quantization`.
  const void* residual = nullptr;  ///< Has C's type and strides, and may be C itself.
  float alpha = 1;
  float beta = 1;
  DeviceQuantization quantization{};  ///< For s8 inputs with an s8 or float output.
  void* workspace = nullptr;          ///< workspace_bytes() of scratch, 16-byte aligned; one per concurrent run.
  EpilogueOperands epilogue{};        ///< Those that the problem's expression names.
};

/// What Plan::pack() wrote. It only points to the caller's memory.
struct PackedWeights {
  const void* data = nullptr;
  std::uint64_t layout = 0;  ///< Lets run() refuse weights that were packed for another layer.
};

struct ConvOperands {
  const void* x = nullptr;
  PackedWeights weights{};
  void* y = nullptr;
  const void* bias = nullptr;      ///< k values of the output's type. A quantized bias is in `quantization`.
  const void* residual = nullptr;  ///< Has y's type and layout, and may be y itself.
  float alpha = 1;
  float beta = 1;
  DeviceQuantization quantization{};  ///< For integer inputs, unless the output is s32.
  void* workspace = nullptr;
  EpilogueOperands epilogue{};
};

/// Features are dense rows, in the caller's order. A sparse convolution needs no workspace.
///
/// An input gradient takes dy as `x`, and writes dx to `y`. Its `map` is the layer's own if that is a submanifold map
/// with a centred filter, and otherwise the layer's transposed().
struct SparseOperands {
  const void* x = nullptr;
  PackedWeights weights{};
  SparseMap map;  ///< It has no default, so braces without it mean ConvOperands.
  void* y = nullptr;
  const void* bias = nullptr;      ///< k values of the output's type.
  const void* residual = nullptr;  ///< Has y's type and shape, and may be y itself.
  float alpha = 1;
  float beta = 1;
  EpilogueOperands epilogue{};
};

/// For Gradient::weight.
struct WeightGradientOperands {
  const void* x = nullptr;
  const void* dy = nullptr;
  SparseMap map;              ///< The layer's own.
  void* dw = nullptr;         ///< In WeightLayout::krsc.
  void* workspace = nullptr;  ///< workspace_bytes() of scratch, 16-byte aligned; one per concurrent run.
  float alpha = 1;
};

/// Cheap to copy, and valid after its Context is gone.
class Plan {
 public:
  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// Queues the work on `stream`. Thread-safe, and may be captured in a CUDA graph: it never allocates,
  /// compiles or synchronizes. Throws InputError for a pointer that is missing, unexpected or misaligned,
  /// and if the output or the workspace shares a byte with another operand.
  void run(const GemmOperands& operands, Stream stream = nullptr) const;
  void run(const ConvOperands& operands, Stream stream = nullptr) const;
  void run(const SparseOperands& operands, Stream stream = nullptr) const;
  void run(const WeightGradientOperands& operands, Stream stream = nullptr) const;

  /// Queues the packing of a convolution's `weights` into `packed`: packed_weights_bytes() of device memory, 16-byte
  /// aligned. The result serves every batch size, image size, map, config and quantization of that layer. May compile.
  [[nodiscard]] PackedWeights pack(const void* weights, WeightLayout layout, void* packed,
                                   Stream stream = nullptr) const;
  /// The same for weights of the type `stored`. A sparse layer of any type takes f32, which it rounds.
  [[nodiscard]] PackedWeights pack(const void* weights, Type stored, WeightLayout layout, void* packed,
                                   Stream stream = nullptr) const;
  [[nodiscard]] std::size_t packed_weights_bytes() const;

  /// Checks the numbers and copies them to the GPU, synchronously. The result serves every plan with the
  /// same operator, shape of weights and epilogue, and run() refuses it for any other.
  [[nodiscard]] DeviceQuantization upload(const Quantization& quantization) const;

  /// What run() takes, for a caller that allocates it.
  [[nodiscard]] std::vector<OperandInfo> operands() const;
  /// check_operand() for this plan's problem, but faster.
  void check(Operand operand, const TensorLayout& tensor, std::int64_t rows = 0) const;
  /// The same for one of epilogue_names().
  void check(std::string_view name, const TensorLayout& tensor, std::int64_t rows = 0) const;
  /// The names of the epilogue's operands, in the order of their first use, which is their position in a run.
  [[nodiscard]] const std::vector<std::string>& epilogue_names() const;

  [[nodiscard]] std::size_t workspace_bytes() const;
  /// The GPU's ordinal.
  [[nodiscard]] int device() const;
  [[nodiscard]] Source source() const;
  /// The config's name, as `tilewright bench --config` takes it.
  [[nodiscard]] const std::string& config() const;
  /// The problem in its canonical spelling.
  [[nodiscard]] const Problem& problem() const;

  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewright
