#include "onnxruntime/lowering/tensor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>

namespace tilewright::onnx {

Order row_major(std::size_t rank) {
  Order order(rank);
  std::ranges::iota(order, 0);
  return order;
}

Order channels_last(std::size_t rank) {
  Order order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Sizes dense_strides(const Sizes& sizes, const Order& order) {
  Sizes strides(sizes.size());
  std::int64_t stride = 1;
  for (const std::int64_t axis : std::views::reverse(order)) {
    strides[axis] = stride;
    stride = count_of({stride, std::max<std::int64_t>(sizes[axis], 1)});
  }
  return strides;
}

Sizes broadcast(const Sizes& a, const Sizes& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Sizes result = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    std::int64_t& size = result[a.size() - b.size() + axis];
    if (size != b[axis] && size != 1 && b[axis] != 1) refuse("the sizes {} and {} do not broadcast", a, b);
    if (size == 1) size = b[axis];
  }
  return result;
}

Order Tensor::order() const {
  Order axes = row_major(rank());
  std::ranges::stable_sort(axes, std::greater(), [&](std::int64_t axis) { return strides[axis]; });
  return axes;
}

bool Tensor::is_dense(const Order& wanted) const {
  const Sizes dense = dense_strides(sizes, wanted);
  return std::ranges::all_of(wanted,
                             [&](std::int64_t axis) { return sizes[axis] == 1 || strides[axis] == dense[axis]; });
}

Tensor Tensor::transposed(const Order& axes) const {
  Tensor result = *this;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    result.sizes[axis] = sizes[axes[axis]];
    result.strides[axis] = strides[axes[axis]];
    if (quantizer && quantizer->axis == std::size_t(axes[axis])) result.quantizer->axis = axis;
  }
  return result;
}

Tensor Tensor::expanded(const Sizes& wanted) const {
  Tensor result{buffer, type, wanted, Sizes(wanted.size() - rank()), quantizer};
  for (std::size_t axis = 0; axis < rank(); ++axis) result.strides.push_back(sizes[axis] == 1 ? 0 : strides[axis]);
  return result;
}

std::shared_ptr<const Constant> gathered(const std::shared_ptr<const Constant>& constant, const Tensor& tensor) {
  if (tensor.sizes == constant->sizes && tensor.is_dense(row_major(tensor.rank()))) return constant;
  const std::size_t bytes = element_bytes(constant->type);
  Constant result{constant->type, tensor.sizes, {}};
  const auto append = [&](const auto& self, std::size_t axis, std::int64_t offset) -> void {
    if (axis == tensor.rank()) return void(result.bytes.append(constant->bytes, offset * bytes, bytes));
    for (std::int64_t index = 0; index < tensor.sizes[axis]; ++index)
      self(self, axis + 1, offset + index * tensor.strides[axis]);
  };
  append(append, 0, 0);
  return std::make_shared<Constant>(std::move(result));
}

std::vector<float> real_values(const Constant& codes, const Quantizer& quantizer) {
  const bool has_axis = quantizer.numbers.size() > 1;
  const std::size_t stride = has_axis ? dense_strides(codes.sizes, row_major(codes.sizes.size()))[quantizer.axis] : 1;
  std::vector<float> values;
  for (const double code : codes.numbers()) {
    const Quantized numbers = quantizer.numbers[values.size() / stride % quantizer.numbers.size()];
    values.push_back(float(code - numbers.zero_point) * numbers.scale);
  }
  return values;
}

}  // namespace tilewright::onnx
