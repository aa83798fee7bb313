#include "tuner/operands.hpp"

#include <cmath>
#include <random>

#include "generator/problem.hpp"

namespace tilewright {
namespace {

using reference::Tensor;

/// Written from the problem's definition, and not through the generator's view of it.
Tensors tensors_for(const Gemm& gemm) {
  const auto tensor = [&](Type type, i64 rows, i64 cols, bool transposed, std::optional<i64> leading, std::optional<i64> stride) {
    const i64 ld = leading.value_or(transposed ? rows : cols);
    return Tensor{0, type, gemm.batch, rows, cols, stride.value_or(ld * (transposed ? cols : rows)), transposed ? 1 : ld, transposed ? ld : 1};
  };
  const EpilogueProblem epilogue = epilogue_of(gemm);
  const Tensor out = tensor(epilogue.out, gemm.m, gemm.n, false, gemm.ldc, gemm.stride_c);
  const bool bias = gemm.bias && epilogue.rule() != Rule::requantize;
  return {.a = tensor(gemm.type, gemm.m, gemm.k, gemm.trans_a, gemm.lda, gemm.stride_a),
          .b = tensor(gemm.type, gemm.k, gemm.n, gemm.trans_b, gemm.ldb, gemm.stride_b),
          .out = out,
          .bias = bias ? Tensor{0, epilogue.out, 1, 1, gemm.n, 0, 0, 1} : Tensor{},
          .residual = gemm.residual ? out : Tensor{},
          .align_bytes = gemm.align,
          .tf32 = gemm.math == Math::tf32};
}

/// Spreads the outputs over their whole range, and a little past it.
Quantization sample_quantization(const EpilogueProblem& problem) {
  constexpr float product_deviation = 74 * 74;
  const float deviation = product_deviation * std::sqrt(float(problem.depth + 1));
  Quantization quantization{.input = {0.02F, -7}, .weight_scales = {}, .residual = {0.04F, 0}};
  if (!is_float(problem.out)) {
    quantization.output = {0.05F, 5};
    quantization.residual.zero_point = 11;
    quantization.intermediate = {0.045F, -3};
  }
  std::mt19937 random(1);
  std::uniform_real_distribution<float> unit(-1, 1);
  for (i64 col = 0; col < problem.cols; ++col) {
    quantization.weight_scales.push_back((1 + unit(random) / 2) * 2.5F / quantization.input.scale / deviation);
    if (!problem.bias) continue;
    quantization.int_bias.push_back(int(unit(random) * deviation / 2));
    quantization.float_bias.push_back(unit(random));
  }
  return quantization;
}

}  // namespace

Kernel reference_kernel(const std::string& entry) { return {entry, embedded_reference().files.front().text}; }

Tensors tensors_of(const Problem& problem) {
  return std::visit([](const auto& each) { return tensors_for(each); }, problem);
}

i64 span_bytes(const Tensor& tensor) {
  if (tensor.count == 0 || tensor.rows == 0 || tensor.cols == 0) return 0;
  const i64 last = (tensor.count - 1) * tensor.matrix_step + (tensor.rows - 1) * tensor.row_step + (tensor.cols - 1) * tensor.col_step;
  return (last + 1) * bytes_of(tensor.type);
}

void fill(Machine& machine, const Tensor& tensor, unsigned seed, bool coarse) {
  reference::Fill job{tensor, seed, coarse};
  if (tensor.matrix_step == 0) job.tensor.count = std::min<i64>(tensor.count, 1);
  if (tensor.col_step > tensor.row_step) {  // Neighbouring threads should write neighbouring elements.
    std::swap(job.tensor.rows, job.tensor.cols);
    std::swap(job.tensor.row_step, job.tensor.col_step);
  }
  run_reference(machine, "reference_fill", job, blocks_for(element_count(job.tensor)));
}

SampleValues sample_values(Machine& machine, const EpilogueProblem& problem) {
  if (problem.rule() == Rule::linear) return {{.alpha = 0.75F, .beta = -1.5F}, {}};
  if (problem.rule() == Rule::exact) return {};
  const Requantization derived = derive(problem, sample_quantization(problem));
  const std::size_t bytes = derived.channels.size() * sizeof(Channel);
  SampleValues values{derived.scalars, machine.allocate(bytes)};
  machine.write(values.channels.address, derived.channels.data(), bytes);
  return values;
}

Rotation::Rotation(Machine& machine, const Problem& problem)
    : machine_(machine), values_(sample_values(machine, epilogue_of(problem))) {
  constexpr i64 rotated_bytes = i64{128} << 20;
  const Tensors tensors = tensors_of(problem);
  const std::vector<std::pair<Slot, Tensor>> slots{{Slot::input, tensors.a}, {Slot::weights, tensors.b}, {Slot::output, tensors.out},
                                                   {Slot::bias, tensors.bias}, {Slot::residual, tensors.residual}};
  i64 total_bytes = 1;
  for (const auto& [slot, tensor] : slots) total_bytes += span_bytes(tensor);
  const i64 copies = std::clamp<i64>(ceil_div(rotated_bytes, total_bytes), 2, 64);
  bindings_.assign(copies, {.scalars = values_.scalars});
  for (Bindings& each : bindings_) each[Slot::channels] = values_.channels.address;

  for (const auto& [slot, tensor] : slots) {
    if (span_bytes(tensor) == 0) continue;
    const int element_bytes = bytes_of(tensor.type);
    const i64 step_bytes = round_up(span_bytes(tensor) + word_bytes, 512);
    const u64 address = buffers_.emplace_back(machine.allocate(copies * step_bytes)).address;
    fill(machine, {address, tensor.type, 1, 1, copies * step_bytes / element_bytes, 0, 1, 1}, unsigned(slot), false);
    const int misalignment = std::max(tensors.align_bytes, element_bytes) % word_bytes;
    for (i64 copy = 0; copy < copies; ++copy) bindings_[copy][slot] = address + copy * step_bytes + misalignment;
  }
}

const std::vector<Bindings>& Rotation::bindings(i64 workspace_bytes) {
  if (workspace_bytes > workspace_bytes_) {
    workspace_ = machine_.allocate(workspace_bytes);
    workspace_bytes_ = workspace_bytes;
    for (Bindings& each : bindings_) each[Slot::workspace] = workspace_.address;
  }
  return bindings_;
}

}  // namespace tilewright
