#include "onnxruntime/model/windows.hpp"

#include <algorithm>
#include <cmath>

namespace tilewright::onnx {
namespace {

void check_tap_count(double count) {
  constexpr int most_taps = 1 << 24;
  if (count < 1 || count > most_taps)
    refuse("a window would have {} taps along an axis, but needs 1 to {}", count, most_taps);
}

/// In f32 and in this order, as ONNX Runtime has it: the last bit can decide which pixel is nearest.
float source_of(Resizing::Coordinates coordinates, float output, float scale, float outputs, float inputs) {
  using enum Resizing::Coordinates;
  if (coordinates == asymmetric) return output / scale;
  if (coordinates != half_pixel && outputs == 1) return 0;
  return coordinates == align_corners ? output * (inputs - 1) / (outputs - 1) : (output + 0.5F) / scale - 0.5F;
}

float nearest(Resizing::Sampling sampling, float place) {
  using enum Resizing::Sampling;
  const float below = std::floor(place);
  if (sampling == round_prefer_floor && place - below == 0.5F) return below;
  return sampling == floor ? below : sampling == ceil ? std::ceil(place) : std::round(place);
}

}  // namespace

Slide Slide::over(std::int64_t size) const {
  if (pad == Pad::stated) return *this;
  const std::int64_t last_start = (size - 1) / stride * stride;
  const std::int64_t total = last_start + (filter - 1) * dilation + 1 - size;
  const std::int64_t first = pad == Pad::same_upper ? total / 2 : (total + 1) / 2;
  return {filter, stride, dilation, Pad::stated, first, total - first};
}

AxisTaps Pooling::operator()(std::int64_t size) const {
  const Slide padded = slide.over(size);
  const std::int64_t room = padded.front + size + padded.back - padded.filter;
  if (size < 1 || room < 0) refuse("a window of {} does not fit an image of {}", padded.filter, size);
  AxisTaps result{.outputs = (room + (rounds_up ? padded.stride - 1 : 0)) / padded.stride + 1, .taps = {}};
  // No window starts in the padding at the end.
  if ((result.outputs - 1) * padded.stride >= padded.front + size) --result.outputs;
  check_tap_count(double(result.outputs) * double(padded.filter));
  for (std::int64_t output = 0; output < result.outputs; ++output) {
    const std::int64_t first = output * padded.stride - padded.front;
    const std::int64_t inside = std::min(first + padded.filter, size) - std::max<std::int64_t>(first, 0);
    const float weight = 1 / float(counts_pads ? padded.filter : inside);
    for (std::int64_t index = first; index < first + padded.filter; ++index)
      result.taps.push_back({index >= 0 && index < size ? std::int32_t(index) : -1, weight});
  }
  return result;
}

AxisTaps whole_axis(std::int64_t size) {
  return Pooling{.slide = {.filter = size}, .rounds_up = false, .counts_pads = false}(size);
}

AxisTaps Border::operator()(std::int64_t size) const {
  check_tap_count(double(front + size + back));
  if (size <= (mode == Mode::reflect ? std::max(front, back) : 0))
    refuse("an image of {} is too small for its pads", size);
  AxisTaps result{.outputs = front + size + back, .taps = {}};
  for (std::int64_t place = -front; place < size + back; ++place) {
    const std::int64_t edge = std::clamp<std::int64_t>(place, 0, size - 1);
    const std::int64_t outside = mode == Mode::constant ? -1 : mode == Mode::edge ? edge : 2 * edge - place;
    result.taps.push_back({std::int32_t(place == edge ? place : outside), 1});
  }
  return result;
}

AxisTaps Resizing::operator()(std::int64_t size) const {
  check_tap_count(double(size));
  const auto inputs = float(size);
  const float count = scale > 0 ? std::floor(scale * inputs) : float(outputs);
  check_tap_count(count);
  const float ratio = scale > 0 ? scale : count / inputs;
  AxisTaps result{.outputs = std::int64_t(count), .taps = {}};
  for (std::int64_t output = 0; output < result.outputs; ++output) {
    const float place = std::clamp(source_of(coordinates, float(output), ratio, count, inputs), 0.0F, inputs - 1);
    if (sampling == Sampling::linear) {
      const float fraction = place - std::floor(place);
      result.taps.push_back({std::int32_t(place), 1 - fraction});
      result.taps.push_back({fraction > 0 ? std::int32_t(place) + 1 : -1, fraction});
    } else {
      result.taps.push_back({std::int32_t(nearest(sampling, place)), 1});
    }
  }
  return result;
}

}  // namespace tilewright::onnx
