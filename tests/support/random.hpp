// Seeded random problems, which are canonical, and their configs.
#pragma once

#include <random>

#include "generator/generator.hpp"

namespace tilewright::test {

/// Any type, layout, strides, alignment and epilogue, with extents up to `largest`.
Problem random_gemm(std::mt19937& random, int largest);

/// The same with fp8 inputs, which need sm_89.
Problem random_fp8_gemm(std::mt19937& random, int largest);

/// The same with `math=f16`.
Problem random_gemm_in_f16(std::mt19937& random, int largest);

/// The same for a convolution, with images up to `largest` pixels a side and four times as many channels.
Problem random_conv(std::mt19937& random, int largest);

Problem random_sparse_conv(std::mt19937& random, int most_rows, int most_channels);

/// The input gradient of such a layer or, more often, its weight gradient.
Problem random_sparse_gradient(std::mt19937& random, int most_rows, int most_channels);

/// Filters and strides to 32, strides beyond the filter, wide dilation, long rows, one channel, one pixel. The result
/// takes about `most_work` multiplications at most.
Problem extreme_conv(std::mt19937& random, double most_work);

/// Extents and batches from 1 to tens of thousands, within the same bound.
Problem extreme_gemm(std::mt19937& random, double most_work);

/// The problem with a random tree as its epilogue, of about `size` operations. Its values stay near 1.
Problem with_random_expression(std::mt19937& random, const Problem& problem, int size);

/// Any legal config: first a family, then one of its members, and now and then its specialized twin.
Config random_config(std::mt19937& random, const Problem& problem, const Target& target);

}  // namespace tilewright::test
