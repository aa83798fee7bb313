// From a subgraph's ops to its Program. Ops are lowered in their order, and one that computes takes along the pointwise
// ops after it. Those that only rename a tensor, such as a transpose or a dequantizer, cost nothing.
#pragma once

#include <set>

#include "onnxruntime/lowering/builder.hpp"

namespace tilewright::onnx {

struct NodeError : InputError {
  NodeError(std::string name, std::string why)
      : InputError(fmt::format("node {:?}: {}", name, why)), node(std::move(name)), reason(std::move(why)) {}

  std::string node, reason;
};

/// For an input that is a list, `input_sizes` has its values. Throws NodeError for sizes that do not fit the ops, or
/// are past a limit of the library. Unless it `fuses`, a layer takes in only its quantizer.
Program lower(const Graph& graph, const std::vector<Sizes>& input_sizes, bool fuses = true);

/// How a step can read a tensor that broadcasts to its result: as a scalar, a col or a full operand, or not at all. It
/// may put a copy in the tensor's place.
using OperandRule = std::function<std::optional<Operation>(Tensor& tensor)>;

/// The rules of glue, and of glue whose result has other sizes than its ops'.
std::optional<Operation> any_operand(const Tensor& tensor);
std::optional<Operation> scalar_operand(const Tensor& tensor);

/// An op and the pointwise ones that could join it, as fuse() takes them.
struct Chain {
  std::vector<const Op*> ops;
  std::vector<PointwiseNode> nodes;
};

/// What some ops make of each of the 256 codes that the first of them gives.
struct Table {
  std::vector<const Op*> ops;
  Tensor entries;
};

/// What has been lowered so far.
class Lowering {
 public:
  Lowering(const Graph& graph, Builder& builder, bool fuses);

  Builder& builder() { return builder_; }
  [[nodiscard]] bool is_listed() const { return graph_.is_listed; }
  /// Gives the sizes of the outputs.
  std::vector<Sizes> run(const std::vector<Sizes>& input_sizes);

  /// Nothing if an op that computes it is still to come.
  std::optional<Tensor> find(const std::string& name);
  Tensor input_of(const Op& op, std::size_t index);

  /// The only op that needs a value, if there is one.
  [[nodiscard]] const Op* sole_reader(const std::string& name) const;

  /// Marks the views after a layer as done, as long as its result needs only other sizes and another order for them.
  /// Gives the last, or else the layer.
  const Op* take_views(const Op* layer, Sizes& sizes, Order& order);

  /// `formula` gives the result of `first`, which has these sizes.
  Chain chain_from(const Op& first, const Expression& formula, const Sizes& sizes, const OperandRule& rule);
  /// Where other codes follow from a quantizer's codes alone, as after a quantized SiLU. Glue fills the table.
  std::optional<Table> table_after(const Op& quantizer);
  /// The tensor's value in a formula.
  std::optional<Expression> operand_for(const Tensor& tensor, const OperandRule& rule);

  /// Marks the ops as done, and gives the memory for the result of the last.
  Tensor finish(std::span<const Op* const> ops, const Sizes& sizes, const Order& order);

 private:
  void lower(const Op& op);
  void lower_pointwise(const Op& op);
  Sizes add_output(const std::string& name, std::size_t index);
  [[nodiscard]] bool has_lists(const Op& op) const;
  Lists lists_of(const Op& op);

  // In windows.cpp
  void lower_resample(const Op& op, const Resample& resample);
  void lower_reduce(const Op& op, const Reduce& reduce);
  /// Adds glue that reads `x` through the window. Its result has these sizes, and `as_image` views it as the glue's
  /// output.
  void add_window(const Op& op, const Tensor& x, ImageWindow window, const Sizes& sizes, const Order& order,
                  const std::function<Tensor(const Tensor&)>& as_image = {});

  // In views.cpp
  void lower_concat(const Op& op, std::size_t axis);
  Tensor reshaped(const Op& op, const Tensor& tensor, const Sizes& sizes);
  Tensor sliced(Tensor tensor, const std::vector<Range>& ranges);
  Tensor in_phases(Tensor tensor, Pair stride);

  /// Adds no step yet. Gives the epilogue of `op` and the ops after it, and the memory for their result.
  std::pair<GlueFusion, Tensor> fuse_from(const Op& op, const Expression& formula, Type input, const Sizes& sizes,
                                          const OperandRule& rule,
                                          const std::function<Order(const std::string& result)>& order);
  Expression formula_of(const Op& op, const std::vector<Expression>& arguments);
  /// The order that suits the readers of a value, or else `otherwise`.
  [[nodiscard]] Order order_for(const std::string& name, Order otherwise) const;
  [[nodiscard]] bool is_output(const std::string& name) const;

  const Graph& graph_;
  Builder& builder_;
  bool fuses_;
  ProgramBuffer::Kind results_ = ProgramBuffer::Kind::scratch;
  std::map<std::string, const Op*> producers_;
  std::multimap<std::string, const Op*> readers_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, Sizes> lists_;
  std::set<const Op*> done_;
};

}  // namespace tilewright::onnx
