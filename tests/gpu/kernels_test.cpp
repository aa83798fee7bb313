// Kernels against the reference. Untuned choices are never checked at run time, so this covers the config space.
#include <set>

#include "generator/problem.hpp"
#include "runtime/precompiler.hpp"
#include "tests/gpu/support.hpp"
#include "tests/support/random.hpp"
#include "tests/support/slices.hpp"
#include "tuner/testbed.hpp"
#include "tuner/workload.hpp"

namespace tilewright::test {
namespace {

struct Batch {
  Problem problem;
  std::vector<Config> configs;
};

class Kernels : public GpuTest {
 protected:
  void expect_right(const std::vector<Batch>& batches) {
    std::vector<Recipe> recipes;
    for (const auto& [problem, configs] : batches) {
      for (const Config& config : configs) recipes.push_back(lower(problem, config, gpu()));
    }
    ASSERT_FALSE(recipes.empty());
    RecordProperty("configs", int(recipes.size()));
    for (const Batch& batch : batches) {
      const std::vector<Recipe> more = supporting_recipes(batch.problem);
      recipes.insert(recipes.end(), more.begin(), more.end());
    }
    const Precompiler precompiler(*context().state().compiler, recipes);
    auto recipe = recipes.begin();
    for (const auto& [problem, configs] : batches) {
      Testbed testbed(machine(), problem);
      for (const Config& config : configs) {
        SCOPED_TRACE(describe(problem) + " --config " + name_of(config));
        std::optional<std::string> fault;
        ASSERT_NO_THROW(fault = testbed.check(*recipe++));
        EXPECT_EQ(fault.value_or(""), "");
      }
    }
  }

  /// For each tile, instruction, pipeline and swap, one candidate, with its other knobs chosen at random.
  /// To save time, each call takes the next share of them.
  Batch every_tile(const std::string& words, const std::string& pattern) {
    Batch batch{problem(words), {}};
    std::vector<Candidate> candidates = matching(pattern, batch.problem, gpu());
    std::shuffle(candidates.begin(), candidates.end(), random_);
    std::set<std::string> seen;
    for (const auto& [config, predicted_us] : candidates) {
      Config outline{config.kernel};
      if (auto* kernel = std::get_if<WarpgroupConfig>(&outline.kernel)) *kernel = {kernel->tile, kernel->swap};
      if (auto* kernel = std::get_if<PatchConfig>(&outline.kernel)) *kernel = {kernel->tile};
      const std::string name = name_of(outline);
      const bool has_turn = std::hash<std::string>()(name) % shares_ == calls_ % shares_ || batch.configs.empty();
      if (has_turn && seen.insert(name).second) batch.configs.push_back(config);
    }
    ++calls_;
    return batch;
  }

  std::mt19937 random_{1};
  int shares_ = is_thorough() ? 1 : 4;  // A run takes one of them.
  std::size_t calls_ = 0;
};

TEST_F(Kernels, EveryWarpTile) {
  expect_right({every_tile("gemm type=f16 m=264 n=520 k=840 trans_b=true", "warp-*"),
                every_tile("gemm type=bf16 m=257 n=260 k=515 trans_a=true batch=2 bias=true", "warp-*"),
                every_tile("gemm type=s8 m=272 n=304 k=1584 batch=2", "warp-*"),
                every_tile("gemm type=f32 math=tf32 m=260 n=258 k=388 residual=true", "warp-*")});
}

// Each has more tiles than the GPU has blocks, or few enough to be split.
TEST_F(Kernels, EveryWarpgroupTile) {
  if (gpu().device.architecture != 90) GTEST_SKIP() << "needs sm_90";
  std::vector<Batch> batches;
  for (const char* words :
       {"type=f16 m=520 n=776 k=1096 batch=24 trans_b=true",
        "type=bf16 m=264 n=280 k=4104 trans_a=true bias=true residual=true",
        "type=f16 m=515 n=523 k=200 batch=40 trans_b=true residual=true", "type=f16 m=517 n=528 k=1093 batch=20",
        "type=bf16 m=272 n=301 k=2051 trans_a=true trans_b=true bias=true", "type=s8 m=528 n=560 k=1168 batch=20",
        "type=s8 m=517 n=523 k=1171 batch=20 trans_b=true",
        "type=s8 out=s8 m=528 n=560 k=2192 trans_a=true trans_b=true bias=true residual=true",
        "type=f32 math=tf32 m=516 n=524 k=292 batch=20",
        "type=f32 math=tf32 m=260 n=261 k=1027 trans_b=true activation=gelu"}) {
    batches.push_back(every_tile(std::string("gemm ") + words, "warpgroup-*"));
  }
  expect_right(batches);
}

TEST_F(Kernels, Fp8) {
  if (!gpu().device.has().fp8) GTEST_SKIP() << "needs sm_89";
  std::vector<Batch> batches;
  for (const char* words : {"m=520 n=776 k=1104 batch=24 trans_b=true epilogue=acc*row(a,f32)*col(b,f32)",
                            "m=40 n=528 k=4112 out=f16 epilogue=acc*row(a)*scalar(b)+full(c)",
                            "m=517 n=523 k=1171 batch=20 trans_b=true out=f32 bias=true"}) {
    batches.push_back(every_tile(std::string("gemm type=e4m3 ") + words, "*"));
  }
  for (int i = 0; i < 40 / shares_; ++i) {
    const Problem plain = random_fp8_gemm(random_, i % 4 == 0 ? 1500 : 400);
    const Problem drawn = i % 2 == 0 ? with_random_expression(random_, plain, 2 + i % 11) : plain;
    batches.push_back({drawn, {config("*", drawn, gpu()), random_config(random_, drawn, gpu())}});
  }
  expect_right(batches);
}

TEST_F(Kernels, SumsInF16) {
  std::vector<Batch> batches{every_tile("gemm type=f16 math=f16 m=264 n=520 k=840 bias=true", "warp-*"),
                             every_tile("gemm type=f16 math=f16 m=65 n=72 k=200000 trans_b=true", "warp-*async?")};
  for (int i = 0; i < 20 / shares_; ++i) {
    const Problem drawn = random_gemm_in_f16(random_, 400);
    batches.push_back({drawn, {config("warp-*", drawn, gpu()), random_config(random_, drawn, gpu())}});
  }
  expect_right(batches);
}

TEST_F(Kernels, UnpackedU4) {
  if (gpu().device.has().int4_mma) GTEST_SKIP() << "needs sm_90";
  expect_right(
      {every_tile("conv2d type=u4 n=2 h=13 w=11 c=192 k=320 filter=3 pad=1 layout=nchw64", "warp-mma_m16n8k32-*"),
       every_tile("conv2d type=u4 n=2 h=17 w=15 c=21 k=75 filter=3 stride=2 out=s32", "warp-mma_m16n8k32-*")});
}

TEST_F(Kernels, EverySlicedTile) {
  if (gpu().device.architecture != 90) GTEST_SKIP() << "needs sm_90";
  std::vector<Batch> batches;
  for (const char* words :
       {"gemm type=f32 m=516 n=524 k=292 batch=20", "gemm type=f32 m=260 n=261 k=1027 trans_b=true activation=gelu",
        "gemm type=f32 m=301 n=132 k=2050 trans_a=true residual=true",
        "conv2d type=f32 n=29 h=28 w=28 c=96 k=136 filter=3 pad=1 bias=true",
        "conv2d type=f32 n=1 h=7 w=7 c=512 k=96 filter=1 residual=true",
        "conv2d type=f32 n=9 h=99 w=101 c=3 k=48 filter=7 stride=2 pad=3 align=4",
        "sparse_conv type=f32 c=64 k=96 filter=3 rows=40001 neighbours=5 residual=true",
        "sparse_conv type=f32 c=5 k=19 filter=3 rows=2001 neighbours=9"})
    batches.push_back(every_tile(words, "warpgroup-*"));
  expect_right(batches);
}

TEST_F(Kernels, SlicesAreAsGoodAsFfma) {
  if (gpu().device.architecture != 90) GTEST_SKIP() << "needs sm_90";
  for (const int depth : {least_sliced_depth, 256, 4096, 32768})
    expect_slices_as_accurate_as_ffma(machine(), gpu(), depth);
  expect_special_values_of_every_operator(machine(), gpu());
}

TEST_F(Kernels, EveryConvolutionTile) {
  std::vector<Batch> batches;
  // Native u4 and the tiles of other libraries are for older GPUs, but run on any.
  for (const char* words :
       {"type=u4 n=2 h=13 w=11 c=192 k=320 filter=3 pad=1 layout=nchw64 bias=true residual=true activation=relu",
        "type=u8 n=2 h=17 w=15 c=40 k=255 filter=3 stride=2 pad=0,0,1,1 bias=true",
        "type=f32 n=2 h=17 w=15 c=22 k=70 filter=3 pad=1 residual=true",
        "type=s8 n=3 h=30 w=31 c=68 k=68 groups=68 filter=3 pad=1 residual=true activation=relu6",
        "type=f16 n=2 h=23 w=21 c=30 k=30 groups=30 filter=5 stride=2 pad=2 bias=true"}) {
    batches.push_back(every_tile(std::string("conv2d ") + words, "*"));
  }
  for (const char* words :
       {"type=s8 n=70 h=28 w=28 c=128 k=272 filter=3 pad=1 bias=true activation=relu",
        "type=u4 n=90 h=28 w=28 c=256 k=192 filter=3 stride=2 pad=1 layout=nchw64 residual=true",
        "type=u8 n=9 h=99 w=101 c=3 k=48 filter=7 stride=2 pad=3 align=1",
        "type=f16 n=2 h=9 w=700 c=3 k=40 filter=3 pad=1 dilation=2,1",
        "type=s8 n=1 h=9 w=7 c=768 k=144 filter=3 pad=1 residual=true intermediate=true",
        "type=bf16 n=9 h=63 w=150 c=72 k=96 filter=2,3 dilation=3 pad=3,1,0,4 bias=true residual=true",
        "type=f32 math=tf32 n=9 h=28 w=28 c=72 k=96 filter=3 pad=1 bias=true",
        "type=u8 n=200 h=29 w=29 c=512 k=264 filter=1 stride=2 out=f16 bias=true activation=silu"}) {
    if (gpu().device.architecture == 90) batches.push_back(every_tile(std::string("conv2d ") + words, "warpgroup-*"));
  }
  expect_right(batches);
}

// Runs of pixels that start in front of the input, on odd pixels or in a block of channels, and that take several
// boxes.
TEST_F(Kernels, PatchesByTma) {
  if (gpu().device.architecture != 90) GTEST_SKIP() << "needs sm_90";
  std::vector<Batch> batches;
  for (const char* words :
       {"type=s8 n=37 h=1 w=2 c=32 k=32 filter=5 pad=2", "type=u8 n=5 h=12 w=14 c=48 k=40 filter=3 stride=2 pad=1",
        "type=s8 n=2 h=6 w=700 c=32 k=32 filter=3 stride=2 pad=0,0,1,1",
        "type=f16 n=1 h=1 w=70001 c=24 k=32 filter=1,3 stride=1,9 dilation=1,200",
        "type=bf16 n=3 h=19 w=17 c=64 k=128 groups=2 filter=3 pad=2 dilation=2",
        "type=s8 n=9 h=23 w=29 c=64 k=64 filter=1 stride=3,8", "type=s8 n=9 h=2 w=11 c=64 k=64 filter=1 stride=2",
        "type=u4 n=1 h=3 w=3 c=192 k=64 filter=3 pad=1 layout=nchw64",
        "type=u4 n=7 h=9 w=11 c=1024 k=64 filter=1 stride=2 layout=nchw64",
        "type=u4 n=7 h=5 w=6 c=8192 k=64 filter=1 layout=nchw64"}) {
    batches.push_back(every_tile(std::string("conv2d ") + words, "*-tma*"));
  }
  expect_right(batches);
}

TEST_F(Kernels, EverySparseTile) {
  std::vector<Batch> batches{
      every_tile("sparse_conv type=f32 c=35 k=130 filter=3 rows=3001 neighbours=6 residual=true", "warp-*async?"),
      every_tile("sparse_conv type=f16 c=24 k=72 filter=3 rows=3001 neighbours=6 bias=true", "warp-*k16*")};
  // In the first, blocks with heavy tiles sit rounds out. The last has more tiles than one wave of blocks takes, and
  // more rows than one window of the sort.
  for (const char* words :
       {"type=f16 c=64 k=32 filter=3 rows=150001 neighbours=3",
        "type=f16 c=128 k=256 filter=3 rows=20011 neighbours=9 bias=true residual=true activation=relu",
        "type=bf16 c=96 k=45 filter=5 rows=9001 neighbours=12 residual=true",
        "type=f32 math=tf32 c=32 k=32 filter=2 stride=2 transposed=true rows=70001 neighbours=5",
        "type=f16 c=5 k=16 filter=3 rows=1200007 neighbours=3"}) {
    if (gpu().device.architecture == 90)
      batches.push_back(every_tile(std::string("sparse_conv ") + words, "warpgroup-*"));
  }
  expect_right(batches);
}

TEST_F(Kernels, SplitSparseTiles) {
  if (!gpu().device.has().wgmma) GTEST_SKIP() << "needs sm_90";
  expect_right({every_tile("sparse_conv type=f16 c=256 k=128 filter=3 rows=901 neighbours=9 residual=true", "*split?"),
                every_tile("sparse_conv type=bf16 c=24 k=45 filter=5 rows=333 neighbours=2 bias=true", "*split?")});
}

TEST_F(Kernels, ExtremeProblems) {
  std::vector<Batch> batches;
  for (int i = 0; i < 200 / shares_; ++i) {
    const double most_work = i % 2 == 0 ? 1e8 : 1e10;
    const Problem drawn = i % 5 == 0 ? extreme_gemm(random_, most_work) : extreme_conv(random_, most_work);
    batches.push_back({drawn, {config("*", drawn, gpu()), random_config(random_, drawn, gpu())}});
  }
  expect_right(batches);
}

TEST_F(Kernels, RandomSparseConvolutions) {
  std::vector<Batch> batches;
  for (int i = 0; i < 40 / shares_; ++i) {
    Batch& batch = batches.emplace_back(Batch{random_sparse_conv(random_, i % 4 == 0 ? 60000 : 3000, 200), {}});
    batch.configs = {config("*", batch.problem, gpu()), random_config(random_, batch.problem, gpu())};
  }
  expect_right(batches);
}

TEST_F(Kernels, RandomSparseGradients) {
  std::vector<Batch> batches;
  for (int i = 0; i < 80 / shares_; ++i) {
    Batch& batch = batches.emplace_back(Batch{random_sparse_gradient(random_, i % 4 == 0 ? 60000 : 3000, 200), {}});
    batch.configs = {config("*", batch.problem, gpu()), random_config(random_, batch.problem, gpu()),
                     random_config(random_, batch.problem, gpu())};
  }
  expect_right(batches);
}

TEST_F(Kernels, SparseGradientsOfFeaturesBeyond4Gib) {
  std::vector<Batch> batches;
  for (const char* words : {"gradient=weight c=4096 k=8", "gradient=weight c=8 k=4096", "gradient=input c=8 k=4096"}) {
    const Problem layer = problem(std::string("sparse_conv type=f16 filter=1,3 rows=530001 neighbours=2 ") + words);
    batches.push_back({layer, {config("*", layer, gpu()), config("warp-*", layer, gpu())}});
  }
  expect_right(batches);
}

TEST_F(Kernels, RandomConvolutions) {
  std::vector<Batch> batches;
  for (int i = 0; i < 100 / shares_; ++i) {
    Batch& batch = batches.emplace_back(Batch{random_conv(random_, i % 4 == 0 ? 120 : 40), {}});
    batch.configs = {config("*", batch.problem, gpu()), random_config(random_, batch.problem, gpu())};
  }
  expect_right(batches);
}

TEST_F(Kernels, RandomProblems) {
  std::vector<Batch> batches;
  for (int i = 0; i < 100 / shares_; ++i) {
    Batch& batch = batches.emplace_back(Batch{random_gemm(random_, i % 4 == 0 ? 1500 : 400), {}});
    batch.configs = {config("*", batch.problem, gpu()), random_config(random_, batch.problem, gpu()),
                     random_config(random_, batch.problem, gpu())};
  }
  expect_right(batches);
}

TEST_F(Kernels, RandomExpressions) {
  std::vector<Batch> batches;
  for (int i = 0; i < 120 / shares_; ++i) {
    const Problem plain = i % 5 == 0   ? random_sparse_conv(random_, 3000, 200)
                          : i % 2 == 0 ? random_gemm(random_, 600)
                                       : random_conv(random_, 40);
    const Problem drawn = with_random_expression(random_, plain, 2 + i % 11);
    batches.push_back({drawn, {config("*", drawn, gpu()), random_config(random_, drawn, gpu())}});
  }
  expect_right(batches);
}

TEST_F(Kernels, TheProjectsCasesWithAndWithoutWorkspace) {
  std::vector<Batch> batches;
  const std::string folder = source_folder / "workloads";
  for (const NamedProblem& each :
       read_workloads({folder + "/gemm-cases.json", folder + "/conv-cases.json", folder + "/sparse-cases.json",
                       folder + "/mobilenet.json", folder + "/epilogues.json"})) {
    // The last is what a GPU without wgmma would run.
    batches.push_back({each.problem,
                       {config("*", each.problem, gpu()), config("*", each.problem, {gpu().device, 0}),
                        config("*", each.problem, target("t4"))}});
  }
  expect_right(batches);
}

// Small enough to run under compute-sanitizer: see docs/architecture.md.
TEST_F(Kernels, SampleForMemcheck) {
  std::mt19937 random(2);
  std::vector<Batch> batches;
  for (int i = 0; i < 60; ++i) {
    const Problem sample = i >= 50      ? random_sparse_conv(random, 3000, 100)
                           : i % 2 == 0 ? random_gemm(random, 200)
                                        : random_conv(random, 30);
    batches.push_back({sample, {random_config(random, sample, gpu())}});
  }
  for (std::size_t i = 0; i < 60; i += 5) {
    const Problem sample = with_random_expression(random, batches[i].problem, 8);
    batches.push_back({sample, {random_config(random, sample, gpu())}});
  }
  for (int i = 0; i < 8; ++i) {
    const Problem sample = random_sparse_gradient(random, 3000, 100);
    batches.push_back({sample, {random_config(random, sample, gpu())}});
  }
  expect_right(batches);
}

}  // namespace
}  // namespace tilewright::test
