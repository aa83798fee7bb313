// The nodes with which a model computes shapes. They are worked out on the host, once for each set of input sizes.
#include <algorithm>

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

void calculate(NodeReader& node, std::function<Sizes(const Lists&)> numbers, std::size_t list_count,
               const Terms& tensors = {}) {
  const Sizes sizes = node.output_sizes();
  if (sizes.size() > 1) refuse("its result is int64, and no list");
  std::vector<std::string> lists(list_count);
  for (std::size_t index = 0; index < list_count; ++index) lists[index] = node.list(index);
  node.add(Calculation{std::move(numbers), sizes.empty()}, tensors, Type::s32, sizes, std::move(lists));
}

Sizes part_of(const Sizes& list, std::int64_t start, std::int64_t end) {
  const Range range = range_of({std::ssize(list)}, 0, start, end, 1);
  return {list.begin() + range.first, list.begin() + range.first + range.count};
}

void shape(NodeReader& node) {
  const std::int64_t start = node.integer("start", 0);
  const std::int64_t end = node.integer("end", INT64_MAX);
  calculate(node, [=](const Lists& lists) { return part_of(lists[0], start, end); }, 0, {node.input(0)});
}

void slice_list(NodeReader& node) {
  if (node.has(4) && node.integers(4) != Sizes{1}) refuse("it steps through int64");
  calculate(node, [](const Lists& lists) { return part_of(lists[0], lists[1].at(0), lists[2].at(0)); }, 3);
}

void gather_list(NodeReader& node) {
  node.ignore("axis");
  const auto picked = [](const Lists& lists) {
    Sizes result;
    for (const std::int64_t index : lists[1]) result.push_back(lists[0][axis_in(index, std::ssize(lists[0]))]);
    return result;
  };
  calculate(node, picked, 2);
}

void concat_lists(NodeReader& node) {
  node.ignore("axis");
  const auto joined = [](const Lists& lists) {
    Sizes result;
    for (const Sizes& list : lists) result.insert(result.end(), list.begin(), list.end());
    return result;
  };
  calculate(node, joined, node.input_count());
}

void same_list(NodeReader& node) {
  for (const char* name : {"allowzero", "axes", "round_mode", "saturate", "to"}) node.ignore(name);
  calculate(node, [](const Lists& lists) { return lists[0]; }, 1);
}

/// Sums and products wrap, as they do on the CPU.
std::int64_t result_of(Operation which, std::int64_t a, std::int64_t b) {
  if (which == Operation::add) return std::int64_t(std::uint64_t(a) + std::uint64_t(b));
  if (which == Operation::subtract) return std::int64_t(std::uint64_t(a) - std::uint64_t(b));
  if (which == Operation::multiply) return std::int64_t(std::uint64_t(a) * std::uint64_t(b));
  if (b == 0 || (a == INT64_MIN && b == -1)) refuse("it divides {} by {}", a, b);
  return a / b;
}

NodeTranslator list_operation(Operation which) {
  const auto numbers = [which](const Lists& lists) {
    const Sizes& a = lists[0];
    const Sizes& b = lists[1];
    if (a.size() != b.size() && a.size() != 1 && b.size() != 1)
      refuse("lists of {} and {} do not broadcast", a.size(), b.size());
    Sizes result(a.size() == 1 ? b.size() : a.size());
    for (std::size_t index = 0; index < result.size(); ++index)
      result[index] = result_of(which, a[index % a.size()], b[index % b.size()]);
    return result;
  };
  return [numbers](NodeReader& node) { calculate(node, numbers, 2); };
}

}  // namespace

Translators list_nodes() {
  return {{"Add", list_operation(Operation::add)},
          {"Cast", same_list},
          {"Concat", concat_lists},
          {"Div", list_operation(Operation::divide)},
          {"Gather", gather_list},
          {"Identity", same_list},
          {"Mul", list_operation(Operation::multiply)},
          {"Reshape", same_list},
          {"Shape", shape},
          {"Slice", slice_list},
          {"Squeeze", same_list},
          {"Sub", list_operation(Operation::subtract)},
          {"Unsqueeze", same_list}};
}

}  // namespace tilewright::onnx
