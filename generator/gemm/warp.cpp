// GEMM in the `warp` family.
#include "generator/gemm/families.hpp"
#include "generator/source.hpp"

namespace tilewright {

Rejection reject_kernel(const WarpConfig& kernel, const GemmCase& in) {
  return reject(kernel, in.layout.multiplication, in.device);
}

Tiling tiling_of(const WarpConfig& kernel, const Gemm& gemm) {
  return {gemm.m, gemm.n, kernel.tile.m, kernel.tile.n, kernel.tile.depth_bytes / bytes_of(gemm.type)};
}

BlockTile block_tile(const WarpConfig& kernel) { return {kernel.tile.m, kernel.tile.n}; }

BlockCost block_cost(const WarpConfig& kernel, const GemmCase& in) {
  return block_cost(warp_spec(kernel, in.layout.multiplication), in.device);
}

Launch kernel_launch(const WarpConfig& kernel, const GemmCase& in) {
  const WarpSpec spec = warp_spec(kernel, in.layout.multiplication);
  const GemmShape shape = gemm_shape(in.gemm, in.layout, tiling_of(kernel, in.gemm), in.config.split_k, in.device);
  return {
      .kernel = write_kernel({.entry = "gemm_warp",
                              .header = "gemm/warp.cuh",
                              .constants = {"WarpSpec spec" + to_source(spec)},
                              .launch_bounds = fmt::format("{}, {}", spec.threads, resident_blocks(spec, in.device)),
                              .parameter_type = "GemmParameters",
                              .body = shape_statement("GemmShape", to_source(shape), in.config.specialize) +
                                      "\n  warp_gemm<Kernel>(parameters, shape);"}),
      .blocks = shape.order.count,
      .threads = spec.threads,
      .shared_bytes = spec.shared_bytes,
      .parameters = gemm_parameters(in.gemm, in.layout, shape)};
}

}  // namespace tilewright
