// Nodes that reduce whole axes, and the norms that are made of those.
#include <numeric>

#include "onnxruntime/model/nodes/nodes.hpp"
#include "onnxruntime/model/windows.hpp"

namespace tilewright::onnx {
namespace {

/// The last axes, from `first` on.
Sizes axes_from(std::size_t first, const Term& x) {
  Sizes axes(x.sizes.size() - first);
  std::ranges::iota(axes, std::int64_t(first));
  return axes;
}

NodeTranslator reducer(Reduce::Kind kind) {
  return [kind](NodeReader& node) {
    node.ignore("noop_with_empty_axes");
    const Term x = node.input(0);
    const Sizes axes = axes_of(node, [&](std::int64_t /*count*/) { return x.rank(); });
    const Term result = add_reduce(node, x, {kind, axes}, x.type);
    if (node.integer("keepdims", 1) == 0) add_squeeze(node, result, axes);
  };
}

Term square_root(NodeReader& node, const Terms& inputs) {
  return add_reduce(node, inputs.at(0), {Reduce::Kind::root_of_mean, {}}, inputs[0].type);
}

Term softmax(NodeReader& node, const Terms& inputs) { return add_softmax(node, inputs.at(0), node.version()); }

Term layer_normalization(NodeReader& node, const Terms& inputs) {
  require_floats(inputs);
  node.require("stash_type", 1);
  const Term& x = inputs.at(0);
  const Sizes axes = axes_from(axis_in(node.integer("axis", -1), x.rank()), x);
  const Term middle = add_reduce(node, x, {Reduce::Kind::mean, axes}, Type::f32);
  const auto square = [epsilon = Expression(node.attribute("epsilon", 1e-5F))](Arguments y) {
    return expr::fma(y[0] - y[1], y[0] - y[1], epsilon);
  };
  const Term deviation = add_reduce(node, node.add(Arithmetic{square}, {x, middle}, Type::f32, x.sizes),
                                    {Reduce::Kind::root_of_mean, axes}, Type::f32);
  const Term factor = add_arithmetic(node, {deviation}, {[](Arguments y) { return 1 / y[0]; }});
  Terms operands{x, middle, factor, inputs.at(1)};
  if (inputs.size() > 2) operands.push_back(inputs[2]);
  return add_arithmetic(node, operands, {[](Arguments y) {
                          const Expression normal = (y[0] - y[1]) * y[2];
                          return y.size() > 4 ? expr::fma(normal, y[3], y[4]) : normal * y[3];
                        }});
}

}  // namespace

Term add_reduce(NodeReader& node, const Term& x, Reduce reduce, Type type) {
  if (reduce.kind != Reduce::Kind::max) require_floats({x});
  Sizes sizes = x.sizes;
  for (const std::int64_t axis : reduce.axes) sizes[axis] = 1;
  if (x.rank() != 4 || reduce.axes != Sizes{2, 3} ||
      (reduce.kind != Reduce::Kind::mean && reduce.kind != Reduce::Kind::max))
    return node.add(std::move(reduce), {x}, type, sizes);
  // A window of rows and columns has far fewer taps.
  const auto taps = [](std::size_t axis, const Sizes& before, const Lists&) { return whole_axis(before[axis]); };
  return node.add(Resample{taps, reduce.kind == Reduce::Kind::max}, {x}, type, sizes);
}

Translator global_pool(bool takes_max) {
  return [takes_max](NodeReader& node, const Terms& inputs) {
    const Term& x = inputs.at(0);
    return add_reduce(node, x, {takes_max ? Reduce::Kind::max : Reduce::Kind::mean, axes_from(axis_in(2, x.rank()), x)},
                      x.type);
  };
}

Term add_softmax(NodeReader& node, const Term& x, std::int64_t version) {
  require_floats({x});
  const std::size_t axis = axis_in(node.integer("axis", version < 13 ? 1 : -1), x.rank());
  const Sizes axes = version < 13 ? axes_from(axis, x) : Sizes{std::int64_t(axis)};
  const Term largest = add_reduce(node, x, {Reduce::Kind::max, axes}, x.type);
  const Term powers =
      node.add(Arithmetic{[](Arguments y) { return expr::exp(y[0] - y[1]); }}, {x, largest}, Type::f32, x.sizes);
  const Term total = add_reduce(node, powers, {Reduce::Kind::sum, axes}, Type::f32);
  return node.add(Arithmetic{[](Arguments y) { return y[0] / y[1]; }}, {powers, total}, x.type, x.sizes);
}

Translators reduction_nodes() {
  return {{"GlobalAveragePool", standard(global_pool(false))},
          {"GlobalMaxPool", standard(global_pool(true))},
          {"LayerNormalization", standard(layer_normalization)},
          {"ReduceMax", reducer(Reduce::Kind::max)},
          {"ReduceMean", reducer(Reduce::Kind::mean)},
          {"ReduceSum", reducer(Reduce::Kind::sum)},
          {"Softmax", standard(softmax)},
          {"Sqrt", standard(square_root)}};
}

}  // namespace tilewright::onnx
