// Reads one node, and writes the ops that it becomes. Whatever does not suit throws InputError, with the reason.
#pragma once

#include <set>

#include "onnxruntime/model/ops.hpp"

namespace tilewright::onnx {

/// A tensor of the node, or one that lies between its ops.
struct Term {
  std::string name;
  Type type;
  Sizes sizes;            // Of one between ops, only the rank is sure.
  bool is_fixed = false;  // A constant, or a dequantized one.

  [[nodiscard]] std::int64_t rank() const { return std::ssize(sizes); }
};

class NodeReader {
 public:
  NodeReader(const Model& model, const Node& node, Graph& graph) : model_(model), node_(node), graph_(graph) {}

  [[nodiscard]] int version() const { return node_.version; }
  [[nodiscard]] std::size_t input_count() const { return node_.inputs.size(); }
  [[nodiscard]] bool has(std::size_t index) const { return index < input_count() && !node_.inputs[index].empty(); }
  [[nodiscard]] Term input(std::size_t index) const;
  [[nodiscard]] std::vector<Term> inputs() const;
  /// The elements of an input that must be a constant.
  [[nodiscard]] std::vector<double> numbers(std::size_t index) const;
  [[nodiscard]] Sizes integers(std::size_t index) const;
  [[nodiscard]] Type output_type() const;

  template <class Kind>
  Kind attribute(const std::string& name, Kind otherwise) {
    known_.insert(name);
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return otherwise;
    if (!std::holds_alternative<Kind>(found->second)) refuse("its attribute {} has an unexpected type", name);
    return std::get<Kind>(found->second);
  }
  std::int64_t integer(const std::string& name, std::int64_t otherwise) { return attribute(name, otherwise); }
  /// The position in `choices` of an attribute's text.
  std::size_t choice(const std::string& name, const std::vector<std::string>& choices);
  /// The attribute must have this value, or be left out.
  void require(const std::string& name, std::int64_t value);
  /// The attribute makes no difference to the result.
  void ignore(const std::string& name) { known_.insert(name); }

  Term add(Op::Work work, const std::vector<Term>& inputs, Type type, Sizes sizes);
  /// With the type and the sizes of the first input.
  Term add(Op::Work work, const std::vector<Term>& inputs);
  Term add_constant(Sizes sizes, const std::vector<float>& values);

  /// Makes the last op's result the node's. An attribute that nothing has asked for could change it, and is refused.
  void finish();

 private:
  [[nodiscard]] std::string new_name() const;

  const Model& model_;
  const Node& node_;
  Graph& graph_;
  std::set<std::string> known_;
};

/// An axis that may count from the end.
std::size_t axis_in(std::int64_t axis, std::int64_t rank);

}  // namespace tilewright::onnx
