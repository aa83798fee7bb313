// The ops that become glue with a window.
#include "onnxruntime/model/windows.hpp"

#include <algorithm>
#include <cmath>

#include "onnxruntime/lowering/lowering.hpp"
#include "templates/spec/base.cuh"

namespace tilewright::onnx {

void Lowering::add_window(const Op& op, const Tensor& x, ImageWindow window, const Sizes& sizes, const Order& order,
                          const std::function<Tensor(const Tensor&)>& as_image) {
  const auto add = [&](const GlueFusion& fusion, const Tensor& result) {
    builder_.add_glue(fusion, x, as_image ? as_image(result) : result, window);
  };
  if (x.quantizer && window.takes_max) {
    // The largest code stands for the largest value.
    Tensor codes = builder_.add_tensor(ProgramBuffer::Kind::scratch, x.type, sizes, order);
    add(glue_of(expr::acc(), x.type, x.type), codes);
    codes.quantizer = x.quantizer;
    tensors_.emplace(op.output, codes);
    return;
  }
  Expression formula = expr::acc();
  if (x.quantizer) {
    window.zero_point = x.quantizer->numbers.front().zero_point;
    const float scale = x.quantizer->numbers.front().scale;
    formula = formula * builder_.scalar(window.takes_root ? std::sqrt(scale) : scale);
  } else if (is_quantized(x.type) && !window.takes_max) {
    formula = builder_.quantized(formula, {1, window.zero_point}, x.type);
  }
  const auto order_of = [&](const std::string& name) { return as_image ? order : order_for(name, order); };
  const auto [fusion, result] =
      fuse_from(op, formula, x.type, sizes, as_image ? scalar_operand : any_operand, order_of);
  add(fusion, result);
}

void Lowering::lower_resample(const Op& op, const Resample& resample) {
  const Tensor x = builder_.folded(input_of(op, 0));
  AxisTaps rows = resample.taps(2, x.sizes, lists_of(op));
  AxisTaps cols = resample.taps(3, x.sizes, lists_of(op));
  const Sizes sizes{x.sizes[0], x.sizes[1], rows.outputs, cols.outputs};
  add_window(
      op, x,
      {{x.sizes[2], x.sizes[3]}, std::move(rows.taps), std::move(cols.taps), resample.takes_max, resample.zero_code},
      sizes, channels_last(4));
}

/// The reduced axes are the columns of an image. Those outside them in memory are its batch, and the rest its channels.
void Lowering::lower_reduce(const Op& op, const Reduce& reduce) {
  const Tensor x = builder_.folded(input_of(op, 0));
  const auto is_reduced = [&](std::int64_t axis) { return std::ranges::contains(reduce.axes, axis); };
  Order order = x.order();
  const auto first = std::ranges::find_if(order, is_reduced);
  const auto inner = std::stable_partition(first, order.end(), is_reduced);
  const auto count = [&](auto from, auto to) {
    Sizes own;
    std::transform(from, to, std::back_inserter(own), [&](std::int64_t axis) { return x.sizes[axis]; });
    return count_of(own);
  };
  const std::int64_t length = count(first, inner);
  // With no axis to reduce, all elements are channels.
  const std::int64_t batch = reduce.axes.empty() ? 1 : count(order.begin(), first);
  const std::int64_t channels = count(reduce.axes.empty() ? order.begin() : inner, order.end());
  const auto image_of = [&](Tensor dense, std::int64_t cols) {
    dense.sizes = {batch, channels, 1, cols};
    dense.strides = dense_strides(dense.sizes, channels_last(4));
    return dense;
  };
  Sizes sizes = x.sizes;
  for (const std::int64_t axis : reduce.axes) sizes[axis] = 1;

  ImageWindow window{.input_size = {1, length},
                     .rows = {{0, 1}},
                     .cols = whole_axis(length).taps,
                     .takes_max = reduce.kind == Reduce::Kind::max,
                     .takes_root = reduce.kind == Reduce::Kind::root_of_mean};
  for (WindowTap& tap : window.cols) tap.weight = reduce.kind == Reduce::Kind::sum ? 1 : tap.weight;
  add_window(op, image_of(builder_.as_dense(x, order), length), std::move(window), sizes, order,
             [&](const Tensor& result) { return image_of(result, 1); });
}

}  // namespace tilewright::onnx
