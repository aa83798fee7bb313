// Nodes that only move elements about.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "onnxruntime/model/nodes/nodes.hpp"

namespace tilewright::onnx {
namespace {

Term identity(NodeReader& node, const Terms& inputs) { return add_squeeze(node, inputs.at(0), {}); }

Term flatten(NodeReader& node, const Terms& inputs) {
  const Term& x = inputs.at(0);
  const std::int64_t given = node.integer("axis", 1);
  const auto axis = std::ptrdiff_t(given == x.rank() ? given : axis_in(given, x.rank()));
  const auto sizes = [axis](const Sizes& before, const Lists&) {
    return Sizes{count_of({before.begin(), before.begin() + axis}), count_of({before.begin() + axis, before.end()})};
  };
  return node.add(Reshape{sizes}, {x}, x.type, {-1, -1});
}

void reshape(NodeReader& node) {
  const auto sizes = [allows_zero = node.integer("allowzero", 0) != 0](const Sizes& before, const Lists& lists) {
    Sizes after = lists[0];
    for (std::size_t axis = 0; axis < std::min(after.size(), before.size()); ++axis) {
      if (after[axis] == 0 && !allows_zero) after[axis] = before[axis];
    }
    if (const auto open = std::ranges::find(after, -1); open != after.end()) {
      *open = 1;
      // In an empty batch, the other axes tell the size.
      const auto filled = [](Sizes each) {
        std::ranges::replace(each, 0, 1);
        return count_of(each);
      };
      *open = count_of(after) == 0 ? filled(before) / filled(after) : count_of(before) / count_of(after);
    }
    return after;
  };
  const Term x = node.input(0);
  node.add(Reshape{sizes}, {x}, x.type, node.output_sizes(), {node.list(1)});
}

void squeeze(NodeReader& node) {
  const Term x = node.input(0);
  add_squeeze(node, x, axes_of(node, [&](std::int64_t /*count*/) { return x.rank(); }));
}

void unsqueeze(NodeReader& node) {
  const Term x = node.input(0);
  add_unsqueeze(node, x, axes_of(node, [&](std::int64_t count) { return x.rank() + count; }));
}

Term transpose(NodeReader& node, const Terms& inputs) {
  Sizes reversed(inputs.at(0).rank());
  std::ranges::iota(std::views::reverse(reversed), 0);
  const Sizes order = node.attribute("perm", reversed);
  if (!std::ranges::is_permutation(order, reversed)) refuse("its perm is no permutation");
  return add_transpose(node, inputs[0], order);
}

void slice(NodeReader& node) {
  if (node.version() < 10) refuse("it is older than opset 10");
  const Term x = node.input(0);
  const Sizes axes = node.has(3) ? node.integers(3) : Sizes();
  const Sizes steps = node.has(4) ? node.integers(4) : Sizes();
  if (std::ranges::any_of(steps, [](std::int64_t step) { return step < 1; })) refuse("it has the steps {}", steps);
  const auto ranges = [axes, steps](const Sizes& before, const Lists& lists) {
    const std::size_t count = lists[0].size();
    if (lists[1].size() != count || (!axes.empty() && axes.size() != count) ||
        (!steps.empty() && steps.size() != count))
      refuse("its starts, ends, axes and steps differ in number");
    std::vector<Range> result;
    for (std::size_t index = 0; index < count; ++index) {
      const std::size_t axis = axis_in(axes.empty() ? std::int64_t(index) : axes[index], std::ssize(before));
      if (std::ranges::contains(result, axis, &Range::axis)) refuse("it names axis {} twice", axis);
      result.push_back(range_of(before, axis, lists[0][index], lists[1][index], steps.empty() ? 1 : steps[index]));
    }
    return result;
  };
  node.add(Slice{ranges}, {x}, x.type, x.sizes, {node.list(1), node.list(2)});
}

void split(NodeReader& node) {
  node.ignore("num_outputs");
  const Term x = node.input(0);
  const std::size_t axis = axis_in(node.integer("axis", 0), x.rank());
  const auto pieces = std::int64_t(node.output_count());
  const std::string given = node.list(1, node.attribute("split", Sizes()));
  for (std::int64_t piece = 0; piece < pieces; ++piece) {
    const auto ranges = [=](const Sizes& before, const Lists& lists) {
      Sizes counts = lists[0];
      if (counts.empty()) {
        counts.assign(pieces - 1, (before[axis] + pieces - 1) / pieces);
        counts.push_back(before[axis] - std::reduce(counts.begin(), counts.end()));
      }
      const auto fits = [&](std::int64_t count) { return count >= 0 && count <= before[axis]; };
      if (std::ssize(counts) != pieces || !std::ranges::all_of(counts, fits) ||
          std::reduce(counts.begin(), counts.end()) != before[axis])
        refuse("it splits {} into {}", before[axis], counts);
      return std::vector<Range>{{axis, std::reduce(counts.begin(), counts.begin() + piece), counts[piece], 1}};
    };
    node.add_result(node.add(Slice{ranges}, {x}, x.type, x.sizes, {given}));
  }
}

void gather(NodeReader& node) {
  const Term x = node.input(0);
  const std::size_t axis = axis_in(node.integer("axis", 0), x.rank());
  if (std::ssize(node.output_sizes()) != x.rank() - 1 || !node.is_constant(1)) refuse("its index is not one constant");
  const auto ranges = [axis, index = node.integers(1).at(0)](const Sizes& before, const Lists&) {
    return std::vector<Range>{{axis, std::int64_t(axis_in(index, before[axis])), 1, 1}};
  };
  add_squeeze(node, node.add(Slice{ranges}, {x}), {std::int64_t(axis)});
}

Term depth_to_space(NodeReader& node, const Terms& inputs) {
  const std::int64_t block = node.integer("blocksize", 0);
  if (inputs.at(0).rank() != 4 || block < 1 || block > INT32_MAX) refuse("it has no images, or blocks of {}", block);
  return add_depth_to_space(node, inputs[0], block, node.choice("mode", {"DCR", "CRD"}) == 0);
}

}  // namespace

Sizes axes_of(NodeReader& node, const std::function<std::int64_t(std::int64_t count)>& rank_for) {
  Sizes axes = node.has(1) ? node.integers(1) : node.attribute("axes", Sizes());
  for (std::int64_t& axis : axes) axis = std::int64_t(axis_in(axis, rank_for(std::ssize(axes))));
  std::ranges::sort(axes);
  if (axes.empty() || std::ranges::adjacent_find(axes) != axes.end()) refuse("it does not name distinct axes");
  return axes;
}

Term add_squeeze(NodeReader& node, const Term& x, const Sizes& axes) {
  const auto sizes = [axes](const Sizes& before, const Lists&) {
    Sizes after;
    for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
      if (!std::ranges::contains(axes, axis)) after.push_back(before[axis]);
    }
    return after;
  };
  return node.add(Reshape{sizes}, {x}, x.type, sizes(x.sizes, {}));
}

Term add_unsqueeze(NodeReader& node, const Term& x, const Sizes& axes) {
  const auto sizes = [axes](Sizes each, const Lists&) {
    for (const std::int64_t axis : axes) each.insert(each.begin() + axis, 1);
    return each;
  };
  return node.add(Reshape{sizes}, {x}, x.type, sizes(x.sizes, {}));
}

Term add_transpose(NodeReader& node, const Term& x, const Sizes& order) {
  Sizes sizes;
  for (const std::int64_t axis : order) sizes.push_back(x.sizes.at(axis));
  return node.add(Transpose{order}, {x}, x.type, sizes);
}

Term add_depth_to_space(NodeReader& node, const Term& x, Pair block, bool has_pixels_first) {
  const auto apart = [=](const Sizes& image, const Lists&) {
    const std::int64_t channels = image[1] / (block.h * block.w);
    return has_pixels_first ? Sizes{image[0], block.h, block.w, channels, image[2], image[3]}
                            : Sizes{image[0], channels, block.h, block.w, image[2], image[3]};
  };
  const auto joined = [](const Sizes& each, const Lists&) {
    return Sizes{each[0], each[1], each[2] * each[3], each[4] * each[5]};
  };
  const Term blocks = node.add(Reshape{apart}, {x}, x.type, Sizes(6, -1));
  const Sizes order = has_pixels_first ? Sizes{0, 3, 4, 1, 5, 2} : Sizes{0, 1, 4, 2, 5, 3};
  return node.add(Reshape{joined}, {add_transpose(node, blocks, order)}, x.type, Sizes(4, -1));
}

Range range_of(const Sizes& sizes, std::size_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  const auto inside = [size = sizes[axis]](std::int64_t place) {
    return std::clamp<std::int64_t>(place < 0 ? place + size : place, 0, size);
  };
  const std::int64_t span = inside(end) - inside(start);
  return span < 1 ? Range{axis, 0, 0, 1} : Range{axis, inside(start), (span - 1) / step + 1, std::min(step, span)};
}

Term concat(NodeReader& node, const Terms& inputs) {
  return node.add(Concat{axis_in(node.integer("axis", 0), inputs.at(0).rank())}, inputs);
}

Term with_channels_last(NodeReader& node, Terms inputs, const Translator& translator) {
  const std::int64_t rank = inputs.at(0).rank();
  if (rank != 3 && rank != 4) refuse("it has {} spatial axes", rank - 2);
  inputs[0] = add_transpose(node, inputs[0], rank == 4 ? Sizes{0, 3, 1, 2} : Sizes{0, 2, 1});
  return add_transpose(node, translator(node, inputs), rank == 4 ? Sizes{0, 2, 3, 1} : Sizes{0, 2, 1});
}

Translators view_nodes() {
  return {{"Concat", standard(concat)},
          {"DepthToSpace", standard(depth_to_space)},
          {"Flatten", standard(flatten)},
          {"Gather", gather},
          {"Identity", standard(identity)},
          {"Reshape", reshape},
          {"Slice", slice},
          {"Split", split},
          {"Squeeze", squeeze},
          {"Transpose", standard(transpose)},
          {"Unsqueeze", unsqueeze}};
}

}  // namespace tilewright::onnx
