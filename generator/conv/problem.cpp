#include "generator/conv/problem.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "common/names.hpp"

namespace tilewright {
namespace {

// Kernels count pixels, and the bytes of one filter, in int32, with room for tiles that reach past the end.
constexpr i64 size_limit = i64{1} << 30;
constexpr i64 channel_limit = i64{1} << 24;
constexpr i64 widest_depthwise_filter = 64;

Type out_type(const Conv2d& conv) { return conv.out.value_or(conv.type); }

Pair padded_size(const Conv2d& conv) {
  return {conv.h + conv.pad.front.h + conv.pad.back.h, conv.w + conv.pad.front.w + conv.pad.back.w};
}

Pair window_size(const Conv2d& conv) {
  return {(conv.filter.h - 1) * conv.dilation.h + 1, (conv.filter.w - 1) * conv.dilation.w + 1};
}

Pair outputs_of(const Conv2d& conv) {
  return {(padded_size(conv).h - window_size(conv).h) / conv.stride.h + 1,
          (padded_size(conv).w - window_size(conv).w) / conv.stride.w + 1};
}

void check_sizes(const Conv2d& conv) {
  check_range("n", {conv.n}, 0, size_limit);
  check_range("h", {conv.h}, 1, size_limit);
  check_range("w", {conv.w}, 1, size_limit);
  check_range("c", {conv.c}, 1, channel_limit);
  check_range("k", {conv.k}, 1, channel_limit);
  check_range("filter", {conv.filter.h, conv.filter.w}, 1, size_limit);
  check_range("stride", {conv.stride.h, conv.stride.w}, 1, size_limit);
  check_range("dilation", {conv.dilation.h, conv.dilation.w}, 1, size_limit);
  check_range("pad", {conv.pad.front.h, conv.pad.front.w, conv.pad.back.h, conv.pad.back.w}, 0, size_limit);
  check_range("groups", {conv.groups}, 1, channel_limit);
  if (conv.c % conv.groups != 0 || conv.k % conv.groups != 0)
    refuse("groups={} does not divide both c={} and k={}", conv.groups, conv.c, conv.k);
  const Pair padded = padded_size(conv);
  const Pair window = window_size(conv);
  if (window.h > padded.h || window.w > padded.w) {
    refuse("the filter spans {} x {} pixels, but the padded image has only {} x {}", window.h, window.w, padded.h,
           padded.w);
  }
  if (double(std::max<i64>(conv.n, 1)) * double(padded.h) * double(padded.w) > size_limit) {
    refuse("n={} padded images of {} x {} are more than the limit of 2^30 pixels", conv.n, padded.h, padded.w);
  }
  if (double(conv.filter.h * conv.filter.w) * double(conv.c + 32) * bytes_of(conv.type) > size_limit) {
    refuse("filter times c is more than the limit of 2^30 bytes");
  }
}

void check_layout(const Conv2d& conv) {
  if (name_of(conv.layout) == "nhwc") return;
  if (conv.type != Type::u4 || out_type(conv) != Type::u4) refuse("layout=nchw64 needs u4 input and output");
  if (conv.c % channel_block != 0 || conv.k % channel_block != 0)
    refuse("layout=nchw64 needs c={} and k={} to be multiples of 64", conv.c, conv.k);
}

bool has_nibbles(const Conv2d& conv) { return is_nibble(conv.type) || is_nibble(out_type(conv)); }

bool is_depthwise(const Conv2d& conv) {
  return conv.groups > 1 && conv.groups == conv.c && conv.groups == conv.k && !has_nibbles(conv) &&
         conv.filter.w <= widest_depthwise_filter;
}

/// Fusing groups fills the tensor cores' tiles, and starts every group on a whole byte or block. Floats stay apart,
/// because a zero weight would pass another group's NaN on.
int fused_groups(const Conv2d& conv) {
  if (is_float(conv.type) || is_depthwise(conv)) return int(conv.groups);
  const i64 per_byte = has_nibbles(conv) ? 2 : 1;
  const i64 needed = conv.layout == Layout::nchw64 ? channel_block : per_byte;
  const i64 c = conv.c / conv.groups;
  const i64 k = conv.k / conv.groups;
  const i64 wanted_c = 256 / bits_of(conv.type);  // The depth of one instruction.
  i64 best = conv.groups;
  for (i64 fused = channel_block; fused >= 1; --fused) {
    const bool possible = conv.groups % fused == 0 && fused * c % needed == 0 && fused * k % needed == 0;
    if (possible && (fused * c >= wanted_c || best > channel_block)) best = fused;
  }
  return int(conv.groups / best);
}

}  // namespace

Conv2d ConvOperator::canonical(const Conv2d& conv) {
  check_types(info_of(conv), conv.type, out_type(conv), conv.math);
  check_layout(conv);
  check_sizes(conv);
  validate(ConvOperator::epilogue(conv));
  Conv2d result = conv;
  result.align = canonical_align(conv.align, conv.type, out_type(conv));
  if (result.out == conv.type) result.out.reset();
  if (conv.filter.h == 1) result.dilation.h = 1;
  if (conv.filter.w == 1) result.dilation.w = 1;
  return result;
}

Pair output_size(const Conv2d& conv) { return outputs_of(ConvOperator::canonical(conv)); }

Geometry geometry_of(const Conv2d& conv) {
  const Pair outputs = outputs_of(conv);
  const auto axis = [&](i64 size, std::int64_t Pair::* along) {
    // A stride that is never taken must not overflow anything.
    const i64 stride = outputs.*along == 1 ? 1 : conv.stride.*along;
    return Axis{
        int(size),          int(conv.filter.*along), int(stride), int(conv.dilation.*along), int(conv.pad.front.*along),
        int(outputs.*along)};
  };
  const i64 depth = conv.filter.h * conv.filter.w * (conv.c / conv.groups);
  return Geometry({.type = conv.type,
                   .layout = conv.layout,
                   .y = axis(conv.h, &Pair::h),
                   .x = axis(conv.w, &Pair::w),
                   .c = int(conv.c),
                   .k = int(conv.k),
                   .stated_groups = int(conv.groups),
                   .groups = fused_groups(conv),
                   .depthwise = is_depthwise(conv),
                   .sliced = !is_depthwise(conv) && allows_slices(conv.type, conv.math, depth),
                   .pointer_align_bytes = std::max(conv.align, bytes_of(conv.type))});
}

EpilogueProblem ConvOperator::epilogue(const Conv2d& conv) {
  return {.input = conv.type,
          .out = out_type(conv),
          .bias = conv.bias,
          .residual = conv.residual,
          .intermediate = conv.intermediate,
          .activation = conv.activation,
          .cols = conv.k,
          .depth = conv.filter.h * conv.filter.w * (conv.c / conv.groups),
          .expression = conv.epilogue};
}

EpilogueSpec epilogue_spec(const Conv2d& conv) {
  const Type out = out_type(conv);
  const i64 channels = is_depthwise(conv) ? conv.k : conv.k / fused_groups(conv);
  return epilogue_spec(ConvOperator::epilogue(conv),
                       power_of_two_in(packed_bytes(out, channels), std::max(conv.align, bytes_of(out))));
}

ConvBytes bytes_of(const Conv2d& conv) {
  const Pair outputs = outputs_of(conv);
  return {.input = conv.n * conv.h * conv.w * packed_bytes(conv.type, conv.c),
          .weights = packed_bytes(conv.type, conv.k * ConvOperator::epilogue(conv).depth),
          .output = conv.n * outputs.h * outputs.w * packed_bytes(out_type(conv), conv.k)};
}

i64 ConvOperator::output_rows(const Conv2d& conv) { return conv.n * outputs_of(conv).h * outputs_of(conv).w; }

WorkSize ConvOperator::work(const Conv2d& conv) {
  const Pair outputs = outputs_of(conv);
  const i64 rows = conv.n * outputs.h * outputs.w;
  const i64 depth = epilogue(conv).depth;
  // A stride that is longer than the filter skips pixels.
  const i64 pixels = std::min(conv.h, outputs.h * conv.filter.h) * std::min(conv.w, outputs.w * conv.filter.w);
  return {.operations = 2 * double(rows) * double(conv.k) * double(depth),
          .read = double(conv.n * pixels * conv.c + conv.k * depth),
          .written = double(rows * conv.k)};
}

std::optional<double> ConvOperator::distance(const Conv2d& a, const Conv2d& b) {
  const std::optional<double> distance =
      distance_in_doublings({{a.n, b.n}, {a.h, b.h}, {a.w, b.w}, {a.c, b.c}, {a.k, b.k}});
  const auto kind_of = [](const Conv2d& conv) {
    return std::tuple(conv.type, conv.math, out_type(conv), conv.filter, conv.stride, conv.dilation, conv.layout,
                      conv.groups == 1, is_depthwise(conv), conv.bias, conv.residual, conv.activation,
                      conv.intermediate, geometry_of(conv).align_bytes, epilogue_spec(conv).align_bytes);
  };
  return distance && kind_of(a) == kind_of(b) ? distance : std::nullopt;
}

}  // namespace tilewright
