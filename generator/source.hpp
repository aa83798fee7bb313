// Specs as C++ initializers, and the frame of a generated kernel. Only numbers and enumerators get here:
// no text from a user or a file becomes source.
#pragma once

#include <string>
#include <string_view>
#include <typeinfo>

#include "common/names.hpp"
#include "generator/config.hpp"
#include "generator/recipe.hpp"

namespace tilewright {

// What kernels are compiled for, besides the knobs in config.hpp.
TW_FIELDS(OperandSpec, k_major, align_bytes)
TW_FIELDS(Leaf, kind, type, index)
TW_FIELDS(ExpressionSpec, dequantizes, operands, scalars, rows, cols, fulls, full_bytes, column_values, instructions,
          working_registers)
TW_FIELDS(EpilogueSpec, rule, out, bias, residual, intermediate, activation, align_bytes, sums_weights, expression)
TW_FIELDS(WarpBasis, type, a, b, windowed, epilogue)
TW_FIELDS(WarpgroupBasis, type, sliced, x, y, x_classes, stages, cluster_parts, epilogue)
TW_FIELDS(PatchBasis, geometry, cluster_parts, patch_stages, weight_stages, epilogue)
TW_FIELDS(DepthwiseBasis, epilogue)
TW_FIELDS(GatherBasis, geometry, cluster_parts, stages, epilogue)
TW_FIELDS(GradientBasis, geometry, tile, out, splits, band, slices, swizzled, async, stages)
TW_FIELDS(GradientParts, strips, k, m)

TW_FIELDS(Strides, row_bytes, batch_bytes)
TW_FIELDS(OutputShape, rows, cols, strides, batch_columns, batch_rows)
TW_FIELDS(OrderBasis, tiles_x, tiles_y, batch, splits, band, stages)
TW_FIELDS(PrefetchSizes, a_bytes, b_bytes)
TW_FIELDS(GemmShape, m, n, k, a, b, c, order, prefetch)

TW_FIELDS(Axis, size, filter, stride, dilation, pad, outputs)
TW_FIELDS(GeometryBasis, type, layout, y, x, c, k, stated_groups, groups, depthwise, sliced, pointer_align_bytes)
TW_FIELDS(ConvShape, rows, pixels, row_blocks, prefetch_input_bytes, prefetch_residual_bytes, prefetch_weight_bytes)

TW_FIELDS(FilterAxis, size, stride, pad)
TW_FIELDS(SparseFilter, axes, x, y, z)
TW_FIELDS(SparseBasis, type, volume, c, k, k_major_weights, sliced, pointer_align_bytes)

/// As a kernel spells it.
std::string type_name(const std::type_info& type);

/// In braces: on one line if they are short, and else one to a line.
std::string braced(const std::vector<std::string>& initializers);

/// Whether a member is left to its default, which keeps the source short.
constexpr bool goes_without_saying(const auto& /*member*/) { return false; }
constexpr bool goes_without_saying(const ExpressionSpec& expression) { return expression == ExpressionSpec{}; }

template <class T>
std::string to_source(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return fmt::to_string(value);
  } else if constexpr (std::is_enum_v<T>) {
    return fmt::format("{}::{}", type_name(typeid(T)), name_of(value));
  } else if constexpr (std::is_same_v<T, TileOrder>) {
    return "TileOrder(" + to_source(value.basis) + ")";
  } else {
    std::vector<std::string> initializers;
    for_each_field(value, [&]<class Member>(const char* name, const Member& member) {
      // A kernel has its geometry as a constant of its own.
      if constexpr (std::derived_from<Member, GeometryBasis> || std::derived_from<Member, SparseBasis>) {
        initializers.push_back(fmt::format(".{} = geometry", name));
      } else if (!goes_without_saying(member)) {
        initializers.push_back(fmt::format(".{} = {}", name, to_source(member)));
      }
    });
    return braced(initializers);
  }
}

/// "Type name = value", for KernelOutline::constants. A struct that extends others is constructed from those `Bases`.
template <class... Bases, class T>
std::string constant(std::string_view name, const T& value) {
  if constexpr (sizeof...(Bases) == 0) {
    return fmt::format("{} {} = {}", type_name(typeid(T)), name, to_source(value));
  } else {
    return fmt::format("{} {}{}", type_name(typeid(T)), name, braced({to_source<Bases>(value)...}));
  }
}

/// The statement that gives a kernel's body its `shape`: as a constant, or the one in its parameters.
template <class Shape>
std::string shape_statement(const Shape& shape, bool specialize) {
  return specialize ? fmt::format("constexpr {};", constant("shape", shape))
                    : fmt::format("const {}& shape = parameters.shape;", type_name(typeid(Shape)));
}

/// The line that defines `struct Wgmma`. X has no orientation if it comes from registers.
std::string wgmma_definition(Type type, int width, std::optional<bool> x_k_major, bool y_k_major);

struct KernelOutline {
  std::string_view entry;
  std::string_view header;             // Under templates/.
  std::vector<std::string> constants;  // Of `struct Kernel`, each a constant().
  std::string definitions{};
  std::string launch_bounds{};
  std::string_view parameter_type{};
  std::string_view tensor_maps_type{};
  std::string body;
};

Kernel write_kernel(const KernelOutline& outline);

}  // namespace tilewright
