#include "tuner/operands.hpp"

#include <cmath>
#include <random>

#include "generator/generator.hpp"
#include "generator/problem.hpp"
#include "generator/sparse/map.hpp"
#include "generator/sparse/problem.hpp"

namespace tilewright {
namespace {

using reference::Tensor;

// These are written from each problem's definition, and not through the generator's view of it.

/// From the layout in which the reference reads the weights.
std::optional<Recipe> sample_packing(const Problem& problem) {
  const auto* sparse = std::get_if<SparseConv>(&problem);
  const bool is_sparse_layer = sparse != nullptr && sparse->gradient == Gradient::none;
  return packing_recipe(problem, is_sparse_layer ? WeightLayout::vck : WeightLayout::krsc);
}

/// A quantization holds its own bias.
Tensor bias_for(const auto& problem, const Tensor& out) {
  const bool is_tensor = problem.bias && (is_float(problem.type) || out.type == Type::s32);
  return is_tensor ? Tensor{0, out.type, 1, 1, out.cols, 0, 0, 1} : Tensor{};
}

Tensors tensors_for(const Gemm& gemm) {
  const auto tensor = [&](Type type, i64 rows, i64 cols, bool transposed, std::optional<i64> leading,
                          std::optional<i64> stride) {
    const i64 ld = leading.value_or(transposed ? rows : cols);
    return Tensor{0,
                  type,
                  gemm.batch,
                  rows,
                  cols,
                  stride.value_or(ld * (transposed ? cols : rows)),
                  transposed ? 1 : ld,
                  transposed ? ld : 1};
  };
  const Type out_type = gemm.out.value_or(gemm.type == Type::s8     ? Type::s32
                                          : gemm.type == Type::e4m3 ? Type::bf16
                                                                    : gemm.type);
  const Tensor out = tensor(out_type, gemm.m, gemm.n, false, gemm.ldc, gemm.stride_c);
  return {.a = tensor(gemm.type, gemm.m, gemm.k, gemm.trans_a, gemm.lda, gemm.stride_a),
          .b = tensor(gemm.type, gemm.k, gemm.n, gemm.trans_b, gemm.ldb, gemm.stride_b),
          .out = out,
          .bias = bias_for(gemm, out),
          .residual = gemm.residual ? out : Tensor{},
          .sums = tensor(accumulator_type(gemm.type), gemm.m, gemm.n, false, std::nullopt, std::nullopt),
          .windows = {},
          .align_bytes = gemm.align,
          .math = gemm.math,
          .intermediate = gemm.intermediate,
          .activation = gemm.activation,
          .packing = std::nullopt};
}

Tensors tensors_for(const Conv2d& conv) {
  const auto images = [&](Type type, i64 pixels, i64 channels) {
    const i64 pitch = is_nibble(type) ? round_up(channels, 2) : channels;
    if (conv.layout == Layout::nhwc) return Tensor{0, type, conv.n, pixels, channels, pixels * pitch, pitch, 1};
    return Tensor{0, type, conv.n, pixels, channels, pixels * pitch, 64, 1, pixels * 64};
  };
  const auto direction = [&](i64 size, std::int64_t Pair::* axis) {
    const i64 last_tap = (conv.filter.*axis - 1) * conv.dilation.*axis;
    const i64 last_pixel = conv.pad.front.*axis + size + conv.pad.back.*axis - 1;
    return reference::Windows::Direction{.size = size,
                                         .outputs = (last_pixel - last_tap) / conv.stride.*axis + 1,
                                         .filter = conv.filter.*axis,
                                         .stride = conv.stride.*axis,
                                         .dilation = conv.dilation.*axis,
                                         .pad = conv.pad.front.*axis};
  };
  const reference::Windows windows{
      .y = direction(conv.h, &Pair::h), .x = direction(conv.w, &Pair::w), .channels = conv.c / conv.groups};
  const Tensor out = images(conv.out.value_or(conv.type), windows.y.outputs * windows.x.outputs, conv.k);
  const i64 depth = conv.filter.h * conv.filter.w * windows.channels;
  const i64 cols = conv.k / conv.groups;
  return {
      .a = images(conv.type, conv.h * conv.w, conv.c),
      .b = {0, conv.type == Type::u8 ? Type::s8 : conv.type, conv.groups, depth, cols, cols * depth, 1, depth, 0, true},
      .out = out,
      .bias = bias_for(conv, out),
      .residual = conv.residual ? out : Tensor{},
      .sums = {0, accumulator_type(conv.type), conv.groups, conv.n * out.rows, cols, cols, conv.k, 1},
      .windows = windows,
      .align_bytes = conv.align,
      .math = conv.math,
      .intermediate = conv.intermediate,
      .activation = conv.activation,
      .packing = sample_packing(conv)};
}

Tensors tensors_for(const SparseConv& conv) {
  const auto matrix = [](Type type, i64 rows, i64 cols) {
    return Tensor{0, type, 1, rows, cols, rows * cols, cols, 1};
  };
  const LayerClouds clouds(conv);
  const i64 volume = conv.filter[0] * conv.filter[1] * (clouds.fine->axes == 3 ? conv.filter[2] : 1);
  const i64 input_rows = (conv.transposed ? clouds.coarse : clouds.fine)->rows();
  const i64 rows = (conv.transposed ? clouds.fine : clouds.coarse)->rows();
  const Type out_type = conv.out.value_or(conv.type);
  const Tensor out = matrix(out_type, rows, conv.k);
  Tensors tensors{.a = matrix(conv.type, input_rows, conv.c),
                  .b = matrix(conv.type, volume * conv.c, conv.k),
                  .out = out,
                  .bias = bias_for(conv, out),
                  .residual = conv.residual ? out : Tensor{},
                  .sums = matrix(Type::f32, rows, conv.k),
                  .windows = {{}, {}, conv.c},
                  .align_bytes = conv.align,
                  .math = conv.math,
                  .intermediate = false,
                  .activation = conv.activation,
                  .packing = sample_packing(conv),
                  .clouds = clouds};
  if (conv.gradient == Gradient::input) {
    // The weights are [k][volume][c], and the table lists the outputs that read each input.
    tensors.a = matrix(conv.type, rows, conv.k);
    tensors.b = matrix(conv.type, conv.k * volume, conv.c);
    tensors.out = matrix(out_type, input_rows, conv.c);
    tensors.sums = matrix(Type::f32, input_rows, conv.c);
    tensors.windows = {.y = {}, .x = {}, .channels = conv.k, .channels_outermost = true};
  } else if (conv.gradient == Gradient::weight) {
    tensors.b = matrix(conv.type, rows, conv.k);
    tensors.out = matrix(out_type, conv.k, volume * conv.c);
    tensors.sums = {0, Type::f32, 1, volume * conv.c, conv.k, 0, 1, volume * conv.c};
    tensors.windows.transposed = true;
  }
  return tensors;
}

/// Spreads the outputs over their whole range, and a little past it.
Quantization sample_quantization(const EpilogueProblem& problem) {
  const bool nibbles_in = is_nibble(problem.input);
  const float deviation = (nibbles_in ? 4.6F * 4.6F : 74.0F * 74.0F) * std::sqrt(float(problem.depth + 1));
  const auto middle = [](Type type) { return (quantized_min(type) + quantized_max(type) + 1) / 2; };
  Quantization quantization{.input = {0.02F, middle(problem.input) - (nibbles_in ? 1 : 7)}, .weight_scales = {}};
  // An expression has the numbers of its output in itself, and may always have a bias.
  const bool is_fixed = problem.expression.empty();
  if (is_fixed) quantization.residual = {0.04F, 0};
  if (is_fixed && is_quantized(problem.out)) {
    const float step = is_nibble(problem.out) ? 0.8F : 0.05F;
    quantization.output = {step, middle(problem.out) - 3};
    quantization.residual = {0.8F * step, middle(problem.out) + 2};
    quantization.intermediate = {0.9F * step, middle(problem.out) - 1};
  }
  std::mt19937 random(1);
  std::uniform_real_distribution<float> unit(-1, 1);
  for (i64 col = 0; col < problem.cols; ++col) {
    quantization.weight_scales.push_back((1 + unit(random) / 2) * 2.5F / quantization.input.scale / deviation);
    if (is_fixed && !problem.bias) continue;
    quantization.int_bias.push_back(int(unit(random) * deviation / 2));
    quantization.float_bias.push_back(unit(random));
  }
  return quantization;
}

}  // namespace

Kernel reference_kernel(const std::string& entry) { return {entry, embedded_reference().files.front().text}; }

Recipe reference_recipe() { return {.operands = {}, .launches = {{reference_kernel("reference_fill")}}}; }

Tensors tensors_of(const Problem& problem) {
  return std::visit([](const auto& each) { return tensors_for(each); }, problem);
}

std::vector<Recipe> supporting_recipes(const Problem& problem) {
  const auto* sparse = std::get_if<SparseConv>(&problem);
  std::vector<Recipe> recipes{reference_recipe()};
  for (const MapSpec& spec : sparse == nullptr ? std::vector<MapSpec>() : maps_for(layer_to_run(*sparse)))
    recipes.push_back(map_recipe(spec));
  if (auto packing = sample_packing(problem)) recipes.push_back(*packing);
  return recipes;
}

i64 span_bytes(const Tensor& tensor) {
  if (tensor.count == 0 || tensor.rows == 0 || tensor.cols == 0) return 0;
  if (tensor.block_step != 0) return packed_bytes(tensor.type, tensor.count * tensor.matrix_step);
  const i64 last = (tensor.count - 1) * tensor.matrix_step + (tensor.rows - 1) * tensor.row_step +
                   (tensor.cols - 1) * tensor.col_step;
  return packed_bytes(tensor.type, last + 1);
}

void fill(Machine& machine, const Tensor& tensor, unsigned seed, bool coarse) {
  reference::Fill job{tensor, seed, coarse};
  if (is_nibble(tensor.type))
    job.tensor = {tensor.address, Type::u8, 1, 1, span_bytes(tensor), 0, 1, 1};  // It has no gaps.
  if (tensor.matrix_step == 0) job.tensor.count = std::min<i64>(tensor.count, 1);
  if (job.tensor.col_step > job.tensor.row_step) {  // Neighbouring threads should write neighbouring elements.
    std::swap(job.tensor.rows, job.tensor.cols);
    std::swap(job.tensor.row_step, job.tensor.col_step);
  }
  run_reference(machine, "reference_fill", job, blocks_for(element_count(job.tensor)));
}

void pack_weights(Machine& machine, const Tensors& tensors, u64 from, u64 to) {
  Bindings bindings(tensors.packing.value().operands);
  bindings.set(Operand::input, from);
  bindings.set(Operand::output, to);
  machine.run(tensors.packing.value(), bindings);
}

UserNumbers sample_numbers(const Problem& problem) {
  const EpilogueProblem epilogue = epilogue_of(problem);
  if (epilogue.rule() == Rule::linear) return {.alpha = 0.75F, .beta = -1.5F};
  if (!epilogue.takes_quantization()) return {};
  return {.quantization = sample_quantization(epilogue)};
}

Requantization kernel_numbers(const Problem& problem, const UserNumbers& numbers) {
  const EpilogueProblem epilogue = epilogue_of(problem);
  if (epilogue.takes_quantization()) return derive(epilogue, numbers.quantization);
  return {.channels = {}, .scalars = {.alpha = numbers.alpha, .beta = numbers.beta}};
}

Rotation::Rotation(Machine& machine, const Problem& problem) : machine_(machine) {
  constexpr i64 rotated_bytes = i64{128} << 20;
  const Tensors tensors = tensors_of(problem);
  const OperandList operands = operands_of(problem);
  const Requantization numbers = kernel_numbers(problem, sample_numbers(problem));
  Bindings shared(operands);
  shared.scalars = numbers.scalars;
  shared.set(Operand::quantization, buffers_.emplace_back(upload(machine, numbers.channels)).address);
  if (tensors.clouds) map_.emplace(machine, *tensors.clouds).bind(shared);

  std::vector<std::size_t> rotated;
  i64 total_bytes = 1;
  const auto bytes_at = [&](std::size_t index) { return operands[index].bytes * shared.count_of(operands[index].per); };
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (shared.pointers.at(index) != 0 || bytes_at(index) == 0) continue;
    rotated.push_back(index);
    // Packed weights may hold a second form, which a kernel does not read.
    total_bytes += operands[index].role == Operand::weights ? span_bytes(tensors.b) : bytes_at(index);
  }
  const i64 copies = std::clamp<i64>(ceil_div(rotated_bytes, total_bytes), 2, 64);
  bindings_.assign(copies, shared);

  // Random values take as long as packed weights do, and another library can use them as they are.
  for (const std::size_t index : rotated) {
    const RecipeOperand& operand = operands[index];
    const i64 step_bytes = round_up(bytes_at(index) + vector_bytes, 512);
    const u64 address = buffers_.emplace_back(machine.allocate(copies * step_bytes)).address;
    // Packed f32 weights may hold bf16 slices. Pairs of bf16 make good floats, but the halves of a float do not.
    const Type type = operand.prepared && operand.type == Type::f32 ? Type::bf16 : stored_type(operand.type);
    fill(machine, {address, type, 1, 1, copies * step_bytes / bytes_of(type), 0, 1, 1}, unsigned(operand.role), false);
    for (i64 copy = 0; copy < copies; ++copy)
      bindings_[copy].pointers.at(index) = address + copy * step_bytes + operand.align_bytes % vector_bytes;
  }
}

const std::vector<Bindings>& Rotation::bindings(i64 workspace_bytes) {
  if (workspace_bytes > workspace_bytes_) {
    workspace_ = machine_.allocate(workspace_bytes);
    workspace_bytes_ = workspace_bytes;
    for (Bindings& each : bindings_) each.set(Operand::workspace, workspace_.address);
  }
  return bindings_;
}

}  // namespace tilewright
