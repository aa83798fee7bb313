#include "generator/glue/glue.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <functional>

#include "generator/expression/formula.hpp"
#include "generator/problem.hpp"
#include "generator/source.hpp"
#include "templates/spec/glue.cuh"

namespace tilewright {
namespace {

constexpr i64 max_glue_elements = INT32_MAX;
constexpr int most_taps_at_once = 9;

/// A size, and the stride of each of the kernel's tensors along it.
struct GlueAxis {
  i64 size = 1;
  std::array<i64, glue_tensors> strides{};
};

/// Each tensor that has strides, by the kernel's number for it.
using GlueTensors = std::map<int, StridedTensor>;

/// To the expression's checks, glue is a layer of integers: only such a one may quantize its output.
EpilogueProblem as_epilogue(const Expression& epilogue, Type out) {
  return {.input = Type::s8,
          .out = out,
          .bias = false,
          .residual = false,
          .intermediate = false,
          .activation = Activation::none,
          .cols = 0,
          .depth = 0,
          .expression = epilogue};
}

void check_taps(const char* name, const std::vector<WindowTap>& taps, i64 outputs, i64 inputs) {
  check_range("input_size", {inputs}, 0, max_glue_elements);
  check_range("the taps along an axis", {std::ssize(taps)}, 0, max_glue_elements);
  if (outputs == 0) return;
  if (taps.empty() || i64(taps.size()) % outputs != 0)
    refuse("the window's {} taps cannot serve {} {} alike", taps.size(), outputs, name);
  for (const WindowTap& tap : taps) check_range("a tap's index", {tap.index}, -1, inputs - 1);
}

void check_glue_sizes(const Glue& glue) {
  if (glue.sizes.size() > max_glue_axes)
    refuse("glue has {} axes, but the limit is {}", glue.sizes.size(), max_glue_axes);
  for (const i64 size : glue.sizes) check_range("a size", {size}, 0, max_glue_elements);
  if (!glue.window) return;
  if (glue.sizes.size() != 4) refuse("a window needs the four sizes n, h, w and c, not {}", glue.sizes.size());
  check_taps("rows", glue.window->rows, glue.sizes[1], glue.window->input_size.h);
  check_taps("columns", glue.window->cols, glue.sizes[2], glue.window->input_size.w);
}

GlueTensors tensors_of(const Glue& glue) {
  GlueTensors tensors{{glue_input, glue.input}, {glue_output, glue.output}};
  const Expression::Node& root = glue.epilogue.root();
  for (const auto& [name, strides] : glue.operand_strides) {
    const std::size_t position = root.position_of(lower_case(name));
    if (position == root.operands.size() || root.operands[position]->operation != Operation::full)
      refuse("operand_strides has {:?}, which is no full operand of the epilogue", name);
    tensors[int(position)] = {type_in(*root.operands[position], glue.output.type), strides};
  }
  for (const Expression::Node* operand : root.operands) {
    if (operand->operation == Operation::full && !tensors.contains(int(root.position_of(operand->name))))
      refuse("operand_strides lacks {}", label_of(*operand));
  }
  return tensors;
}

/// All from the pointer to the tensor's last element.
RecipeOperand strided_operand(const std::string& name, Operand role, const StridedTensor& tensor,
                              const std::vector<std::int64_t>& sizes) {
  if (tensor.strides.size() != sizes.size())
    refuse("{} has {} strides for {} sizes", name, tensor.strides.size(), sizes.size());
  check_range("an offset", {tensor.offset}, 0, max_glue_elements);
  i64 elements = tensor.offset + 1;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    check_range("a stride", {tensor.strides[axis]}, 0, max_glue_elements);
    elements += std::max<i64>(sizes[axis] - 1, 0) * tensor.strides[axis];
    if (elements > max_glue_elements) refuse("{} spans more than the limit of 2^31 - 1 elements", name);
  }
  if (std::ranges::contains(sizes, 0)) elements = 0;
  return {.name = name, .role = role, .type = tensor.type, .shape = dense_shape({elements})};
}

OperandList glue_operands(const Glue& glue, const GlueTensors& tensors) {
  std::vector<std::int64_t> input_sizes = glue.sizes;
  if (glue.window) input_sizes = {glue.sizes[0], glue.window->input_size.h, glue.window->input_size.w, glue.sizes[3]};
  OperandList operands{strided_operand("input", Operand::input, glue.input, input_sizes),
                       strided_operand("output", Operand::output, glue.output, glue.sizes)};
  if (glue.window) {
    const auto taps = std::ssize(glue.window->rows) + std::ssize(glue.window->cols);
    operands.push_back(opaque_operand("taps", Operand::weights, taps * window_tap_bytes));
  }
  int position = 0;
  for (const Expression::Node* node : glue.epilogue.root().operands) {
    const Type type = type_in(*node, glue.output.type);
    const auto tensor = tensors.find(position++);
    operands.push_back(tensor != tensors.end()
                           ? strided_operand(label_of(*node), Operand::epilogue, tensor->second, glue.sizes)
                           : RecipeOperand{.name = label_of(*node),
                                           .role = Operand::epilogue,
                                           .type = type,
                                           .shape = dense_shape({node->operation == Operation::lookup ? 256 : 1}),
                                           .align_bytes = bytes_of(type)});
    operands.back().epilogue_name = node->name;
  }
  return operands;
}

/// From the innermost.
std::vector<GlueAxis> stated_axes(const Glue& glue, const GlueTensors& tensors) {
  std::vector<GlueAxis> axes;
  for (std::size_t axis = glue.sizes.size(); axis-- > 0;) {
    axes.push_back({.size = glue.sizes[axis]});
    for (const auto& [number, tensor] : tensors) axes.back().strides.at(number) = tensor.strides[axis];
  }
  return axes;
}

/// In the order of the output's memory, and as few as can be. Throws InputError if the output overlaps itself.
std::vector<GlueAxis> fewest_axes(std::vector<GlueAxis> axes) {
  std::erase_if(axes, [](const GlueAxis& axis) { return axis.size == 1; });
  std::ranges::sort(axes, std::less(), [](const GlueAxis& axis) { return axis.strides[glue_output]; });
  std::vector<GlueAxis> merged;
  i64 last_offset = 0;
  for (const GlueAxis& axis : axes) {
    if (axis.strides[glue_output] <= last_offset) refuse("the output's strides make its elements overlap");
    last_offset += (axis.size - 1) * axis.strides[glue_output];
    const auto continues = [&](i64 inner, i64 outer) { return inner * merged.back().size == outer; };
    if (!merged.empty() && std::ranges::equal(merged.back().strides, axis.strides, continues)) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  if (merged.empty()) merged.emplace_back();
  return merged;
}

/// A thread takes a vector of the output if it can, and all three channels of a pixel.
int run_of(const GlueAxis& innermost, Type out) {
  return innermost.size == 3 ? 3 : power_of_two_in(innermost.size, vector_bytes / bytes_of(out));
}

int access_bytes_of(int number, const StridedTensor& tensor, const std::vector<GlueAxis>& axes, int run) {
  if (axes.front().strides.at(number) != 1) return 0;
  i64 starts = run | tensor.offset;
  for (std::size_t axis = 1; axis < axes.size(); ++axis) starts |= axes[axis].strides.at(number);
  return power_of_two_in(starts * bytes_of(tensor.type), vector_bytes);
}

/// There are few choices, so that windows share kernels.
int taps_at_once(const GlueParameters& parameters, int run_bytes) {
  const i64 taps = ceil_div(i64{parameters.rows.count} * parameters.cols.count, i64{parameters.parts});
  return std::min(taps <= 1 ? 1 : taps <= 4 ? 4 : most_taps_at_once, most_taps_at_once * vector_bytes / run_bytes);
}

Kernel glue_kernel(const Glue& glue, const GlueTensors& tensors, const std::vector<GlueAxis>& axes, int run,
                   const GlueParameters& parameters) {
  std::array<int, glue_tensors> access_bytes{};
  for (const auto& [number, tensor] : tensors) access_bytes.at(number) = access_bytes_of(number, tensor, axes, run);
  return write_kernel(
      {.entry = "glue",
       .header = "glue/glue.cuh",
       .constants = {constant("in", glue.input.type), constant("out", glue.output.type), constant("run", run),
                     constant("operands", int(glue.epilogue.root().operands.size())),
                     constant("windowed", glue.window.has_value()),
                     constant("takes_max", glue.window && glue.window->takes_max),
                     constant("takes_root", glue.window && glue.window->takes_root),
                     constant("taps_at_once", taps_at_once(parameters, run * bytes_of(glue.input.type))),
                     fmt::format("int access_bytes[] = {{{}}}", fmt::join(access_bytes, ", "))},
       .definitions = formula_definition(as_epilogue(glue.epilogue, glue.output.type)),
       .launch_bounds = fmt::format("{}, 2", glue_threads),  // Left to itself, ptxas spills to fit more blocks.
       .parameter_type = "GlueParameters",
       .body = "GlueThread<Kernel>(parameters).work();"});
}

/// The taps then lead to the input's pixels, in place of its strides.
void add_window(GlueParameters& parameters, const Glue& glue) {
  constexpr u64 enough_threads = 1 << 16;
  const ImageWindow& window = *glue.window;
  u32(&strides)[max_glue_axes] = parameters.strides[glue_input];
  parameters.cols = {0, u32(window.cols.size() / glue.sizes[2]), std::exchange(strides[1], 0)};
  parameters.rows = {0, u32(window.rows.size() / glue.sizes[1]), std::exchange(strides[2], 0)};
  parameters.by_col_taps = Divisor(parameters.cols.count);
  parameters.zero_point = float(window.zero_point);
  const u64 taps = u64{parameters.rows.count} * parameters.cols.count;
  check_range("the taps of a window", {i64(taps)}, 1, max_glue_elements);
  u32& parts = parameters.parts;
  // Neighbouring threads read neighbouring memory: that of other runs, or along a row that of one window.
  const bool reads_rows = parameters.cols.stride == 1;
  const auto lacks_threads = [&] {
    return u64{parameters.runs} * parts < enough_threads || (reads_rows && parts < 32);
  };
  while (parts < glue_threads && lacks_threads() && taps > u64{most_taps_at_once} * parts) parts *= 2;
  parameters.block_runs = glue_threads / parts;
  parameters.part_shift = reads_rows ? 0 : std::countr_zero(parameters.block_runs);
  parameters.run_shift = reads_rows ? std::countr_zero(parts) : 0;
}

GlueParameters glue_parameters(const Glue& glue, const std::vector<GlueAxis>& axes, int run) {
  GlueParameters parameters{};
  parameters.axes = int(axes.size());
  parameters.runs = parameters.parts = 1;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const auto size = u32(axes[axis].size / (axis == 0 ? run : 1));
    parameters.by_size[axis] = Divisor(size);
    parameters.runs *= size;
    for (int tensor = 0; tensor < glue_tensors; ++tensor)
      parameters.strides[tensor][axis] = u32(axes[axis].strides.at(tensor));
  }
  if (glue.window) add_window(parameters, glue);
  return parameters;
}

ParameterBlock with_pointers(const GlueParameters& parameters, const Glue& glue, const OperandList& operands) {
  ParameterBlock block(parameters);
  const auto put = [&](std::size_t tensor, std::optional<Address> address) {
    block.put_pointer(offsetof(GlueParameters, addresses) + tensor * sizeof(u64), address);
  };
  put(glue_input, find_address(operands, Operand::input, glue.input.offset * bytes_of(glue.input.type)));
  put(glue_output, find_address(operands, Operand::output, glue.output.offset * bytes_of(glue.output.type)));
  const std::size_t named = glue.epilogue.root().operands.size();
  for (std::size_t position = 0; position < named; ++position)
    put(position, Address{operands.size() - named + position});
  if (glue.window) {
    block.put_pointer(offsetof(GlueParameters, rows.taps), find_address(operands, Operand::weights));
    block.put_pointer(offsetof(GlueParameters, cols.taps),
                      find_address(operands, Operand::weights, i64(glue.window->rows.size()) * window_tap_bytes));
  }
  return block;
}

}  // namespace

void check_glue_epilogue(const Expression& epilogue, Type input, Type out) {
  for (const Type type : {input, out}) {
    if (!std::ranges::contains(std::array{Type::f16, Type::bf16, Type::f32, Type::s8, Type::u8}, type))
      refuse("glue takes f16, bf16, f32, s8 and u8, not {}", name_of(type));
  }
  if (epilogue.empty()) refuse("glue needs an epilogue; acc alone copies");
  for (const Expression::Node* step : epilogue.root().steps) {
    if (step->operation == Operation::row || step->operation == Operation::col || step->dequantizes_sum())
      refuse("{} does not apply to glue", step->text);
  }
  const bool copies = input == out && epilogue == expr::acc();
  if (!copies) check_expression(as_epilogue(epilogue, out));
}

Recipe glue_recipe(const Glue& glue) {
  check_glue_epilogue(glue.epilogue, glue.input.type, glue.output.type);
  check_glue_sizes(glue);
  const GlueTensors tensors = tensors_of(glue);
  Recipe recipe{.operands = glue_operands(glue, tensors), .launches = {}};
  if (std::ranges::contains(glue.sizes, 0)) return recipe;

  const std::vector<GlueAxis> stated = stated_axes(glue, tensors);
  const std::vector<GlueAxis> fewest = fewest_axes(stated);
  const std::vector<GlueAxis>& axes = glue.window ? stated : fewest;
  int run = run_of(axes.front(), glue.output.type);
  GlueParameters parameters = glue_parameters(glue, axes, run);
  // Where most of the GPU would be idle, more threads take shorter runs.
  if (constexpr u64 few_threads = 1 << 14; run > 4 && u64{parameters.runs} * parameters.parts < few_threads) {
    run = 4;
    parameters = glue_parameters(glue, axes, run);
  }
  recipe.launches.push_back({.kernel = glue_kernel(glue, tensors, axes, run, parameters),
                             .blocks = ceil_div(parameters.runs, glue_threads / parameters.parts),
                             .threads = glue_threads,
                             .shared_bytes = parameters.parts > 1 ? glue_threads * run * int(sizeof(float)) : 0,
                             .parameters = with_pointers(parameters, glue, recipe.operands)});
  return recipe;
}

}  // namespace tilewright
