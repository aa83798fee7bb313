// A GEMM is up to four launches: repack, sum B's columns, multiply, reduce. Here are their legality, their
// cost and their recipe.
#include "generator/gemm/gemm.hpp"

#include <algorithm>

#include "generator/expression/formula.hpp"
#include "generator/gemm/helpers.hpp"
#include "generator/source.hpp"

namespace tilewright {
namespace {

constexpr int max_split_k = 1024;
constexpr double index_limit = 0x1p31;  // Blocks, and the vectors of a helper kernel, are counted in 31 bits.

bool repacks(const Config& config) { return config.repack_a != Repack::none || config.repack_b != Repack::none; }

GridCost grid_cost(const GemmCase& in, const Tiling& tiling, BlockTile tile) {
  const Gemm& gemm = in.gemm;
  GridCost grid{.jobs = job_count(in, tiling) * tile.a_sharers * tile.b_sharers,
                .stages = double(ceil_div(ceil_div(gemm.k, tiling.depth), in.config.split_k)),
                .written_bytes = double(in.layout.out.data_bytes())};
  const auto add_operand = [&](const Matrix& matrix, int tile_extent, int sharers, Repack repack) {
    const double extent = double(matrix.extent()) / double(ceil_div(matrix.extent(), tile_extent));
    const double bytes = extent * double(std::min<i64>(tiling.depth, gemm.k)) * matrix.element_bytes *
                         planes_of(repack) *
                         (matrix.strides.row_bytes % 32 == 0 && matrix.align_bytes() == vector_bytes
                              ? 1
                              : in.device.costs.odd_pitch_traffic);
    const auto data_bytes = double(matrix.data_bytes());
    grid.sm_stage_bytes += bytes * (1 + in.device.costs.idle_row_share * (tile_extent / extent - 1));
    grid.l2_stage_bytes += bytes / sharers;
    grid.read_bytes += data_bytes * (repack == Repack::none ? 1 : uncached_share(data_bytes, in.device));
  };
  add_operand(in.layout.a, tile.m, tile.a_sharers, in.config.repack_a);
  add_operand(in.layout.b, tile.n, tile.b_sharers, in.config.repack_b);
  grid.read_bytes +=
      grid.written_bytes * in.layout.multiplication.epilogue.expression.full_bytes / in.layout.out.element_bytes;
  if (in.layout.reduces) grid.written_bytes *= uncached_share(grid.written_bytes, in.device);
  return grid;
}

}  // namespace

double job_count(const GemmCase& in, const Tiling& tiling) {
  return double(tiling.tiles_x()) * double(tiling.tiles_y()) * double(in.gemm.batch) * in.config.split_k;
}

Rejection GemmOperator::reject(const Gemm& gemm, const Config& config) {
  if (config.split_k < 1 || config.split_k > max_split_k) return "needs a split_k from 1 to 1024";
  if ((is_empty(gemm) || gemm.k == 0) && (repacks(config) || config.split_k > 1))
    return "has nothing to repack or split";
  const auto* kernel = std::get_if<WarpgroupConfig>(&config.kernel);
  const bool sliced = kernel != nullptr && is_sliced(gemm);
  if ((config.repack_a == Repack::slice) != (sliced && kernel->swap) ||
      (config.repack_b == Repack::slice) != (sliced && !kernel->swap))
    return "must slice the f32 operand that wgmma reads from shared memory, and no other";
  return std::nullopt;
}

Rejection reject_tiling(const GemmCase& in, const Tiling& tiling) {
  if (in.config.split_k > std::max<i64>(ceil_div(in.gemm.k, tiling.depth), 1)) {
    return "splits k into more parts than it has stages";
  }
  if (in.layout.workspace_bytes > in.target.workspace_limit_bytes) {
    return fmt::format("needs {} bytes of workspace, has {}", in.layout.workspace_bytes,
                       in.target.workspace_limit_bytes);
  }
  if (job_count(in, tiling) >= index_limit) return "needs 2^31 blocks or more";
  if (double(in.layout.workspace_bytes) / vector_bytes >= index_limit) return "needs 32 GiB of workspace or more";
  return std::nullopt;
}

double time_with_helpers_us(const GemmCase& in, const Tiling& tiling, BlockTile tile, const BlockCost& block) {
  const Config& config = in.config;
  double time_us = kernel_time_us(block, grid_cost(in, tiling, tile), in.device);
  if (repacks(config)) {
    const auto bytes = double((config.repack_a == Repack::none ? 0 : in.layout.a.data_bytes()) +
                              (config.repack_b == Repack::none ? 0 : in.layout.b.data_bytes()));
    time_us += helper_time_us(bytes * (1 + uncached_share(bytes, in.device)), in.device);
  }
  if (in.layout.reduces) {
    const auto bytes = double(in.layout.out.data_bytes());
    time_us +=
        helper_time_us(bytes * uncached_share(bytes, in.device) + double(matrix_c(in.gemm).data_bytes()), in.device);
  }
  return time_us;
}

Launch launch_of(const GemmCase& in, const Tiling& tiling, const FamilyKernel& kernel) {
  const GemmShape shape = gemm_shape(in.gemm, in.layout, tiling, in.config.split_k, in.device);
  return launch_of(kernel, {.parameter_type = "GemmParameters",
                            .parameters = gemm_parameters(in.gemm, in.layout, shape),
                            .shape = shape_statement(shape, in.config.specialize),
                            .formula = in.layout.reduces ? "" : formula_definition(GemmOperator::epilogue(in.gemm))});
}

i64 GemmOperator::workspace_bytes(const GemmCase& in) { return in.layout.workspace_bytes; }

std::vector<Launch> GemmOperator::launches(const GemmCase& in, Launch main) {
  std::vector<Launch> launches;
  if (repacks(in.config)) launches.push_back(repack_launch(in));
  if (in.layout.weight_sums) launches.push_back(column_sums_launch(in));
  launches.push_back(std::move(main));
  if (in.layout.reduces) launches.push_back(reduce_launch(in));
  return launches;
}

}  // namespace tilewright
