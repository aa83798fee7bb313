// What each kernel family contributes to a GEMM. Only reject_kernel() takes a config that may be illegal.
#pragma once

#include <vector>

#include "generator/cost.hpp"
#include "generator/gemm/layout.hpp"
#include "generator/launch.hpp"

namespace tilewright {

/// A config of a problem, worked out as far as both families need it.
struct GemmCase {
  const Gemm& gemm;
  const Config& config;
  const Device& device;
  GemmLayout layout;
};

/// The tile of one block, and how many blocks share each of its operands.
struct BlockTile {
  int m, n;
  int a_sharers = 1, b_sharers = 1;
};

Rejection reject_kernel(const WarpConfig& kernel, const GemmCase& in);
Tiling tiling_of(const WarpConfig& kernel, const Gemm& gemm);
BlockTile block_tile(const WarpConfig& kernel);
BlockCost block_cost(const WarpConfig& kernel, const GemmCase& in);
FamilyKernel describe_kernel(const WarpConfig& kernel, const GemmCase& in, u32 jobs);

Rejection reject_kernel(const WarpgroupConfig& kernel, const GemmCase& in);
Tiling tiling_of(const WarpgroupConfig& kernel, const Gemm& gemm);
BlockTile block_tile(const WarpgroupConfig& kernel);
BlockCost block_cost(const WarpgroupConfig& kernel, const GemmCase& in);
FamilyKernel describe_kernel(const WarpgroupConfig& kernel, const GemmCase& in, u32 jobs);

const std::vector<WarpgroupTile>& warpgroup_tiles();

/// Whether wgmma can take the operands as they lie, in these roles.
Rejection reject_operands(bool swap, const GemmCase& in);

/// The numbers of passes worth trying: more than one only where that leaves room for a deeper ring.
std::vector<int> useful_passes(WarpgroupConfig kernel, const GemmCase& in);

}  // namespace tilewright
