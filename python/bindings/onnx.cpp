// The execution provider's own matching, on a model in plain tuples, for tilewright.onnx.
#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bindings.hpp"
#include "onnxruntime/lowering/listing.hpp"

namespace tilewright::python {
namespace {

using Names = std::vector<std::string>;
using OnnxValue = std::tuple<int, std::optional<onnx::Sizes>, std::optional<nb::bytes>>;
using OnnxNode =
    std::tuple<std::string, std::string, int, Names, Names, std::map<std::string, onnx::Attribute>, Rejection>;

nb::tuple list_onnx(const std::vector<OnnxNode>& nodes, const std::map<std::string, OnnxValue>& values,
                    const Names& outputs, bool fuse) {
  onnx::Model model{.nodes = {}, .values = {}, .inputs = {}, .outputs = outputs};
  for (const auto& [name, stated] : values) {
    const auto& [type, sizes, bytes] = stated;
    onnx::Value& value = model.values[name] = {onnx::DataType(type), sizes};
    if (!bytes || element_bytes(value.type) == 0) continue;
    if (bytes->size() != onnx::count_of(sizes.value()) * element_bytes(value.type))
      tilewright::refuse("the constant {:?} has {} bytes, which do not fit its sizes", name, bytes->size());
    value.constant = std::make_shared<onnx::Constant>(value.type, *sizes, std::string(bytes->c_str(), bytes->size()));
  }
  for (const OnnxNode& node : nodes) model.add(std::make_from_tuple<onnx::Node>(node));
  const onnx::Listing listing = onnx::list_problems(std::move(model), fuse);
  nb::list problems;
  for (const auto& [name, problem] : listing.problems) problems.append(nb::make_tuple(name, from_problem(problem)));
  return nb::make_tuple(problems, listing.reasons, listing.covered);
}

}  // namespace

void define_onnx(nb::module_& module) {
  module.def("list_onnx", list_onnx, "nodes"_a, "values"_a, "outputs"_a, "fuse"_a,
             "Gives each layer's name and problem, why each node stays or else None, and the nodes in problems.");
}

}  // namespace tilewright::python
