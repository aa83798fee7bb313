// The few ops that ONNX's nodes are translated to. They hold for any sizes, which only a run knows.
#pragma once

#include <functional>

#include "onnxruntime/model/model.hpp"
#include "tilewright/glue.hpp"
#include "tilewright/quantization.hpp"

namespace tilewright::onnx {

/// real = scale * (code - zero_point), with one pair of numbers in all, or for a constant one at each place on `axis`.
struct Quantizer {
  std::vector<Quantized> numbers;
  std::size_t axis = 0;

  [[nodiscard]] bool has_only(Quantized wanted) const {
    return numbers.size() == 1 && numbers[0].scale == wanted.scale && numbers[0].zero_point == wanted.zero_point;
  }
};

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

/// Of two stacks of matrices, and perhaps a bias for each column.
struct Product {};

/// What the outputs along one axis of an image read.
struct AxisTaps {
  std::int64_t outputs;
  std::vector<WindowTap> taps;
};
using TapsForSize = std::function<AxisTaps(std::int64_t size)>;

/// Pools or resizes images.
struct Resample {
  TapsForSize rows, cols;
  bool takes_max;
};

struct Reshape {
  std::function<Sizes(const Sizes& before)> sizes;
};

struct Transpose {
  Sizes order;
};

struct Concat {
  std::size_t axis;
};

struct Op {
  using Work =
      std::variant<Quantize, Dequantize, Arithmetic, Convolution, Product, Resample, Reshape, Transpose, Concat>;

  std::string node;  // The name of the one that it came from.
  Work work;
  std::vector<std::string> inputs;
  std::string output;
  Type type;            // Of the output.
  Sizes input_ranks{};  // As the model states them, which its tensors need not bear out.

  template <class Kind>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Kind>(work);
  }
};

struct GraphInput {
  std::string name;
  Type type;
};

struct Graph {
  std::vector<Op> ops;  // Each after those that it reads.
  std::map<std::string, std::shared_ptr<const Constant>> constants;
  std::vector<GraphInput> inputs;
  std::vector<std::string> outputs;
};

}  // namespace tilewright::onnx
