// Kernels on the CPU twin against the reference: random problems in every family, and the `warp` family's cases.
#include <gmock/gmock.h>

#include "generator/problem.hpp"
#include "generator/warp.hpp"
#include "tests/support/random.hpp"
#include "tests/support/support.hpp"
#include "tests/twin/check.hpp"
#include "tuner/workload.hpp"

namespace tilewright::test {
namespace {

using testing::HasSubstr;

using test::expect_right;

void expect_right(const std::string& words, const std::string& pattern) {
  expect_right(problem(words), config(pattern, problem(words), target("a100")), target("a100"));
}

class TwinTiles : public testing::TestWithParam<Instruction> {};

// Sizes are one past a tile, and the depth wraps the pipeline. Orientations take turns. The instructions share their
// tiles, so by default each takes another third.
TEST_P(TwinTiles, EveryTileAndPipelineIsRight) {
  const Instruction instruction = GetParam();
  const Target a100 = target("a100");
  int turn = 0;
  int legal = 0;
  for (const WarpConfig& kernel : warp_configs()) {
    if (kernel.instruction != instruction) continue;
    std::vector<Type> types{Type::f16, Type::bf16, Type::f32, Type::s8};
    const Math math = instruction == Instruction::mma_tf32 ? Math::tf32 : Math::native;
    std::erase_if(types, [&](Type type) { return !serves(instruction, type, math, a100.device); });
    const Type type = types[++turn / 4 % types.size()];
    const i64 depth = (kernel.stages + 1) * kernel.tile.depth_bytes / bytes_of(type) - 3;
    Gemm gemm{.type = type,
              .m = kernel.tile.m - 1,
              .n = kernel.tile.n + 1,
              .k = depth,
              .trans_a = turn % 3 == 0,
              .trans_b = turn / 3 % 2 == 0,
              .math = math};
    gemm.lda = round_up(gemm.trans_a ? gemm.m : gemm.k, 16);
    gemm.ldb = round_up(gemm.trans_b ? gemm.k : gemm.n, 16);
    if (reject(canonical(gemm), {kernel}, a100)) continue;
    if (++legal % 3 == int(instruction) % 3 || is_thorough()) expect_right(canonical(gemm), {kernel}, a100);
  }
  EXPECT_GE(legal, 10);
}

INSTANTIATE_TEST_SUITE_P(Instructions, TwinTiles,
                         testing::Values(Instruction::ffma, Instruction::dp4a, Instruction::mma_m16n8k8,
                                         Instruction::mma_m16n8k16, Instruction::mma_tf32, Instruction::mma_m8n8k16,
                                         Instruction::mma_m16n8k32));

class TwinRandom : public testing::TestWithParam<int> {
 protected:
  /// Half of the problems are planned for an H100, most of those with its own kernels.
  static void check(int count, const std::function<Problem(std::mt19937&)>& draw) {
    const std::array gpus{small_h100(), target("a100"), small_h100(), target("t4"), target("h100"), target("a100")};
    std::mt19937 random(GetParam());
    for (int i = 0; i < count; ++i) {
      const Target& gpu = gpus.at(i % gpus.size());
      const Problem problem = draw(random);
      expect_right(problem, random_config(random, problem, gpu), gpu);
    }
  }
};

TEST_P(TwinRandom, GemmsAreRight) {
  check(18, [](std::mt19937& random) { return random_gemm(random, 100); });
}

TEST_P(TwinRandom, ConvolutionsAreRight) {
  check(18, [](std::mt19937& random) { return random_conv(random, 12); });
}

TEST_P(TwinRandom, SparseConvolutionsAreRight) {
  check(6, [](std::mt19937& random) { return random_sparse_conv(random, 600, 40); });
}

TEST_P(TwinRandom, SparseGradientsAreRight) {
  check(is_thorough() ? 6 : 2, [](std::mt19937& random) { return random_sparse_gradient(random, 400, 32); });
}

TEST_P(TwinRandom, ExtremeGemmsAreRight) {
  check(5, [](std::mt19937& random) { return extreme_gemm(random, 2e7); });
}

TEST_P(TwinRandom, ExtremeConvolutionsAreRight) {
  check(12, [](std::mt19937& random) { return extreme_conv(random, 2e7); });
}

INSTANTIATE_TEST_SUITE_P(Seeds, TwinRandom, testing::Range(0, is_thorough() ? 12 : 2));

TEST(Twin, RandomFp8GemmsAreRight) {
  const std::array gpus{small_h100(), target("l4"), target("h100")};
  std::mt19937 random(1);
  for (int i = 0; i < (is_thorough() ? 60 : 3); ++i) {
    const Target& gpu = gpus.at(i % gpus.size());
    const Problem plain = random_fp8_gemm(random, 100);
    const Problem drawn = i % 2 == 0 ? with_random_expression(random, plain, 2 + i % 7) : plain;
    expect_right(drawn, random_config(random, drawn, gpu), gpu);
  }
}

TEST(Twin, RandomGemmsInF16AreRight) {
  const std::array gpus{target("rtx3090"), target("t4")};
  std::mt19937 random(1);
  for (int i = 0; i < (is_thorough() ? 30 : 2); ++i) {
    const Target& gpu = gpus.at(i % gpus.size());
    const Problem drawn = random_gemm_in_f16(random, 100);
    expect_right(drawn, random_config(random, drawn, gpu), gpu);
  }
}

TEST(Twin, U4IsUnpackedWhereItsInstructionIsEmulated) {
  const Target b200 = target("b200");
  for (const char* words : {"n=2 h=7 w=6 c=128 k=64 filter=3 pad=1 layout=nchw64 bias=true residual=true",
                            "n=1 h=9 w=8 c=21 k=19 filter=3 stride=2 out=s32"}) {
    const Problem conv = problem(std::string("conv2d type=u4 ") + words);
    const Config chosen = config("*", conv, b200);
    EXPECT_THAT(name_of(chosen), HasSubstr("mma_m16n8k32"));
    expect_right(conv, chosen, b200);
    EXPECT_EQ(reject(conv, chosen, target("h100")), std::nullopt);
    EXPECT_THAT(reject(conv, chosen, target("a100")), testing::Optional(HasSubstr("does not multiply u4 on sm_80")));
  }
}

TEST(Twin, SmallCasesOfTheProjectAreRight) {
  int checked = 0;
  for (const NamedProblem& each : read_workload(source_folder / "workloads/gemm-cases.json")) {
    if (operations(each.problem) > 1e8 || std::get<Gemm>(each.problem).batch > 100) continue;
    expect_right(each.problem, config("*", each.problem, target("a100")), target("a100"));
    ++checked;
  }
  EXPECT_GE(checked, 8);
}

TEST(Twin, ConvolutionsInF32AreRight) {
  expect_right("conv2d type=f32 n=2 h=9 w=7 c=3 k=20 filter=5 stride=2 pad=2 bias=true", "warp-ffma-*");
  expect_right("conv2d type=f32 math=tf32 n=2 h=9 w=7 c=18 k=40 filter=3 pad=1 residual=true", "warp-mma_tf32-*");
  expect_right("conv2d type=f32 n=2 h=9 w=7 c=10 k=10 groups=10 filter=5 pad=2 residual=true", "depthwise-*");
}

TEST(Twin, RepackingCrossesTilesAndBatches) {
  expect_right("gemm type=s8 m=131 n=140 k=135 batch=2 trans_a=true align=1",
               "warp-mma_m16n8k32-64x64x64b*3-transpose_a-transpose_b");
  expect_right("gemm type=f32 m=130 n=35 k=67 batch=2 stride_b=0", "warp-ffma-64x64x64b*async4-transpose_a-pad_b");
  expect_right("gemm type=f16 m=70 n=33 k=301 lda=305", "warp-mma_m16n8k16-64x64x64b*3-pad_a-pad_b");
}

TEST(Twin, SplitSumsGoThroughEveryRule) {
  expect_right("gemm type=f16 m=9 n=21 k=1500 batch=2 bias=true residual=true activation=silu", "warp-*-split4");
  expect_right("gemm type=s8 m=9 n=20 k=1500 bias=true residual=true activation=relu", "warp-*-split3");
  expect_right("gemm type=s8 out=s8 m=9 n=22 k=1500 batch=2 bias=true residual=true intermediate=true",
               "warp-*-split2");
}

TEST(Twin, RequantizationNeedsNoWorkspace) {
  const Problem quantized = problem("gemm type=s8 out=s8 m=20 n=37 k=50 batch=2 bias=true");
  const Target limited{device_named("a100"), 0};
  const Config chosen = config("*", quantized, limited);
  EXPECT_EQ(lower(quantized, chosen, limited).workspace_bytes, 0);
  expect_right(quantized, chosen, limited);
}

TEST(Twin, InterleavedHeadsAreRight) {
  expect_right("gemm type=f16 m=19 n=24 k=16 batch=3 lda=48 stride_a=16 ldc=72 stride_c=24 residual=true", "*");
}

// The checks themselves, on recipes that are wrong for the problem in one way each.
std::string fault_of_mismatch(const std::string& checked, const std::string& lowered) {
  const Target a100 = target("a100");
  return fault_of(problem(checked),
                  lower(problem(lowered), config("warp-*-32x32x64b-w1x1-staged2", problem(lowered), a100), a100));
}

TEST(Testbed, FindsAMissingTerm) {
  EXPECT_THAT(fault_of_mismatch("gemm type=f16 m=8 n=8 k=4096", "gemm type=f16 m=8 n=8 k=4095 lda=4096"),
              HasSubstr("are wrong"));
  EXPECT_THAT(fault_of_mismatch("gemm type=f16 m=8 n=8 k=20000", "gemm type=f16 m=8 n=8 k=19999 lda=20000"),
              HasSubstr("are wrong"));
}

TEST(Testbed, FindsAnOutputThatWasNotWritten) {
  EXPECT_THAT(fault_of_mismatch("gemm type=f16 m=9 n=8 k=8", "gemm type=f16 m=8 n=8 k=8"),
              HasSubstr("8 of 72 results are wrong"));
}

TEST(Testbed, FindsAWriteBetweenRows) {
  EXPECT_THAT(fault_of_mismatch("gemm type=f16 m=8 n=7 k=8 ldb=8 ldc=8", "gemm type=f16 m=8 n=8 k=8 trans_b=false"),
              HasSubstr("outside the output"));
}

TEST(Testbed, FindsLoweredPrecision) {
  const Problem exact = problem("gemm type=f32 m=16 n=16 k=256");
  const Problem rounded = problem("gemm type=f32 m=16 n=16 k=256 math=tf32");
  EXPECT_THAT(fault_of(exact, lower(rounded, config("warp-mma_tf32*", rounded, target("a100")), target("a100"))),
              HasSubstr("are wrong"));
}

TEST(Testbed, AllowsSumsInF16OnlyWhereTheProblemDoes) {
  EXPECT_THAT(fault_of_mismatch("gemm type=f16 m=8 n=8 k=4096", "gemm type=f16 math=f16 m=8 n=8 k=4096"),
              HasSubstr("are wrong"));
  EXPECT_THAT(fault_of_mismatch("gemm type=f16 math=f16 m=8 n=8 k=4097 lda=4104",
                                "gemm type=f16 math=f16 m=8 n=8 k=4096 lda=4104"),
              HasSubstr("are wrong"));
}

TEST(Twin, FindsAReadPastAnOperand) {
  EXPECT_THAT(fault_of_mismatch("gemm type=f16 m=8 n=8 k=8", "gemm type=f16 m=9 n=8 k=8"),
              HasSubstr("outside every allocation"));
}

}  // namespace
}  // namespace tilewright::test
