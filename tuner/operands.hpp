// Scratch operands for a problem, full of random data.
#pragma once

#include <vector>

#include "common/embedded.hpp"
#include "generator/epilogue.hpp"
#include "tuner/machine.hpp"
#include "tuner/reference.cuh"
#include "tuner/sample_map.hpp"

namespace tilewright {

/// reference.cuh.
EmbeddedFiles embedded_reference();

Kernel reference_kernel(const std::string& entry);

/// For compiling: all the reference's kernels have one source.
Recipe reference_recipe();

/// Runs one of the reference's kernels, with a block for each of `blocks` pieces of work, up to a limit.
template <class Parameters>
void run_reference(Machine& machine, const std::string& entry, const Parameters& parameters, i64 blocks) {
  if (blocks == 0) return;
  const Launch launch{.kernel = reference_kernel(entry),
                      .blocks = u32(std::min<i64>(blocks, 16384)),
                      .threads = reference::block_threads,
                      .parameters = ParameterBlock(parameters),
                      .starts_early = false};
  machine.run({.operands = {}, .launches = {launch}}, {});
}

/// Blocks for a kernel that goes through `elements` elements.
inline i64 blocks_for(i64 elements) { return ceil_div(elements, 16 * reference::block_threads); }

inline i64 element_count(const reference::Tensor& tensor) { return tensor.count * tensor.rows * tensor.cols; }

/// A problem's tensors as the reference sees them, with no addresses yet. Those it lacks have no elements.
struct Tensors {
  reference::Tensor a, b, out, bias, residual;
  reference::Tensor sums;  // In the order of the output's elements.
  reference::Windows windows;
  int align_bytes;
  Math math;
  bool intermediate;
  Activation activation;
  std::optional<Recipe> packing;  // Of `b`.
  std::optional<LayerClouds> clouds{};

  [[nodiscard]] i64 packed_bytes() const { return operand_for(packing.value().operands, Operand::output).bytes; }
};

Tensors tensors_of(const Problem& problem);

/// What else runs when a problem is checked or timed: the reference, the packing of weights and the building of a map.
std::vector<Recipe> supporting_recipes(const Problem& problem);

i64 span_bytes(const reference::Tensor& tensor);

void fill(Machine& machine, const reference::Tensor& tensor, unsigned seed, bool coarse);

/// Runs `tensors.packing`.
void pack_weights(Machine& machine, const Tensors& tensors, u64 from, u64 to);

template <class T>
Buffer upload(Machine& machine, const std::vector<T>& values) {
  if (values.empty()) return {};
  Buffer buffer = machine.allocate(values.size() * sizeof(T));
  machine.write(buffer.address, values.data(), values.size() * sizeof(T));
  return buffer;
}

/// What a user gives for a run: the factors for float inputs, or the quantization for integer ones.
struct UserNumbers {
  float alpha = 1, beta = 1;
  Quantization quantization{};
};

/// They exercise every term of the epilogue.
UserNumbers sample_numbers(const Problem& problem);

/// What the product makes of them for its kernels. The reference never sees this.
Requantization kernel_numbers(const Problem& problem, const UserNumbers& numbers);

/// Copies of all operands to time on, so many that L2 has forgotten one before its next turn.
class Rotation {
 public:
  Rotation(Machine& machine, const Problem& problem);

  /// One set per copy, all with the same workspace.
  const std::vector<Bindings>& bindings(i64 workspace_bytes);

  /// Copies share it, as a network's layers do.
  [[nodiscard]] const std::optional<SampleMap>& map() const { return map_; }

 private:
  Machine& machine_;
  std::optional<SampleMap> map_;
  std::vector<Buffer> buffers_;
  Buffer workspace_;
  i64 workspace_bytes_ = 0;
  std::vector<Bindings> bindings_;
};

}  // namespace tilewright
