// ONNX's rules for pooling, padding and resizing, as the taps that each output reads.
#pragma once

#include "onnxruntime/model/ops.hpp"

namespace tilewright::onnx {

struct Pooling {
  Slide slide;
  bool rounds_up;    // ceil_mode
  bool counts_pads;  // count_include_pad

  /// With the weights of an average.
  AxisTaps operator()(std::int64_t size) const;
};

/// One output, which is the average of all.
AxisTaps whole_axis(std::int64_t size);

struct Border {
  enum class Mode { constant, edge, reflect };

  Mode mode;
  std::int64_t front, back;

  AxisTaps operator()(std::int64_t size) const;
};

struct Resizing {
  enum class Coordinates { half_pixel, pytorch_half_pixel, asymmetric, align_corners };
  /// All but the first pick the nearest pixel.
  enum class Sampling { linear, round_prefer_floor, round_prefer_ceil, floor, ceil };

  Coordinates coordinates;
  Sampling sampling;
  float scale = 0;
  std::int64_t outputs = 0;  // Unless it has a scale.

  AxisTaps operator()(std::int64_t size) const;
};

}  // namespace tilewright::onnx
