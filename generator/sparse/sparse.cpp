// A sparse convolution is one launch, of either family, whose grid follows its map's size at run time. So is
// its input gradient, which only packs the weights otherwise. gradient.hpp has the weight gradient.
#include "generator/sparse/sparse.hpp"

#include <algorithm>
#include <cstddef>

#include "common/names.hpp"
#include "generator/expression/formula.hpp"
#include "generator/packing.hpp"
#include "generator/sparse/gradient.hpp"
#include "templates/spec/pack.cuh"

namespace tilewright {
namespace {

Shape unpacked_shape(const SparseConv& conv, WeightLayout layout) {
  const i64 volume = filter_of(conv).volume();
  if (layout == WeightLayout::krsc) return dense_shape({conv.k, volume, conv.c});
  if (layout == WeightLayout::kcrs) return dense_shape({conv.k, conv.c, volume});
  return dense_shape({volume, conv.c, conv.k});
}

}  // namespace

Launch launch_of(const SparseCase& in, const FamilyKernel& kernel) {
  ParameterBlock parameters(SparseParameters{0, 0, 0, {}, kernel.row_blocks, {}});
  const OperandList operands = operands_of(in.conv);
  parameters.put_pointer(offsetof(SparseParameters, input), find_address(operands, Operand::input));
  parameters.put_pointer(offsetof(SparseParameters, weights), find_address(operands, Operand::weights));
  parameters.put_pointer(offsetof(SparseParameters, map), find_address(operands, Operand::map));
  parameters.put_extents(offsetof(SparseParameters, extents));
  bind_epilogue(parameters, offsetof(SparseParameters, epilogue), operands,
                find_address(operands, Operand::output).value());
  return launch_of(kernel, {.parameter_type = "SparseParameters",
                            .parameters = parameters,
                            .constants = {constant<SparseBasis>("geometry", in.geometry)},
                            .formula = formula_definition(SparseOperator::epilogue(in.conv))});
}

SparseCase::SparseCase(const SparseConv& problem, const Config& config, const Target& target)
    : conv(problem),
      device(target.device),
      workspace_limit_bytes(target.workspace_limit_bytes),
      split_k(config.split_k),
      geometry(geometry_of(conv)),
      epilogue(epilogue_spec(conv)),
      map(estimate_map(SparseOperator::key(conv))),
      read_bytes(map.input_rows * geometry.row_bytes + double(geometry.matrix_bytes)),
      written_bytes(map.rows * geometry.k * bytes_of(epilogue.out)) {
  read_bytes += written_bytes * outputs_read(epilogue);
  if (const GradientTile* tile = gradient_tile_of(config)) {
    const WorkSize work = SparseOperator::work(SparseOperator::key(conv));
    gradient_tile = *tile;
    read_bytes = work.read * bytes_of(conv.type);
    written_bytes = work.written * bytes_of(epilogue.out);
  }
}

Rejection SparseOperator::reject(const SparseConv& conv, const Config& config) {
  if ((gradient_tile_of(config) != nullptr) != (conv.gradient == Gradient::weight))
    return conv.gradient == Gradient::weight ? "computes no weight gradient" : "computes a weight gradient";
  if (config.repack_a != Repack::none || config.repack_b != Repack::none)
    return "cannot repack a sparse convolution's operands";
  return std::nullopt;
}

i64 SparseOperator::workspace_bytes(const SparseCase& in) {
  return in.gradient_tile && in.split_k > 1 ? gradient_workspace_bytes(in) : 0;
}

std::vector<Launch> SparseOperator::launches(const SparseCase& in, Launch main) {
  std::vector<Launch> launches{std::move(main)};
  if (workspace_bytes(in) != 0) launches.push_back(add_parts_launch(in));
  return launches;
}

OperandList SparseOperator::operands(const SparseConv& conv) {
  const auto features = [&](const char* name, Operand role, Type type, i64 channels, Per per) {
    return RecipeOperand{.name = name,
                         .role = role,
                         .type = type,
                         .shape = dense_shape({1, channels}),
                         .align_bytes = std::max(conv.align, bytes_of(type)),
                         .per = per};
  };
  const Type out = epilogue(conv).out;
  const RecipeOperand map = prepared_operand("map", Operand::map, sizeof(MapHeader));
  if (conv.gradient == Gradient::weight) {
    return {features("x", Operand::input, conv.type, conv.c, Per::input_row),
            features("dy", Operand::weights, conv.type, conv.k, Per::row),
            {.name = "dw",
             .role = Operand::output,
             .type = out,
             .shape = unpacked_shape(conv, WeightLayout::krsc),
             .align_bytes = std::max(conv.align, bytes_of(out))},
            map};
  }
  const bool forward = conv.gradient == Gradient::none;
  const SparseGeometry geometry = geometry_of(conv);
  return {features(forward ? "x" : "dy", Operand::input, conv.type, geometry.c, Per::input_row),
          packed_weights(conv.type, geometry.packed_weights_bytes),
          features(forward ? "y" : "dx", Operand::output, out, geometry.k, Per::row), map};
}

std::optional<Recipe> SparseOperator::packing(const SparseConv& conv, WeightLayout layout, std::optional<Type> stored) {
  if (conv.gradient == Gradient::weight) return std::nullopt;
  const Type from = stored.value_or(conv.type);
  if (from != conv.type && from != Type::f32)
    refuse("weights for type={} are packed from that type or from f32, not from {}", name_of(conv.type), name_of(from));
  // Raise it when the packed bytes of any layer change. tests/templates/packing_test.cpp tells when.
  constexpr int layout_number = 1;
  SparseGeometry geometry = geometry_of(conv);
  geometry.pointer_align_bytes = vector_bytes;
  // Packing depends on the filter's sizes alone.
  const SparseFilter filter = filter_of(conv.filter, 1, 0, filter_of(conv).axes);
  const bool transposes = conv.gradient == Gradient::input;
  const bool mirrors = transposes && is_symmetric(conv);
  return recipe_of(
      {.outline = {.entry = "sparse_pack",
                   .header = "sparse/pack.cuh",
                   .constants = {constant<SparseBasis>("geometry", geometry), constant("filter", filter),
                                 constant("layout", layout), constant("stored", from),
                                 constant("transposes", transposes), constant("mirrors", mirrors),
                                 constant("rounds_to_tf32", conv.math == Math::tf32)},
                   .body = "pack_sparse_weights<Kernel>(parameters);"},
       .blocks = ceil_div(geometry.packed_weights_bytes / bytes_of(conv.type), pack_threads),
       .type = from,
       .shape = unpacked_shape(conv, layout),
       .packed_bytes = geometry.packed_weights_bytes,
       .layout = fmt::format("sparse_conv {}: {} {} {} {} {} {} {} {}{}{}{}", layout_number, name_of(conv.type), conv.c,
                             conv.k, filter.x.size, filter.y.size, filter.z.size, conv.math == Math::tf32,
                             geometry.k_major_weights, geometry.sliced ? " sliced" : "",
                             transposes ? " transposed" : "", mirrors ? " mirrored" : "")});
}

}  // namespace tilewright
