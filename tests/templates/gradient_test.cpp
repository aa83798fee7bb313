// The gradients of sparse layers on the CPU twin, against the reference.
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "generator/sparse/problem.hpp"
#include "tests/twin/check.hpp"

namespace tilewright::test {
namespace {

using testing::HasSubstr;

struct GradientCase {
  const char *gpu, *words, *pattern;
};

Problem gradient_problem(const std::string& words) { return problem("sparse_conv " + words); }

class Gradients : public testing::TestWithParam<GradientCase> {};

TEST_P(Gradients, AreRight) {
  const auto [name, words, pattern] = GetParam();
  Target gpu = target(name);
  gpu.device.sm_count = 5;
  const Problem layer = gradient_problem(words);
  expect_right(layer, config(pattern, layer, gpu), gpu);
}

// clang-format off
constexpr GradientCase input_gradient_cases[] = {
    {"h100", "gradient=input type=f16 c=24 k=16 filter=3 rows=200 neighbours=6", "warpgroup-*"},
    {"h100", "gradient=input type=f32 c=8 k=4 filter=3 stride=2 transposed=true rows=150 neighbours=6", "warpgroup-*"},
};
constexpr GradientCase weight_gradient_cases[] = {
    // Several offsets in a slab, and slabs to skip.
    {"h100", "gradient=weight type=f16 c=16 k=16 filter=3 rows=700 neighbours=3", "warpgroup-256x16-w2-rows64-split5"},
    // Several strips for an offset, and two tiles of columns.
    {"h100", "gradient=weight type=bf16 out=f32 c=128 k=72 filter=3,3 rows=300 neighbours=4", "warpgroup-64x64-w1-rows32-split2"},
    // Strips that straddle offsets, and panels of 64 bytes.
    {"h100", "gradient=weight type=f16 c=40 k=90 filter=2 stride=2 rows=400 neighbours=6", "warpgroup-128x96-w2-rows32-split5"},
    // Ragged rows pass through registers. Without a split, the kernel writes dw itself.
    {"h100", "gradient=weight type=f16 c=5 k=19 filter=3 rows=301 neighbours=5 align=2", "warpgroup-128x32-w1-rows32"},
    // Strips that straddle the words of a mask.
    {"h100", "gradient=weight type=f16 c=4 k=8 filter=5 rows=200 neighbours=9", "warpgroup-192x16-w3-rows128-split5"},
    {"h100", "gradient=weight type=f32 c=20 k=24 filter=3,3 rows=300 neighbours=4", "warpgroup-128x32-w1-rows32-split5"},
    {"h100", "gradient=weight type=f32 math=tf32 c=33 k=7 filter=3 stride=2 transposed=true rows=200 neighbours=6", "warpgroup-*-split*"},
    // More tiles than a list holds, and more records than a batch.
    {"a100", "gradient=weight type=f16 c=8 k=8 filter=1,3 rows=9001 neighbours=2", "warp-mma_m16n8k16-32x16-w1x1-blocks1-rows32"},
    {"a100", "gradient=weight type=bf16 c=24 k=40 filter=3 rows=500 neighbours=4", "warp-mma_m16n8k16-128x64-w2x2-blocks2-rows64-split10"},
    {"a100", "gradient=weight type=f32 math=tf32 c=12 k=32 filter=3,3 rows=300 neighbours=4", "warp-mma_tf32-64x32-w2x2-*-split*"},
    {"a100", "gradient=weight type=f32 out=f16 c=7 k=30 filter=3,3 rows=300 neighbours=4", "warp-ffma-*-split*"},
    {"t4", "gradient=weight type=f16 c=16 k=32 filter=3,3 rows=300 neighbours=4", "warp-mma_m16n8k8-*"},
    {"t4", "gradient=weight type=bf16 c=16 k=32 filter=3,3 rows=100 neighbours=4", "warp-ffma-*"},
    {"h100", "gradient=weight type=f16 c=16 k=16 filter=3 rows=0 neighbours=3", "warpgroup-256x16-w2-rows64-split5"},
    {"h100", "gradient=weight type=f16 c=16 k=16 filter=3 rows=1 neighbours=1", "warpgroup-256x16-w2-rows64-split5"},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Input, Gradients, testing::ValuesIn(input_gradient_cases));
INSTANTIATE_TEST_SUITE_P(Weight, Gradients, testing::ValuesIn(weight_gradient_cases));

TEST(GradientProblems, HaveKeysAndPackedWeightsOfTheirOwn) {
  const std::string layer = "type=f16 c=8 k=8 filter=3 rows=900 neighbours=4";
  EXPECT_EQ(describe(gradient_problem(layer + " gradient=none")), "sparse_conv " + layer);
  EXPECT_EQ(describe(gradient_problem(layer + " gradient=Input bias=true")),
            "sparse_conv " + layer + " gradient=input");
  EXPECT_FALSE(size_distance(gradient_problem(layer), gradient_problem(layer + " gradient=input")));
  const auto key = [&](const char* more) { return packed_layout_key(gradient_problem(layer + more)); };
  EXPECT_NE(key(" gradient=input"), key(""));
  EXPECT_NE(key(" gradient=input"), key(" gradient=input stride=2"));
  EXPECT_EQ(key(" gradient=weight"), 0U);
  EXPECT_THAT(refusal([&] { gradient_problem(layer + " gradient=weight activation=relu"); }),
              HasSubstr("no activation"));
  EXPECT_THAT(refusal([&] { packing_recipe(gradient_problem(layer), WeightLayout::krsc, Type::bf16); }),
              HasSubstr("not from bf16"));
}

TEST(GradientProblems, EveryGpuHasAKernelForAnySizeWithNoWorkspace) {
  for (const char* gpu : {"t4", "a10", "h100"}) {
    for (const char* words : {"type=f16 c=1 k=1", "type=bf16 c=65535 k=65535", "type=f32 c=65536 k=3"}) {
      const Problem layer = gradient_problem(std::string("gradient=weight filter=5 rows=9000 neighbours=9 ") + words);
      const Target frugal{device_named(gpu), 0};
      EXPECT_EQ(lower(layer, config("*", layer, frugal), frugal).workspace_bytes, 0) << words;
    }
  }
}

TEST(GradientProblems, ANarrowerLayersConfigIsKnownToBeSlow) {
  const std::string words = "gradient=weight type=f16 filter=3 rows=110000 neighbours=14 ";
  const Problem wide = gradient_problem(words + "c=64 k=64");
  const Target h100 = target("h100");
  const Config borrowed = config("*", gradient_problem(words + "c=32 k=32"), h100);
  EXPECT_GT(predicted_us(wide, borrowed, h100), 1.2 * rank(wide, h100).front().predicted_us);
}

TEST(GradientProblems, ConfigsSurviveACacheFileAndServeNoOtherProblem) {
  const std::string words = "type=f16 c=8 k=8 filter=3 rows=900 neighbours=4";
  const Problem layer = gradient_problem(words + " gradient=weight");
  const Target h100 = target("h100");
  for (const char* pattern : {"warp-*", "warpgroup-*"}) {
    const Config chosen = config(pattern, layer, h100);
    EXPECT_EQ(config_from_json(config_to_json(chosen)), chosen);
    EXPECT_TRUE(reject(gradient_problem(words), chosen, h100));
    EXPECT_TRUE(reject(layer, config(pattern, gradient_problem(words), h100), h100));
  }
}

}  // namespace
}  // namespace tilewright::test
