// What each kind of kernel contributes to a convolution. Only reject_kernel() takes a config that may be illegal.
#pragma once

#include <vector>

#include "generator/config.hpp"
#include "generator/conv/problem.hpp"
#include "generator/cost.hpp"
#include "generator/launch.hpp"

namespace tilewright {

struct ConvCase {
  ConvCase(const Conv2d& problem, const Config& chosen, const Device& gpu);

  const Conv2d& conv;
  const Config& config;
  const Device& device;
  Geometry geometry;
  EpilogueSpec epilogue;
  ConvBytes bytes;
  i64 rows;
};

Rejection reject_kernel(const WarpConfig& kernel, const ConvCase& in);
double time_us(const WarpConfig& kernel, const ConvCase& in);
FamilyKernel describe_kernel(const WarpConfig& kernel, const ConvCase& in);

Rejection reject_kernel(const PatchConfig& kernel, const ConvCase& in);
double time_us(const PatchConfig& kernel, const ConvCase& in);
FamilyKernel describe_kernel(const PatchConfig& kernel, const ConvCase& in);
std::vector<Config> patch_configs(const ConvCase& in);

Rejection reject_kernel(const DepthwiseConfig& kernel, const ConvCase& in);
double time_us(const DepthwiseConfig& kernel, const ConvCase& in);
FamilyKernel describe_kernel(const DepthwiseConfig& kernel, const ConvCase& in);
const std::vector<DepthwiseTile>& depthwise_tiles();

}  // namespace tilewright
