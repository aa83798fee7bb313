#include "tuner/testbed.hpp"

#include <cmath>
#include <limits>

#include "generator/problem.hpp"
#include "tuner/reference_expression.hpp"
#include "tuner/reference_map.hpp"

namespace tilewright {
namespace {

using reference::Tensor;

constexpr i64 guard_band_bytes = 16384;

// Rounding errors of a deeper sum could hide a missing term, so such sums are made of values that add exactly.
constexpr i64 deepest_rounded_sum = 16384;

/// So are sums in f16, and those of fp8 products, which lose more to rounding at any depth.
bool has_coarse_inputs(const Tensors& tensors) {
  return tensors.b.rows > deepest_rounded_sum || tensors.math == Math::f16 || tensors.a.type == Type::e4m3;
}

/// Coarse products are multiples of 1/4 with a deviation of 5/8, so f16 holds their sums exactly until one passes 512.
/// From the depth at which one could, each instruction may round by half a unit in the last place, with a random sign.
double f16_sum_tolerance(i64 depth) {
  constexpr double deviations = 7;  // One sum in 10^11 strays further.
  constexpr double reach_per_root = deviations * 5 / 8;
  constexpr double deepest_exact_sum = (512 / reach_per_root) * (512 / reach_per_root);
  const double roundings = std::ceil(std::max(double(depth) - deepest_exact_sum, 0.0) / 8);
  const double unit = 0x1p-10 * reach_per_root * std::sqrt(double(depth));
  return deviations * unit * std::sqrt(roundings / 12);
}

/// For products of values in (-1, 1). Tensor cores truncate at every step, by up to a unit in the last place of
/// a sum that grows as the root of the depth. Rounding inputs to tf32 adds errors of random sign.
float sum_tolerance(const Tensors& tensors) {
  const i64 depth = tensors.b.rows;
  if (tensors.math == Math::f16) return float(f16_sum_tolerance(depth));
  if (has_coarse_inputs(tensors)) return 0;
  const double root = std::sqrt(double(depth));
  return float(0x1p-23 * double(depth + 8) * (2 + root / 4) + (tensors.math == Math::tf32 ? 0x1p-10 * (root + 1) : 0));
}

std::vector<reference::ColumnNumbers> column_numbers(const Quantization& quantization, i64 cols) {
  std::vector<reference::ColumnNumbers> columns;
  columns.reserve(cols);
  for (i64 col = 0; col < cols; ++col) {
    columns.push_back({.weight_scale = quantization.weight_scales.at(quantization.weight_scales.size() == 1 ? 0 : col),
                       .float_bias = quantization.float_bias.empty() ? 0 : quantization.float_bias.at(col),
                       .int_bias = quantization.int_bias.empty() ? 0 : quantization.int_bias.at(col)});
  }
  return columns;
}

reference::ModelNumbers model_numbers(const Quantization& quantization, u64 columns) {
  const auto numbers_of = [](Quantized tensor) {
    return reference::ScaleAndZero{.scale = tensor.scale, .zero_point = tensor.zero_point};
  };
  return {.input = numbers_of(quantization.input),
          .output = numbers_of(quantization.output),
          .residual = numbers_of(quantization.residual),
          .intermediate = numbers_of(quantization.intermediate),
          .columns = columns,
          .low = quantization.low.value_or(std::numeric_limits<int>::min()),
          .high = quantization.high.value_or(std::numeric_limits<int>::max())};
}

}  // namespace

Testbed::Testbed(Machine& machine, const Problem& problem)
    : Testbed(machine, problem, sample_numbers(problem), kernel_numbers(problem, sample_numbers(problem))) {}

Testbed::Testbed(Machine& machine, const Problem& problem, const UserNumbers& numbers, const Requantization& derived)
    : machine_(machine),
      tensors_(tensors_of(problem)),
      bindings_(operands_of(problem)),
      channels_(upload(machine, derived.channels)) {
  const bool coarse = has_coarse_inputs(tensors_);
  place_input(tensors_.a, Operand::input, coarse);
  place_input(tensors_.b, Operand::weights, coarse);
  if (tensors_.packing) {
    bindings_.set(Operand::weights, inputs_.emplace_back(make_region(tensors_.packed_bytes(), 0, 0)).data);
    pack_weights(machine, tensors_, tensors_.b.address, bindings_[Operand::weights]);
  }
  if (const auto& clouds = tensors_.clouds) {
    map_.emplace(machine, *clouds).bind(bindings_);
    SparseConv layer = clouds->layer;
    if (layer.gradient == Gradient::input) layer.transposed = !layer.transposed;
    table_ = upload(machine, reference_table(layer, *clouds->fine, *clouds->coarse));
    tensors_.windows.table = table_.address;
  }
  place_input(tensors_.bias, Operand::bias, false);
  place_input(tensors_.residual, Operand::residual, false);
  if (tensors_.residual.address != 0)
    in_place_ = {find_address(operands_of(problem), Operand::residual).value().operand, unsigned(Operand::residual)};
  const std::vector<reference::Step> steps = place_operands(problem);
  steps_ = upload(machine, steps);
  out_ = place(tensors_.out, guard_band_bytes);
  bindings_.set(Operand::output, tensors_.out.address);
  bindings_.set(Operand::quantization, channels_.address);
  bindings_.scalars = derived.scalars;

  const Tensor& out = tensors_.out;
  const Quantization& quantization = numbers.quantization;
  const bool integer_sums = tensors_.sums.type == Type::s32;
  if (integer_sums) columns_ = upload(machine, column_numbers(quantization, out.cols));
  sums_ = machine.allocate(element_count(out) * 4);
  verdict_ = machine.allocate(sizeof(reference::Verdict));
  Tensor sums = tensors_.sums;
  sums.address = sums_.address;
  run_reference(machine, "reference_multiply",
                reference::Multiply{tensors_.a, tensors_.b, sums, tensors_.windows, quantization.input.zero_point},
                sums.count * ceil_div(sums.rows, reference::tile_size) * ceil_div(sums.cols, reference::tile_size));
  comparison_ = {.out = out,
                 .bias = tensors_.bias,
                 .residual = tensors_.residual,
                 .sums = sums_.address,
                 .verdict = verdict_.address,
                 .integer_sums = integer_sums,
                 .intermediate = tensors_.intermediate,
                 .activation = tensors_.activation,
                 .sum_tolerance = sum_tolerance(tensors_),
                 .alpha = numbers.alpha,
                 .beta = numbers.beta,
                 .model = model_numbers(quantization, columns_.address),
                 .steps = steps_.address,
                 .step_count = std::ssize(steps)};
}

Testbed::Region Testbed::make_region(i64 data_bytes, i64 guard_bytes, int misalignment) {
  const i64 bytes = round_up(misalignment + data_bytes, vector_bytes) + 2 * guard_bytes;
  const Buffer buffer = machine_.allocate(bytes);
  machine_.set(buffer.address, reference::poison, bytes);
  return {buffer, bytes, buffer.address + guard_bytes + misalignment};
}

/// At an address that is no better aligned than the problem promises.
Testbed::Region Testbed::place(Tensor& tensor, i64 guard_bytes) {
  const int align_bytes = std::max(tensors_.align_bytes, bytes_of(tensor.type));
  const int misalignment = align_bytes * int(2 * inputs_.size() + 1) % vector_bytes;
  Region region = make_region(span_bytes(tensor), guard_bytes, misalignment);
  tensor.address = region.data;
  return region;
}

void Testbed::place_input(Tensor& tensor, Operand role, bool coarse) {
  if (span_bytes(tensor) == 0) return;
  inputs_.push_back(place(tensor, 0));
  fill(machine_, tensor, unsigned(role), coarse);
  bindings_.set(role, tensor.address);
}

std::vector<reference::Step> Testbed::place_operands(const Problem& problem) {
  const Expression tree = epilogue_of(problem).expression;
  std::vector<Tensor> tensors = operand_tensors(tree, tensors_.out);
  const OperandList operands = operands_of(problem);
  for (std::size_t position = 0; position < tensors.size(); ++position) {
    Tensor& tensor = tensors[position];
    if (span_bytes(tensor) == 0) continue;
    const std::size_t index = operands.size() - tensors.size() + position;
    const auto seed = unsigned(std::size_t(Operand::epilogue) + position);
    inputs_.push_back(place(tensor, 0));
    fill(machine_, tensor, seed, false);
    bindings_.pointers.at(index) = tensor.address;
    if (operands[index].may_be_output) in_place_ = {index, seed};
  }
  return reference_steps(tree, tensors_.out, tensors);
}

std::optional<std::string> Testbed::check(const Recipe& recipe) {
  std::optional<std::string> fault = run_once(recipe, false);
  if (fault || !in_place_) return fault;
  fault = run_once(recipe, true);
  return fault ? "with the residual in place, " + *fault : fault;
}

void Testbed::find_strays(u64 address, i64 bytes) {
  run_reference(machine_, "reference_find_strays", reference::FindStrays{address, verdict_.address, bytes / 8},
                blocks_for(bytes / 8));
}

std::optional<std::string> Testbed::run_once(const Recipe& recipe, bool in_place) {
  Bindings bindings = bindings_;
  Region workspace;
  if (recipe.workspace_bytes != 0) {
    workspace = make_region(recipe.workspace_bytes, guard_band_bytes, 0);
    bindings.set(Operand::workspace, workspace.data);
  }
  if (in_place && in_place_) {
    fill(machine_, tensors_.out, in_place_->seed, false);
    bindings.pointers.at(in_place_->index) = bindings[Operand::output];
  }
  machine_.set(verdict_.address, 0, sizeof(reference::Verdict));
  machine_.run(recipe, bindings);

  // The comparison poisons the output again, so whatever is not poison afterwards lies outside it.
  const Tensor& out = tensors_.out;
  run_reference(machine_, "reference_compare", comparison_, blocks_for(element_count(out)));
  if (is_nibble(out.type)) machine_.set(out.address, reference::poison, span_bytes(out));
  find_strays(out_.buffer.address, out_.bytes);
  if (recipe.workspace_bytes != 0) {
    machine_.set(workspace.data, reference::poison, recipe.workspace_bytes);
    find_strays(workspace.buffer.address, workspace.bytes);
  }
  reference::Verdict verdict{};
  machine_.read(&verdict, verdict_.address, sizeof(verdict));
  if (verdict.strays != 0) machine_.set(out_.buffer.address, reference::poison, out_.bytes);

  if (verdict.wrong != 0) {
    const i64 row = verdict.first_wrong / out.cols;
    return fmt::format("{} of {} results are wrong; matrix {}, row {}, column {} is {:.7g}, not {:.7g}", verdict.wrong,
                       element_count(out), row / out.rows, row % out.rows, verdict.first_wrong % out.cols, verdict.got,
                       verdict.wanted);
  }
  if (verdict.strays != 0)
    return fmt::format("it wrote to {} places outside the output and the workspace", verdict.strays);
  return std::nullopt;
}

}  // namespace tilewright
