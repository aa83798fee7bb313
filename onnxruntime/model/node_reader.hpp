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
  [[nodiscard]] bool is_constant(std::size_t index) const { return has(index) && value_at(index).constant != nullptr; }
  [[nodiscard]] bool is_listed() const { return model_.is_listed; }
  [[nodiscard]] Term input(std::size_t index) const;
  [[nodiscard]] std::vector<Term> inputs() const;
  /// The elements of an input that must be a constant, or a dequantized one.
  [[nodiscard]] std::vector<double> numbers(std::size_t index) const;
  [[nodiscard]] Sizes integers(std::size_t index) const;
  /// The name of an input that is a list, or of a new one if it is left out.
  std::string list(std::size_t index, const std::optional<Sizes>& otherwise = {});
  [[nodiscard]] std::size_t output_count() const { return node_.outputs.size(); }
  [[nodiscard]] Type output_type(std::size_t index = 0) const;
  [[nodiscard]] Sizes output_sizes() const;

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

  /// The provider cannot run the node, but the library has a problem for it.
  void require_listing(std::string_view reason) const {
    if (!is_listed()) refuse("{}", reason);
  }
  /// The node that makes this tensor, if another one does, must be in the same subgraph.
  void require_producer(const Term& term) const;

  Term add(Op::Work work, const std::vector<Term>& inputs, Type type, Sizes sizes, std::vector<std::string> lists = {});
  /// With the type and the sizes of the first input.
  Term add(Op::Work work, const std::vector<Term>& inputs);
  Op& last_op() { return graph_.ops.back(); }
  Term add_constant(Sizes sizes, const std::vector<float>& values);

  /// For a node that has several. Otherwise the last op gives the result.
  void add_result(const Term& term) { results_.push_back(term.name); }

  /// Names the results as the node does, and gives the nodes that must come along. An attribute that nothing has asked
  /// for could change the results, and is refused.
  std::set<std::size_t> finish();

 private:
  [[nodiscard]] std::string new_name() const;
  [[nodiscard]] const Value& value_at(std::size_t index) const;
  [[nodiscard]] Type type_of_value(const std::string& name) const;

  const Model& model_;
  const Node& node_;
  Graph& graph_;
  std::size_t first_op_ = graph_.ops.size();
  std::set<std::string> known_;
  std::vector<std::string> results_;
  mutable std::set<std::size_t> producers_;
};

/// An axis that may count from the end.
std::size_t axis_in(std::int64_t axis, std::int64_t rank);

}  // namespace tilewright::onnx
