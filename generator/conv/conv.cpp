// A convolution is one launch, of one of three kinds of kernel. Its weights are packed by a recipe of their own.
#include "generator/conv/conv.hpp"

#include <algorithm>
#include <cstddef>

#include "common/names.hpp"
#include "generator/conv/kernels.hpp"
#include "generator/expression/formula.hpp"
#include "generator/packing.hpp"
#include "templates/spec/pack.cuh"

namespace tilewright {
namespace {

/// Tiles are taken from the first image on, so the start of each tensor is what the first of them need.
ConvShape shape_of(const FamilyKernel& kernel, const ConvCase& in) {
  const Geometry& g = in.geometry;
  // A layer that mostly reads keeps DRAM busy from the start with more. Others would only wait for their first tiles.
  constexpr double few_operations_per_byte = 256;
  const bool mostly_reads =
      !in.epilogue.residual && g.pixel_bytes >= g.k &&
      ConvOperator::work(in.conv).operations <= few_operations_per_byte * double(in.bytes.input + in.bytes.output);
  const i64 most_bytes = !in.device.has().bulk_prefetch ? 0 : in.device.l2_bytes / (mostly_reads ? 8 : 20);
  const bool skips_pixels = g.x.filter < g.x.stride || g.y.filter < g.y.stride;
  const bool loads_weights_early = !kernel.tensor_maps.empty();
  const auto prefetched = [&](i64 bytes, bool wanted) { return wanted ? u32(std::min(bytes, most_bytes)) : 0; };
  return {.rows = int(in.rows),
          .pixels = int(in.conv.n * g.in_area),
          .row_blocks = kernel.row_blocks,
          .prefetch_input_bytes = prefetched(in.bytes.input, !skips_pixels || in.bytes.input <= most_bytes),
          .prefetch_residual_bytes = prefetched(in.bytes.output, in.epilogue.residual),
          .prefetch_weight_bytes = prefetched(g.widened_offset, !loads_weights_early)};
}

/// Packing depends on the filter and the channels alone, so all images share one kernel. The same weights serve with
/// and without tf32, which PyTorch may switch between two calls.
Geometry packing_geometry(Conv2d conv) {
  if (conv.math == Math::tf32) conv.math = Math::native;
  const Geometry stated = geometry_of(conv);
  GeometryBasis basis = stated;
  basis.y = {.size = basis.y.filter, .filter = basis.y.filter, .stride = 1, .dilation = 1, .pad = 0, .outputs = 1};
  basis.x = {
      .size = 1, .filter = basis.x.filter, .stride = 1, .dilation = stated.merges_taps ? 1 : 2, .pad = 0, .outputs = 1};
  basis.layout = Layout::nhwc;
  basis.pointer_align_bytes = 1;
  return Geometry(basis);
}

RecipeOperand image_operand(const char* name, Operand role, const Conv2d& conv, Type type, Pair size, i64 channels) {
  const bool nhwc = conv.layout == Layout::nhwc;
  const Shape shape = nhwc ? dense_shape({conv.n, size.h, size.w, packed_bytes(type, channels) / bytes_of(type)})
                           : dense_shape({conv.n, channels / channel_block, size.h, size.w, channel_block_bytes});
  RecipeOperand image{
      .name = name, .role = role, .type = type, .shape = shape, .align_bytes = std::max(conv.align, bytes_of(type))};
  if (nhwc) image.views.push_back({shape[0], shape[3], shape[1], shape[2]});  // As [n][c][h][w].
  return image;
}

/// Filters of nibbles may start within a byte, so they have no dimensions.
Shape unpacked_shape(const Conv2d& conv, WeightLayout layout) {
  if (is_nibble(conv.type)) return dense_shape({bytes_of(conv).weights});
  const i64 c = conv.c / conv.groups;
  const auto [h, w] = conv.filter;
  return layout == WeightLayout::kcrs ? dense_shape({conv.k, c, h, w}) : dense_shape({conv.k, h, w, c});
}

}  // namespace

ConvCase::ConvCase(const Conv2d& problem, const Config& chosen, const Target& target)
    : conv(problem),
      config(chosen),
      device(target.device),
      geometry(geometry_of(conv)),
      epilogue(epilogue_spec(conv)),
      bytes(bytes_of(conv)),
      rows(conv.n * geometry.out_area) {}

Launch launch_of(const ConvCase& in, const FamilyKernel& kernel) {
  const ConvShape shape = shape_of(kernel, in);
  ParameterBlock parameters(ConvParameters{.input = 0, .weights = 0, .shape = shape, .epilogue = {}});
  const OperandList operands = operands_of(in.conv);
  parameters.put_pointer(offsetof(ConvParameters, input), find_address(operands, Operand::input));
  parameters.put_pointer(offsetof(ConvParameters, weights), find_address(operands, Operand::weights));
  parameters.put_pointer(offsetof(ConvParameters, epilogue.weight_sums.sums), find_address(operands, Operand::weights));
  bind_epilogue(parameters, offsetof(ConvParameters, epilogue), operands,
                find_address(operands, Operand::output).value());
  return launch_of(kernel, {"ConvParameters",
                            parameters,
                            {constant<GeometryBasis>("geometry", in.geometry)},
                            shape_statement(shape, in.config.specialize),
                            formula_definition(ConvOperator::epilogue(in.conv))});
}

Rejection ConvOperator::reject(const Conv2d& /*conv*/, const Config& config) {
  if (config.repack_a != Repack::none || config.repack_b != Repack::none)
    return "cannot repack a convolution's operands";
  return std::nullopt;
}

OperandList ConvOperator::operands(const Conv2d& conv) {
  const Geometry g = geometry_of(conv);
  return {image_operand("x", Operand::input, conv, conv.type, {conv.h, conv.w}, conv.c),
          packed_weights(traits_of(conv.type).weights, packing_geometry(conv).packed_weights_bytes),
          image_operand("y", Operand::output, conv, epilogue(conv).out, {g.y.outputs, g.x.outputs}, conv.k)};
}

std::optional<Recipe> ConvOperator::packing(const Conv2d& conv, WeightLayout layout) {
  // Raise it when the packed bytes of any layer change. tests/templates/packing_test.cpp tells when.
  constexpr int layout_number = 1;
  if (!std::ranges::contains(info_of(conv).weight_layouts, layout))
    refuse("the weight layout {} is for sparse convolution only", name_of(layout));
  const Geometry geometry = packing_geometry(conv);
  return recipe_of(
      {.outline = {.entry = "conv_pack",
                   .header = "conv/pack.cuh",
                   .constants = {constant<GeometryBasis>("geometry", geometry), constant("layout", layout)},
                   .body = "pack_weights<Kernel>(parameters);"},
       .blocks = geometry.packed_cols,
       .shared_bytes = 4 * pack_threads,
       .type = traits_of(conv.type).weights,
       .shape = unpacked_shape(conv, layout),
       .packed_bytes = geometry.packed_weights_bytes,
       .layout = fmt::format("conv2d {}: {} {} {} {} {} {} {} {} {}{}", layout_number, name_of(conv.type), conv.c,
                             conv.k, conv.filter.h, conv.filter.w, conv.groups, geometry.groups, geometry.depthwise,
                             geometry.merges_taps, geometry.sliced ? " sliced" : "")});
}

}  // namespace tilewright
