#include "generator/sparse/problem.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "common/names.hpp"

namespace tilewright {
namespace {

constexpr i64 sparse_channel_limit = i64{1} << 16;
constexpr i64 step_limit = 1024;  // Of a stride or a padding.

Type out_type(const SparseConv& conv) { return conv.out.value_or(conv.type); }

int axes_of(const SparseConv& conv) {
  for (const Axes& each : {conv.filter, conv.stride, conv.pad.value_or(0)}) {
    if (each.count != 0) return each.count;
  }
  return conv.coords ? conv.coords->axes : 3;
}

/// One number, if that says it all.
Axes shortest_form(const SparseFilter& filter, int FilterAxis::* field) {
  const auto [x, y, z] = std::tuple(filter.x.*field, filter.y.*field, filter.z.*field);
  if (filter.axes == 2) return y == z && field != &FilterAxis::size ? Axes(y) : Axes(y, z);
  return x == y && y == z ? Axes(x) : Axes(x, y, z);
}

/// All but the sizes.
auto kind_of(const SparseConv& conv) {
  return std::tie(conv.type, conv.filter, conv.stride, conv.pad, conv.transposed, conv.out, conv.math, conv.bias,
                  conv.residual, conv.activation, conv.epilogue, conv.gradient);
}

}  // namespace

bool SparseConv::operator==(const SparseConv& other) const {
  const auto sizes = [](const SparseConv& conv) {
    return std::tuple(conv.c, conv.k, conv.rows, conv.neighbours, conv.align);
  };
  return kind_of(*this) == kind_of(other) && sizes(SparseOperator::key(*this)) == sizes(SparseOperator::key(other));
}

std::array<int, 3> values_along(const Axes& values, int axes, const char* name, int fill, i64 least, i64 most) {
  if (axes != 2 && axes != 3) refuse("a cloud has 2 or 3 axes, not {}", axes);
  if (values.count != 0 && values.count != axes)
    refuse("{} has {} values, but the cloud has {} axes", name, values.count, axes);
  std::array<int, 3> result{fill, fill, fill};
  for (int axis = 0; axis < axes; ++axis) {
    check_range(name, {values[axis]}, least, most);
    result.at(3 - axes + axis) = int(values[axis]);
  }
  return result;
}

SparseFilter filter_of(const Axes& filter, const Axes& stride, const std::optional<Axes>& pad, int axes) {
  const auto sizes = values_along(filter, axes, "filter", 1, 1, max_volume);
  const auto strides = values_along(stride, axes, "stride", 1, 1, step_limit);
  const auto pads = values_along(pad.value_or(0), axes, "pad", 0, 0, step_limit);
  const auto axis = [&](int i) {
    return FilterAxis{sizes.at(i), strides.at(i), pad ? pads.at(i) : (sizes.at(i) - 1) / 2};
  };
  const SparseFilter result{axes, axis(0), axis(1), axis(2)};
  if (result.volume() > max_volume)
    refuse("filter has a volume of {}, but the limit is {}", result.volume(), max_volume);
  return result;
}

SparseFilter filter_of(const SparseConv& conv) { return filter_of(conv.filter, conv.stride, conv.pad, axes_of(conv)); }

bool is_strided(const SparseFilter& filter) { return filter.x.stride * filter.y.stride * filter.z.stride > 1; }

SparseFilter neighbourhood_of(const SparseConv& conv) {
  const SparseFilter filter = filter_of(conv);
  return is_strided(filter) ? filter_of(3, 1, std::nullopt, filter.axes) : filter;
}

bool is_symmetric(const SparseConv& conv) {
  const SparseFilter filter = filter_of(conv);
  return std::ranges::all_of(std::array{filter.x, filter.y, filter.z},
                             [](const FilterAxis& axis) { return axis.stride == 1 && axis.size == 2 * axis.pad + 1; });
}

SparseConv layer_to_run(SparseConv conv) {
  if (std::exchange(conv.gradient, Gradient::none) != Gradient::input) return conv;
  std::swap(conv.c, conv.k);
  if (!is_symmetric(conv)) conv.transposed = !conv.transposed;
  return conv;
}

SparseConv SparseOperator::canonical(const SparseConv& conv) {
  check_types(info_of(conv), conv.type, out_type(conv), conv.math);
  check_range("c", {conv.c}, 1, sparse_channel_limit);
  check_range("k", {conv.k}, 1, sparse_channel_limit);
  check_range("rows", {conv.rows}, 0, max_map_rows);
  const SparseFilter filter = filter_of(conv);
  const int window = neighbourhood_of(conv).volume();
  const bool in_range = conv.neighbours >= 1 && conv.neighbours <= window;  // NaN is not.
  if (conv.neighbours != 0 && !in_range) refuse("neighbours={} is outside its range, 1 to {}", conv.neighbours, window);
  if (conv.coords && (conv.coords->axes != filter.axes || conv.coords->rows() != conv.rows)) {
    refuse("coords has {} rows of {} axes, but the problem has rows={} and {} axes", conv.coords->rows(),
           conv.coords->axes, conv.rows, filter.axes);
  }
  validate(SparseOperator::epilogue(conv));

  SparseConv result = conv;
  if (conv.gradient != Gradient::none) {
    if (const std::string_view name = name_of(conv.gradient);
        conv.activation != Activation::none || !conv.epilogue.empty())
      refuse("gradient={} starts from the gradient of the layer's sums, so it takes no activation or epilogue", name);
    result.bias = result.residual = false;  // They change neither gradient.
  }
  result.filter = shortest_form(filter, &FilterAxis::size);
  result.stride = shortest_form(filter, &FilterAxis::stride);
  result.pad.reset();
  if (filter_of(result) != filter) result.pad = shortest_form(filter, &FilterAxis::pad);
  if (conv.neighbours == 0) result.neighbours = ceil_div(window, 3);
  result.align = canonical_align(conv.align, conv.type, out_type(conv));
  if (result.out == conv.type) result.out.reset();
  return result;
}

SparseConv SparseOperator::key(SparseConv conv) {
  i64 unit = 1;
  while (conv.rows >= 100 * unit) unit *= 10;
  conv.rows = std::min<i64>((conv.rows + unit / 2) / unit, max_map_rows / unit) * unit;
  conv.neighbours = std::round(conv.neighbours);
  return conv;
}

SparseGeometry geometry_of(const SparseConv& problem) {
  const SparseConv conv = layer_to_run(problem);
  return SparseGeometry({.type = conv.type,
                         .volume = filter_of(conv).volume(),
                         .c = int(conv.c),
                         .k = int(conv.k),
                         .k_major_weights = conv.type != Type::f32 || conv.math == Math::tf32,
                         .sliced = allows_slices(conv.type, conv.math, filter_of(conv).volume() * conv.c),
                         .pointer_align_bytes = std::max(conv.align, bytes_of(conv.type))});
}

EpilogueProblem SparseOperator::epilogue(const SparseConv& problem) {
  const SparseConv conv = layer_to_run(problem);
  return {.input = conv.type,
          .out = out_type(conv),
          .bias = conv.bias,
          .residual = conv.residual,
          .intermediate = false,
          .activation = conv.activation,
          .cols = conv.k,
          .depth = filter_of(conv).volume() * conv.c,
          .expression = conv.epilogue};
}

EpilogueSpec epilogue_spec(const SparseConv& conv) {
  const int out_bytes = bytes_of(out_type(conv));
  return epilogue_spec(SparseOperator::epilogue(conv),
                       power_of_two_in(layer_to_run(conv).k * out_bytes, std::max(conv.align, out_bytes)));
}

/// Fitted to a LiDAR sweep and an indoor scan.
double MapEstimate::live_offsets(int tile_rows) const {
  const double own = pairs / std::max(rows, 1.0);
  return own + (volume - own) * std::min(1.0, own / volume * 0.26 * std::pow(tile_rows, 0.25));
}

MapEstimate estimate_map(const SparseConv& problem) {
  const SparseConv conv = layer_to_run(problem);
  const SparseFilter filter = filter_of(conv);
  const auto rows = double(conv.rows);
  if (!is_strided(filter)) return {rows, rows, rows * conv.neighbours, filter.volume()};
  const double pairs = rows * filter.volume() / (double(filter.x.stride) * filter.y.stride * filter.z.stride);
  const double filled = (conv.neighbours - 1) / neighbourhood_of(conv).volume();
  const double coarse = pairs / (1 + (filter.volume() - 1) * 0.7 * filled);
  return {conv.transposed ? coarse : rows, conv.transposed ? rows : coarse, pairs, filter.volume()};
}

WorkSize SparseOperator::work(const SparseConv& problem) {
  const SparseConv conv = layer_to_run(problem);
  const MapEstimate map = estimate_map(conv);
  const double weights = double(map.volume * conv.k) * double(conv.c);
  const double outputs = map.rows * double(conv.k);
  const bool writes_weights = problem.gradient == Gradient::weight;
  return {.operations = 2 * map.pairs * double(conv.c * conv.k),
          .read = map.input_rows * double(conv.c) + (writes_weights ? outputs : weights),
          .written = writes_weights ? weights : outputs};
}

std::optional<double> SparseOperator::distance(const SparseConv& a, const SparseConv& b) {
  const auto alignment = [](const SparseConv& conv) {
    return std::pair(geometry_of(conv).align_bytes, epilogue_spec(conv).align_bytes);
  };
  if (kind_of(a) != kind_of(b) || alignment(a) != alignment(b)) return std::nullopt;
  const SparseConv first = SparseOperator::key(a);
  const SparseConv second = SparseOperator::key(b);
  return distance_in_doublings(
      {{a.c, b.c}, {a.k, b.k}, {first.rows, second.rows}, {i64(first.neighbours), i64(second.neighbours)}});
}

}  // namespace tilewright
