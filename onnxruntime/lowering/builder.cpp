#include "onnxruntime/lowering/builder.hpp"

#include <bit>

#include "onnxruntime/lowering/pixel_pairs.hpp"
#include "templates/spec/base.cuh"

namespace tilewright::onnx {
namespace {

std::size_t bytes_for(Type type, const Sizes& sizes) { return count_of({count_of(sizes), bytes_of(type)}); }

/// A quantizer and its dequantizer have the same, so they take two of an epilogue's operands and not four.
std::string suffix_for(Quantized numbers) {
  return fmt::format("{:x}_{:x}", std::bit_cast<std::uint32_t>(numbers.scale), std::uint32_t(numbers.zero_point));
}

}  // namespace

GlueFusion glue_of(const Expression& formula, Type input, Type out) {
  const PointwiseNode node{.name = "alone", .formula = formula, .type = out};
  return fuse_glue(input, std::span(&node, 1));
}

Tensor Builder::add_tensor(ProgramBuffer::Kind kind, Type type, const Sizes& sizes, const Order& order,
                           std::size_t place) {
  program_.buffers.push_back({kind, bytes_for(type, sizes), place});
  return {program_.buffers.size() - 1, type, sizes, dense_strides(sizes, order)};
}

Tensor Builder::add_constant(std::shared_ptr<const Constant> constant) {
  const Sizes& sizes = constant->sizes;
  Tensor tensor = add_tensor(ProgramBuffer::Kind::constant, type_of(constant->type), sizes, row_major(sizes.size()));
  program_.buffers.back().constant = std::move(constant);
  return tensor;
}

std::shared_ptr<const Constant> Builder::elements_of(const Tensor& tensor) const {
  return gathered(buffer_of(tensor).constant, tensor);
}

std::string Builder::name_for(const Tensor& tensor) {
  return named_.emplace(fmt::format("tensor{}", named_.size()), tensor).first->first;
}

Expression Builder::named_scalar(const std::string& name, float number) {
  if (!named_.contains(name)) named_.emplace(name, add_constant(Constant::of_floats({}, {number})));
  return expr::scalar(name, Type::f32);
}

Expression Builder::scalar(float number) { return named_scalar(fmt::format("number{}", named_.size()), number); }

Expression Builder::quantized(const Expression& real, Quantized numbers, Type type) {
  return expr::quantize(real, named_scalar("s" + suffix_for(numbers), numbers.scale),
                        named_scalar("z" + suffix_for(numbers), float(numbers.zero_point)), type);
}

Expression Builder::dequantized(const Expression& code, Quantized numbers) {
  return expr::dequantize(code, named_scalar("s" + suffix_for(numbers), numbers.scale),
                          named_scalar("z" + suffix_for(numbers), float(numbers.zero_point)));
}

Expression Builder::value_of(const Expression& stored, const Tensor& tensor) {
  return tensor.quantizer ? dequantized(stored, tensor.quantizer->numbers.front()) : stored;
}

std::map<std::string, BufferId> Builder::buffers_for(const std::vector<FusedOperand>& operands) const {
  std::map<std::string, BufferId> buffers;
  for (const FusedOperand& operand : operands) buffers[operand.name] = named_.at(operand.terms.front().source).buffer;
  return buffers;
}

void Builder::add_layer(LayerWork layer, const Tensor& input, const Tensor& output,
                        const std::vector<FusedOperand>& operands) {
  program_.steps.push_back({std::move(layer), input.buffer, output.buffer, buffers_for(operands)});
}

void Builder::add_glue(const GlueFusion& fusion, const Tensor& input, const Tensor& output,
                       std::optional<ImageWindow> window) {
  const Order axes = window ? channels_last(output.rank()) : row_major(output.rank());
  const auto strides_of = [&](const Tensor& tensor) { return tensor.expanded(output.sizes).transposed(axes).strides; };
  Glue glue{.sizes = output.transposed(axes).sizes,
            .input = {input.type, strides_of(input), input.offset},
            .output = {output.type, strides_of(output), output.offset},
            .epilogue = fusion.epilogue,
            .window = std::move(window)};
  for (const FusedOperand& operand : fusion.operands) {
    const Tensor& tensor = named_.at(operand.terms.front().source);
    if (count_of(tensor.sizes) != 1) glue.operand_strides[operand.name] = strides_of(tensor);
  }
  program_.steps.push_back({std::move(glue), input.buffer, output.buffer, buffers_for(fusion.operands)});
}

void Builder::add_copy(Tensor input, Tensor output, std::optional<Quantized> numbers) {
  input = folded(input);
  // Glue copies the bits of an f32 as they are.
  if (input.type == Type::s32) input.type = output.type = Type::f32;
  Expression formula = expr::acc();
  const bool keeps_codes =
      numbers && input.quantizer && input.quantizer->has_only(*numbers) && input.type == output.type;
  if (!keeps_codes) formula = value_of(formula, input);
  if (!keeps_codes && numbers) formula = quantized(formula, *numbers, output.type);
  add_glue(glue_of(formula, input.type, output.type), input, output);
}

Tensor Builder::folded(const Tensor& tensor) {
  if (!tensor.quantizer || !is_constant(tensor)) return tensor;
  return add_constant(
      Constant::of_floats(tensor.sizes, real_values(*elements_of(tensor), *tensor.quantizer), tensor.real_type()));
}

Tensor Builder::as_floats(const Tensor& tensor, const Order& order) {
  if (!tensor.quantizer || is_constant(tensor)) return folded(tensor);
  Tensor result = add_tensor(ProgramBuffer::Kind::scratch, tensor.real_type(), tensor.sizes, order);
  add_copy(tensor, result);
  return result;
}

Tensor Builder::as_dense(const Tensor& tensor, const Order& order) {
  if (tensor.is_dense(order)) return tensor;
  const auto key = std::tuple(tensor.buffer, tensor.offset, tensor.sizes, tensor.strides, order);
  if (!copies_.contains(key)) {
    const bool on_host = is_constant(tensor) && order == row_major(tensor.rank());
    const Tensor copy = on_host ? add_constant(elements_of(tensor))
                                : add_tensor(ProgramBuffer::Kind::scratch, tensor.type, tensor.sizes, order);
    if (!on_host) add_glue(glue_of(expr::acc(), tensor.type, tensor.type), tensor, copy);
    copies_.emplace(key, copy);
  }
  Tensor result = copies_.at(key);
  result.quantizer = tensor.quantizer;
  return result;
}

Tensor Builder::without_offset(const Tensor& tensor) {
  return tensor.offset == 0 ? tensor
                            : as_dense(tensor, is_constant(tensor) ? row_major(tensor.rank()) : tensor.order());
}

Program Builder::finish(std::vector<Sizes> output_sizes) && {
  program_.output_sizes = std::move(output_sizes);
  drop_unread_steps(program_);
  pair_pixels(program_);
  place_scratch(program_);
  return std::move(program_);
}

}  // namespace tilewright::onnx
