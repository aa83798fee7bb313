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
  return offset == 0 && std::ranges::all_of(wanted, [&](std::int64_t axis) {
           return sizes[axis] == 1 || strides[axis] == dense[axis];
         });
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
  Tensor result{buffer, type, wanted, Sizes(wanted.size() - rank()), quantizer, offset};
  for (std::size_t axis = 0; axis < rank(); ++axis) result.strides.push_back(sizes[axis] == 1 ? 0 : strides[axis]);
  return result;
}

std::optional<Tensor> Tensor::viewed(const Sizes& wanted) const {
  Tensor result{buffer, type, wanted, dense_strides(wanted, row_major(wanted.size())), quantizer, offset};
  if (count_of(sizes) == 0) return result;
  // From the innermost, the new axes take their elements from runs of old ones that follow each other in memory.
  std::size_t axis = rank();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t next = wanted.size(); next-- > 0;) {
    while (left % wanted[next] != 0) {
      if (sizes[--axis] == 1) continue;
      if (left > 1 && strides[axis] != stride * left) return std::nullopt;
      if (left == 1) stride = strides[axis];
      left *= sizes[axis];
    }
    result.strides[next] = stride;
    stride *= wanted[next];
    left /= wanted[next];
  }
  return result;
}

std::shared_ptr<const Constant> gathered(const std::shared_ptr<const Constant>& constant, const Tensor& tensor) {
  if (tensor.sizes == constant->sizes && tensor.is_dense(row_major(tensor.rank()))) return constant;
  const std::size_t bytes = element_bytes(constant->type);
  Constant result{constant->type, tensor.sizes, std::string(count_of(tensor.sizes) * bytes, 0)};
  char* to = result.bytes.data();
  const Tensor rows = tensor.rank() == 0 ? tensor.expanded({1}) : tensor;
  const auto append = [&](const auto& self, std::size_t axis, const char* from) -> void {
    const std::size_t step = rows.strides[axis] * bytes;
    const bool is_innermost = axis + 1 == rows.rank();
    for (std::int64_t left = rows.sizes[axis]; left > 0; --left, from += step) {
      if (!is_innermost) self(self, axis + 1, from);
      for (std::size_t byte = 0; is_innermost && byte < bytes; ++byte) *to++ = from[byte];
    }
  };
  append(append, 0, constant->bytes.data() + tensor.offset * bytes);
  return std::make_shared<Constant>(std::move(result));
}

}  // namespace tilewright::onnx
