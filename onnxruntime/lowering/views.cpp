// The ops that only move elements about. Most become other strides, and the rest copies.
#include <fmt/ranges.h>

#include <algorithm>

#include "onnxruntime/lowering/lowering.hpp"

namespace tilewright::onnx {
namespace {

/// Where an axis is after a reshape, unless it is split or merged.
std::optional<std::size_t> axis_after(const Sizes& before, std::size_t axis, const Sizes& after) {
  const auto outside = [](const Sizes& sizes, std::size_t own) {
    return count_of({sizes.begin(), sizes.begin() + std::ptrdiff_t(own)});
  };
  for (std::size_t next = 0; next < after.size(); ++next) {
    if (after[next] == before[axis] && outside(after, next) == outside(before, axis)) return next;
  }
  return std::nullopt;
}

}  // namespace

const Op* Lowering::take_views(const Op* layer, Sizes& sizes, Order& order) {
  const Op* next = sole_reader(layer->output);
  if (next == nullptr || !has_lists(*next) || std::ssize(sizes) != next->input_ranks.front()) return layer;
  if (const auto* transpose = std::get_if<Transpose>(&next->work)) {
    sizes = Tensor{0, layer->type, sizes, sizes}.transposed(transpose->order).sizes;
    for (std::int64_t& axis : order) axis = std::ranges::find(transpose->order, axis) - transpose->order.begin();
  } else if (const auto* reshape = std::get_if<Reshape>(&next->work);
             reshape != nullptr && order == row_major(order.size())) {
    const Sizes after = reshape->sizes(sizes, lists_of(*next));
    if (after.empty() || after.back() != sizes.back() || std::ranges::min(after) < 0 ||
        count_of(after) != count_of(sizes))
      return layer;
    sizes = after;
    order = row_major(after.size());
  } else {
    return layer;
  }
  done_.insert(next);
  return take_views(next, sizes, order);
}

void Lowering::lower_concat(const Op& op, std::size_t axis) {
  const Tensor first = input_of(op, 0);
  Sizes sizes = first.sizes;
  for (std::size_t index = 1; index < op.inputs.size(); ++index) {
    const Sizes own = input_of(op, index).sizes;
    Sizes expected = first.sizes;
    if (own.size() == expected.size()) expected.at(axis) = own[axis];
    if (own != expected) refuse("the sizes {} and {} cannot be joined", first.sizes, own);
    sizes[axis] += own[axis];
  }
  std::vector<const Op*> ops{&op};
  std::optional<Quantized> numbers;
  if (const Op* next = sole_reader(op.output); next != nullptr && next->is<Quantize>()) {
    ops.push_back(next);
    numbers = std::get<Quantize>(next->work).numbers;
  }
  Tensor piece = finish(ops, sizes, order_for(ops.back()->output, first.order()));
  for (std::size_t index = 0; index < op.inputs.size(); ++index) {
    const Tensor input = input_of(op, index);
    piece.sizes = input.sizes;
    builder_.add_copy(input, piece, numbers);
    piece.offset += input.sizes[axis] * piece.strides[axis];
  }
}

Tensor Lowering::reshaped(const Op& op, const Tensor& tensor, const Sizes& sizes) {
  const auto is_negative = [](std::int64_t size) { return size < 0; };
  if (std::ranges::any_of(sizes, is_negative) || count_of(sizes) != count_of(tensor.sizes))
    refuse("the sizes {} cannot be reshaped to {}", tensor.sizes, sizes);
  Tensor source = tensor;
  if (tensor.has_several_scales()) {
    const std::optional<std::size_t> axis = axis_after(tensor.sizes, tensor.quantizer->axis, sizes);
    source.quantizer->axis = axis.value_or(0);
    if (!axis) source = builder_.as_floats(tensor, row_major(tensor.rank()));
  }
  if (const std::optional<Tensor> view = source.viewed(sizes)) return *view;

  // If it can, the one copy already has the order that its readers want.
  const Order order = order_for(op.output, row_major(sizes.size()));
  Tensor result{0, source.type, sizes, dense_strides(sizes, order), source.quantizer};
  std::optional<Tensor> target = result.viewed(source.sizes);
  if (!target || builder_.is_constant(source))
    return builder_.as_dense(source, row_major(source.rank())).viewed(sizes).value();
  result.buffer = target->buffer = builder_.add_tensor(ProgramBuffer::Kind::scratch, source.type, sizes, order).buffer;
  builder_.add_glue(glue_of(expr::acc(), source.type, source.type), source, *target);
  return result;
}

Tensor Lowering::sliced(Tensor tensor, const std::vector<Range>& ranges) {
  if (tensor.has_several_scales()) tensor = builder_.as_floats(tensor, row_major(tensor.rank()));
  for (const auto& [axis, first, count, step] : ranges) {
    tensor.offset += first * tensor.strides[axis];
    tensor.sizes[axis] = count;
    tensor.strides[axis] *= step;
  }
  if (count_of(tensor.sizes) == 0) tensor.offset = 0;
  return tensor;
}

Tensor Lowering::in_phases(Tensor tensor, Pair stride) {
  const bool is_bias = tensor.rank() == 1;
  // The filter is filled up with zeros, and a code of 0 is one only around a zero point of 0.
  const auto is_around_zero = [](Quantized each) { return each.zero_point == 0; };
  if (tensor.quantizer && (!std::ranges::all_of(tensor.quantizer->numbers, is_around_zero) ||
                           (tensor.has_several_scales() && tensor.quantizer->axis != (is_bias ? 0 : 1))))
    tensor = builder_.folded(tensor);
  const std::shared_ptr<const Constant> from = builder_.elements_of(tensor);
  const std::int64_t phases = stride.h * stride.w;
  Constant to{from->type, {phases * from->sizes[is_bias ? 0 : 1]}, {}};
  if (is_bias) {
    for (std::int64_t phase = 0; phase < phases; ++phase) to.bytes += from->bytes;
  } else {
    const std::int64_t inputs = from->sizes[0];
    const std::int64_t outputs = from->sizes[1];
    const Pair filter{from->sizes[2], from->sizes[3]};
    const Pair taps{(filter.h - 1) / stride.h + 1, (filter.w - 1) / stride.w + 1};
    const std::size_t bytes = element_bytes(from->type);
    to.sizes.insert(to.sizes.end(), {inputs, taps.h, taps.w});
    to.bytes.resize(count_of(to.sizes) * bytes);
    for (std::int64_t index = 0; index < count_of(from->sizes); ++index) {
      const Pair place{index / filter.w % filter.h, index % filter.w};
      const std::int64_t pair = index / (filter.h * filter.w);
      const std::int64_t channel = (place.h % stride.h * stride.w + place.w % stride.w) * outputs + pair % outputs;
      // A later place in the filter reads an earlier pixel.
      const Pair tap{taps.h - 1 - place.h / stride.h, taps.w - 1 - place.w / stride.w};
      from->bytes.copy(&to.bytes[(((channel * inputs + pair / outputs) * taps.h + tap.h) * taps.w + tap.w) * bytes],
                       bytes, index * bytes);
    }
  }
  Tensor result = builder_.add_constant(std::make_shared<Constant>(std::move(to)));
  if (tensor.quantizer) result.quantizer = Quantizer{{}, 0, tensor.real_type()};
  for (std::int64_t phase = 0; tensor.quantizer && phase < (tensor.has_several_scales() ? phases : 1); ++phase)
    std::ranges::copy(tensor.quantizer->numbers, std::back_inserter(result.quantizer->numbers));
  return result;
}

}  // namespace tilewright::onnx
