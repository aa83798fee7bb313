// From a subgraph's ops to its Program. Ops are lowered in their order, and one that computes takes along the pointwise
// ops after it. Those that only rename a tensor, such as a transpose or a dequantizer, cost nothing.
#pragma once

#include <set>

#include "onnxruntime/lowering/builder.hpp"

namespace tilewright::onnx {

/// Throws InputError for sizes that do not fit the ops, or are past a limit of the library.
/// Unless it `fuses`, a layer takes in only its quantizer.
Program lower(const Graph& graph, const std::vector<Sizes>& input_sizes, bool fuses = true);

/// How a step can read a tensor that broadcasts to its result: as a scalar, a col or a full operand, or not at all.
using OperandRule = std::function<std::optional<Operation>(const Tensor& tensor)>;

/// An op and the pointwise ones that could join it, as fuse() takes them.
struct Chain {
  std::vector<const Op*> ops;
  std::vector<PointwiseNode> nodes;
};

/// What has been lowered so far.
class Lowering {
 public:
  Lowering(const Graph& graph, bool fuses);

  Builder& builder() { return builder_; }
  Program run(const std::vector<Sizes>& input_sizes) &&;

  /// Nothing if an op that computes it is still to come.
  std::optional<Tensor> find(const std::string& name);
  Tensor input_of(const Op& op, std::size_t index);

  /// The only op that needs a value, if there is one.
  [[nodiscard]] const Op* sole_reader(const std::string& name) const;

  /// `formula` gives the result of `first`, which has these sizes.
  Chain chain_from(const Op& first, const Expression& formula, const Sizes& sizes, const OperandRule& rule);
  /// The tensor's value in a formula.
  std::optional<Expression> operand_for(const Tensor& tensor, const OperandRule& rule);

  /// Marks the ops as done, and gives the memory for the result of the last.
  Tensor finish(std::span<const Op* const> ops, const Sizes& sizes, const Order& order);

 private:
  void lower(const Op& op);
  void lower_pointwise(const Op& op);
  void lower_resample(const Op& op, const Resample& resample);
  void lower_concat(const Op& op, std::size_t axis);
  Tensor reshaped(const Tensor& tensor, const Sizes& sizes);

  void add_fused_glue(const Op& op, const Expression& formula, const Tensor& input, const Sizes& sizes,
                      std::optional<ImageWindow> window = {});
  Expression formula_of(const Op& op, const std::vector<Expression>& arguments);
  /// The order that suits the readers of a value, or else `otherwise`.
  [[nodiscard]] Order order_for(const std::string& name, Order otherwise) const;
  [[nodiscard]] bool is_output(const std::string& name) const;

  const Graph& graph_;
  bool fuses_;
  Builder builder_;
  std::map<std::string, const Op*> producers_;
  std::multimap<std::string, const Op*> readers_;
  std::map<std::string, Tensor> tensors_;
  std::set<const Op*> done_;
};

}  // namespace tilewright::onnx
