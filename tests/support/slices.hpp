// Checks of sliced f32 that the testbed's tame numbers cannot make. They run on the twin and on a GPU.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "generator/problem.hpp"
#include "tests/support/support.hpp"
#include "tuner/operands.hpp"
#include "tuner/sample_map.hpp"

namespace tilewright::test {

using Floats = std::vector<float>;

/// Of a dense f32 problem with no epilogue.
inline Floats result_of(Machine& machine, const Problem& stated, const Recipe& recipe, const Floats& x,
                        const Floats& weights) {
  const Tensors tensors = tensors_of(stated);
  Memory memory(machine);
  Bindings bindings(recipe.operands);
  bindings.set(Operand::input, memory.upload(x));
  bindings.set(Operand::weights, memory.upload(weights));
  bindings.set(Operand::output, memory.allocate(span_bytes(tensors.out)));
  if (recipe.workspace_bytes > 0) bindings.set(Operand::workspace, memory.allocate(recipe.workspace_bytes));
  if (tensors.packing) {
    const u64 packed = memory.allocate(tensors.packed_bytes());
    pack_weights(machine, tensors, bindings[Operand::weights], packed);
    bindings.set(Operand::weights, packed);
  }
  std::optional<SampleMap> map;
  if (tensors.clouds) map.emplace(machine, *tensors.clouds).bind(bindings);
  machine.run(recipe, bindings);
  return memory.download<float>(bindings[Operand::output], span_bytes(tensors.out) / 4);
}

/// Scatters the special values over both operands, and expects of `pattern` what an FFMA kernel gives.
inline void expect_special_values_as_with_ffma(Machine& machine, const Target& gpu, const std::string& words,
                                               const std::string& pattern) {
  const Problem stated = problem(words);
  const Tensors tensors = tensors_of(stated);
  std::mt19937 random(1);
  const auto values = [&](const reference::Tensor& tensor, const Floats& special) {
    Floats result(span_bytes(tensor) / 4);
    std::ranges::generate(result, [&] { return float(random() % 7) - 3; });
    for (const float value : special) result[random() % result.size()] = value;
    return result;
  };
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Floats x = values(tensors.a, {infinity, -infinity, infinity, std::nanf(""), 0x1p110F, -0x1p90F});
  // In a sparse layer, whether an absent neighbour meets an infinite weight depends on the tile.
  const Floats weights = values(tensors.b, {tensors.clouds ? 1 : -infinity, 0x1p106F});
  const auto run = [&](const std::string& wanted) {
    return result_of(machine, stated, lower(stated, config(wanted, stated, gpu), gpu), x, weights);
  };
  const Floats expected = run("warp-ffma-*");
  EXPECT_THAT(expected, testing::Contains(testing::IsNan()));
  EXPECT_THAT(expected, testing::Contains(infinity));
  EXPECT_THAT(run(pattern), testing::Pointwise(testing::NanSensitiveFloatEq(), expected)) << words << ' ' << pattern;
}

/// A's and B's elements are random fractions, times powers of two that change along the depth.
struct FloatData {
  const char* name;
  bool positive;
  int a_exponent, b_exponent;
  int spread;  // Up to so much is added to A's exponent, and taken from B's.
};

constexpr FloatData float_data[] = {
    {"signed", false, 0, 0, 0},
    {"positive", true, 0, 0, 0},
    {"exponents to 100", false, -100, 100, 200},
    {"all exponents", false, -126, 126, 252},
    {"subnormal inputs", false, -145, 100, 19},
    {"subnormal results", false, -70, -70, 0},
};

/// Root mean squares, relative to that of the exact result, in units of 2^-24.
struct SumErrors {
  double sliced, ffma;
};

/// Of a 64 x 64 GEMM, beside sums that are made in order with fmaf().
inline SumErrors errors_against_f64(Machine& machine, const Target& gpu, const FloatData& data, int depth) {
  constexpr std::size_t side = 64;
  std::mt19937 random(1);
  std::uniform_real_distribution<double> fraction(data.positive ? 0 : -1, 1);
  Floats a(side * depth);
  Floats b(side * depth);
  for (int k = 0; k < depth; ++k) {
    const int shift = int(random() % (data.spread + 1));
    for (std::size_t i = k; i < a.size(); i += depth) {
      a[i] = float(std::ldexp(fraction(random), data.a_exponent + shift));
      b[i] = float(std::ldexp(fraction(random), data.b_exponent - shift));
    }
  }
  const Problem gemm = problem(fmt::format("gemm type=f32 m={0} n={0} k={1} trans_b=true", side, depth));
  const Floats sliced =
      result_of(machine, gemm, lower(gemm, config("warpgroup-64x64-w1-slice_b", gemm, gpu), gpu), a, b);
  double exact_squares = 0;
  SumErrors squares{};
  for (std::size_t i = 0; i < sliced.size(); ++i) {
    double exact = 0;
    float ffma = 0;
    for (int k = 0; k < depth; ++k) {
      exact += double(a[i / side * depth + k]) * b[i % side * depth + k];
      ffma = std::fmaf(a[i / side * depth + k], b[i % side * depth + k], ffma);
    }
    exact_squares += exact * exact;
    squares.sliced += (sliced[i] - exact) * (sliced[i] - exact);
    squares.ffma += (ffma - exact) * (ffma - exact);
  }
  return {0x1p24 * std::sqrt(squares.sliced / exact_squares), 0x1p24 * std::sqrt(squares.ffma / exact_squares)};
}

/// It prints the figures of docs/arithmetic.md.
inline void expect_slices_as_accurate_as_ffma(Machine& machine, const Target& gpu, int depth) {
  for (const FloatData& data : float_data) {
    const auto [sliced, ffma] = errors_against_f64(machine, gpu, data, depth);
    fmt::print("depth {:>5}, {:<17} sliced {:>9.2f}, FFMA {:>9.2f}\n", depth, data.name, sliced, ffma);
    EXPECT_LE(sliced, ffma) << data.name << " at depth " << depth;
  }
}

inline void expect_special_values_of_every_operator(Machine& machine, const Target& gpu) {
  for (const auto& [words, pattern] :
       {std::pair{"gemm type=f32 m=70 n=41 k=131 batch=2 trans_b=true", "warpgroup-*-swap-split2-slice_a"},
        {"conv2d type=f32 n=2 h=9 w=8 c=32 k=32 groups=2 filter=3 pad=2 dilation=2", "warpgroup-*"},
        {"conv2d type=f32 n=2 h=13 w=12 c=3 k=20 filter=5 pad=2 stride=2", "warpgroup-*"},
        {"sparse_conv type=f32 c=10 k=20 filter=3 rows=300 neighbours=5", "warpgroup-*"}})
    expect_special_values_as_with_ffma(machine, gpu, words, pattern);
}

}  // namespace tilewright::test
