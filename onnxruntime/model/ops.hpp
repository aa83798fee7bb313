// The few ops that ONNX's nodes are translated to. They hold for any sizes, which only a run knows.
#pragma once

#include <functional>

#include "onnxruntime/model/model.hpp"
#include "tilewright/glue.hpp"
#include "tilewright/quantization.hpp"

namespace tilewright::onnx {

/// The values of an op's lists. A list is a few int64, such as a shape, and is known before its subgraph runs.
using Lists = std::vector<Sizes>;

/// real = scale * (code - zero_point), with one pair of numbers in all, or for a constant one at each place on `axis`.
struct Quantizer {
  std::vector<Quantized> numbers;
  std::size_t axis = 0;
  Type real = Type::f32;

  [[nodiscard]] bool has_only(Quantized wanted) const {
    return numbers.size() == 1 && numbers[0].scale == wanted.scale && numbers[0].zero_point == wanted.zero_point;
  }
};

/// What a constant's codes stand for.
std::vector<float> real_values(const Constant& codes, const Quantizer& quantizer);

struct Quantize {
  Quantized numbers;
};

struct Dequantize {
  Quantizer quantizer;
};

/// Floats, element by element. The inputs broadcast.
struct Arithmetic {
  std::function<Expression(const std::vector<Expression>& inputs)> formula;
  // These are what a quantized layer can do without an expression.
  bool is_add = false;
  Activation activation = Activation::none;
  /// In place of a formula that can only join the ops before it.
  std::function<Expression(const std::vector<Expression>& inputs)> alone{};
};

/// How a filter moves along one axis of an image.
struct Slide {
  enum class Pad { stated, same_upper, same_lower };

  std::int64_t filter = 1, stride = 1, dilation = 1;
  Pad pad = Pad::stated;
  std::int64_t front = 0, back = 0;

  /// With its pads stated.
  [[nodiscard]] Slide over(std::int64_t size) const;
};

/// Of an image, weights that are fixed, and perhaps a bias. Without rows, the image has one spatial axis.
struct Convolution {
  Slide rows, cols;
  std::int64_t groups;
};

/// From a transposed convolution's weights or bias, those of a plain one. That has a channel for each of the original's
/// and each phase of the stride, in the order row phase, column phase, channel.
struct Phases {
  Pair stride;
};

/// Of two stacks of matrices, and perhaps a bias for each column.
struct Product {};

/// What the outputs along one axis of an image read.
struct AxisTaps {
  std::int64_t outputs;
  std::vector<WindowTap> taps;
};

/// Pools, resizes or pads images.
struct Resample {
  std::function<AxisTaps(std::size_t axis, const Sizes& before, const Lists&)> taps;
  bool takes_max;
  int zero_code = 0;  // What a sum of no taps is, in an image of bare codes.
};

/// Along some axes, which stay with a size of 1.
struct Reduce {
  enum class Kind { sum, mean, max, root_of_mean };

  Kind kind;
  Sizes axes;
};

struct Reshape {
  std::function<Sizes(const Sizes& before, const Lists&)> sizes;
};

/// Some of the places along one axis.
struct Range {
  std::size_t axis;
  std::int64_t first, count, step;
};

struct Slice {
  std::function<std::vector<Range>(const Sizes& before, const Lists&)> ranges;
};

/// Gives a list. The sizes of its input, if it has one, come before its lists.
struct Calculation {
  std::function<Sizes(const Lists&)> numbers;
  bool is_scalar;
};

struct Transpose {
  Sizes order;
};

struct Concat {
  std::size_t axis;
};

struct Op {
  using Work = std::variant<Quantize, Dequantize, Arithmetic, Convolution, Phases, Product, Resample, Reduce, Reshape,
                            Slice, Transpose, Concat, Calculation>;

  std::string node;  // The name of the one that it came from.
  Work work;
  std::vector<std::string> inputs;
  std::string output;
  Type type;            // Of the output.
  Sizes input_ranks{};  // As the model states them, which its tensors need not bear out.
  std::vector<std::string> lists{};

  template <class Kind>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Kind>(work);
  }
  [[nodiscard]] bool is_layer() const { return is<Convolution>() || is<Product>(); }
  /// It only gives other sizes and strides to its input's elements.
  [[nodiscard]] bool is_view() const { return is<Reshape>() || is<Slice>() || is<Transpose>(); }
};

struct GraphInput {
  std::string name;
  std::optional<Type> type;  // A list has none.
};

struct Graph {
  std::vector<Op> ops;  // Each after those that it reads.
  std::map<std::string, std::shared_ptr<const Constant>> constants;
  std::map<std::string, Sizes> lists;  // Those that are constants.
  std::vector<GraphInput> inputs;
  std::vector<std::string> outputs;
  bool is_listed = false;  // As its Model.
};

}  // namespace tilewright::onnx
