// Nodes that pool, resize or pad images.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "onnxruntime/model/nodes/nodes.hpp"
#include "onnxruntime/model/windows.hpp"
#include "templates/spec/base.cuh"

namespace tilewright::onnx {
namespace {

Term add_resample(NodeReader& node, const Term& image, Resample resample, std::vector<std::string> lists = {}) {
  if (image.rank() != 4) refuse("it has {} spatial axes", image.rank() - 2);
  return node.add(std::move(resample), {image}, image.type, image.sizes, std::move(lists));
}

Term pool(NodeReader& node, const Term& image, bool takes_max) {
  const bool rounds_up = node.integer("ceil_mode", 0) != 0;
  const bool counts_pads = node.integer("count_include_pad", 0) != 0;
  node.ignore("storage_order");
  const std::vector<Slide> slides = slides_of(node, node.attribute("kernel_shape", Sizes()));
  if (slides.size() != 2) refuse("it has {} spatial axes", slides.size());
  // Versions of ONNX and of ONNX Runtime disagree on these.
  if (rounds_up && (counts_pads || node.attribute<std::string>("auto_pad", "NOTSET") != "NOTSET"))
    refuse("it has ceil_mode beside count_include_pad or auto_pad");
  for (const Slide& slide : slides) {
    if (slide.dilation != 1) refuse("its window is dilated");
    if (std::max(slide.front, slide.back) >= slide.filter) refuse("its pads are as large as its window");
  }
  if (!takes_max) require_floats({image});
  const auto taps = [=](std::size_t axis, const Sizes& before, const Lists&) {
    return Pooling{slides[axis - 2], rounds_up, counts_pads}(before[axis]);
  };
  return add_resample(node, image, {taps, takes_max});
}

void resize(NodeReader& node) {
  if (node.version() < 11) refuse("it is older than opset 11");
  node.require("antialias", 0);
  node.require("exclude_outside", 0);
  node.choice("keep_aspect_ratio_policy", {"stretch"});
  for (const char* name : {"cubic_coeff_a", "extrapolation_value"}) node.ignore(name);
  const bool is_nearest = node.choice("mode", {"nearest", "linear"}) == 0;
  const std::size_t rounding =
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const Resizing rule{
      .coordinates = Resizing::Coordinates(node.choice(
          "coordinate_transformation_mode", {"half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"})),
      .sampling = is_nearest ? Resizing::Sampling(1 + rounding) : Resizing::Sampling::linear};

  const Term x = node.input(0);
  if (!is_nearest) require_floats({x});
  const Sizes axes = node.attribute("axes", Sizes{0, 1, 2, 3});
  const bool names_pixels = axes == Sizes{2, 3} || axes == Sizes{-2, -1};
  if (x.rank() != 4 || (!names_pixels && axes != Sizes{0, 1, 2, 3})) refuse("it resizes more than rows and columns");
  const std::size_t skipped = 4 - axes.size();
  // The nearest pixel is the largest of one.
  if (node.has(3)) {
    // Open sizes pass here, and are checked by the run.
    const auto check = [](const Sizes& before, const Sizes& after) {
      const auto differs = [&](int axis) {
        return before[axis] >= 0 && after[axis] >= 0 && before[axis] != after[axis];
      };
      if (after.size() != 4 || differs(0) || differs(1)) refuse("it resizes more than rows and columns");
    };
    const auto taps = [=](std::size_t axis, const Sizes& before, const Lists& lists) {
      Sizes after = lists[0];
      after.insert(after.begin(), before.begin(), before.begin() + std::ptrdiff_t(skipped));
      check(before, after);
      return Resizing{rule.coordinates, rule.sampling, 0, after[axis]}(before[axis]);
    };
    check(x.sizes, node.output_sizes());
    add_resample(node, x, {taps, is_nearest}, {node.list(3)});
    return;
  }
  std::vector<double> scales = node.numbers(2);
  scales.insert(scales.begin(), skipped, 1);
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1) refuse("it resizes more than rows and columns");
  if (!std::ranges::all_of(scales, [](double each) { return each > 0 && each < INT32_MAX; }))
    refuse("it resizes by {}", scales);
  const auto taps = [=](std::size_t axis, const Sizes& before, const Lists&) {
    return Resizing{rule.coordinates, rule.sampling, float(scales[axis])}(before[axis]);
  };
  add_resample(node, x, {taps, is_nearest});
}

void pad(NodeReader& node) {
  if (node.version() < 11) refuse("it is older than opset 11");
  const auto mode = Border::Mode(node.choice("mode", {"constant", "edge", "reflect"}));
  const Term x = node.input(0);
  const Sizes pads = node.integers(1);
  if (node.has(3) || pads.size() != 8 || pads[0] != 0 || pads[1] != 0 || pads[4] != 0 || pads[5] != 0)
    refuse("it pads more than the rows and columns of images");
  if (!std::ranges::all_of(pads, [](std::int64_t each) { return each >= 0 && each < (1 << 24); }))
    refuse("it pads by {}", pads);
  const bool fills = mode == Border::Mode::constant;
  const double fill = fills && node.has(2) ? node.numbers(2).at(0) : 0;
  if (fill != 0 && is_float(x.type)) refuse("it pads floats with {}", fill);
  const auto taps = [=](std::size_t axis, const Sizes& before, const Lists&) {
    return Border{mode, pads[axis], pads[4 + axis]}(before[axis]);
  };
  add_resample(node, x, {.taps = taps, .takes_max = !fills, .zero_code = int(fill)});
}

}  // namespace

std::vector<Slide> slides_of(NodeReader& node, const Sizes& filter) {
  const std::size_t axes = filter.size();
  const auto list = [&](const char* name, const Sizes& otherwise, std::int64_t least) {
    const Sizes values = node.attribute(name, otherwise);
    const auto suits = [&](std::int64_t value) { return value >= least && value < (1 << 24); };
    if (values.size() != otherwise.size() || !std::ranges::all_of(values, suits))
      refuse("the provider does not take {}={}", name, values);
    return values;
  };
  if (list("kernel_shape", filter, 1) != filter) refuse("its kernel_shape is not that of its weights");
  const Sizes strides = list("strides", Sizes(axes, 1), 1);
  const Sizes dilations = list("dilations", Sizes(axes, 1), 1);
  const Sizes pads = list("pads", Sizes(2 * axes, 0), 0);
  const std::size_t mode = node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  if (mode != 0 && pads != Sizes(2 * axes, 0)) refuse("it has both pads and auto_pad");
  const auto pad = mode == 1 ? Slide::Pad::same_upper : mode == 2 ? Slide::Pad::same_lower : Slide::Pad::stated;
  std::vector<Slide> slides;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    if (pad != Slide::Pad::stated && strides[axis] > filter[axis]) refuse("its auto_pad could be negative");
    slides.push_back({filter[axis], strides[axis], dilations[axis], pad, pads[axis], pads[axes + axis]});
  }
  return slides;
}

Translator windowed_pool(bool takes_max) {
  return [takes_max](NodeReader& node, const Terms& inputs) { return pool(node, inputs.at(0), takes_max); };
}

Translators image_nodes() {
  return {{"AveragePool", standard(windowed_pool(false))},
          {"MaxPool", standard(windowed_pool(true))},
          {"Pad", pad},
          {"Resize", resize}};
}

}  // namespace tilewright::onnx
