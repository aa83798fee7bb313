// NVRTC compiles, with no GPU. These check what the twin cannot: warnings, spills and serialized wgmma.
#include <gmock/gmock.h>

#include <algorithm>
#include <future>
#include <regex>

#include "generator/problem.hpp"
#include "runtime/nvrtc.hpp"
#include "tests/support/random.hpp"
#include "tests/support/support.hpp"
#include "tuner/operands.hpp"
#include "tuner/workload.hpp"

namespace tilewright::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// Returns the logs.
std::string compile_all(const Problem& problem, const Config& config, const Target& target) {
  std::string logs;
  for (const Launch& launch : lower(problem, config, target).launches) {
    const Compilation result = compile(launch.kernel, target.device.architecture);
    EXPECT_THAT(result.ptx, Not(HasSubstr("ld.global.nc"))) << "it could be moved above griddepcontrol.wait";
    EXPECT_EQ(result.ptx.contains("griddepcontrol.wait"), target.device.architecture >= 90);
    EXPECT_THAT(result.log, Not(HasSubstr("warning")));
    logs += result.log;
  }
  return logs;
}

void expect_clean(const Problem& problem, const Config& config, const Target& target, int spare_bytes = 0) {
  SCOPED_TRACE(describe(problem) + " --config " + name_of(config));
  const std::string logs = compile_all(problem, config, target);
  EXPECT_THAT(logs, Not(HasSubstr("Performance Loss")));  // Serialized wgmma, or an ignored setmaxnreg.
  static const std::regex spill("([0-9]+) bytes spill stores");
  std::for_each(std::sregex_iterator(logs.begin(), logs.end(), spill), {},
                [&](const std::smatch& found) { EXPECT_LE(std::stoi(found[1]), spare_bytes) << logs; });
}

class Architectures : public testing::TestWithParam<const char*> {};

TEST_P(Architectures, CompileTheirFavouritesWithoutSpills) {
  const Target gpu = target(GetParam());
  for (const char* words : {"type=f16 m=4096 n=4096 k=4096 trans_b=true", "type=bf16 m=16 n=512 k=50000",
                            "type=s8 m=197 n=64 k=208 batch=384", "type=s8 m=197 n=64 k=197 batch=384",
                            "type=f32 m=1024 n=1024 k=1024", "type=f32 math=tf32 m=1024 n=1024 k=1024"}) {
    const Problem gemm = problem(std::string("gemm ") + words);
    expect_clean(gemm, config("*", gemm, gpu), gpu);
  }
}

TEST_P(Architectures, CompileRandomConfigs) {
  std::mt19937 random(device_named(GetParam()).architecture);
  const Target gpu = target(GetParam());
  for (int i = 0; i < (is_thorough() ? 30 : 6); ++i) {
    const Problem gemm = i % 3 == 0   ? random_sparse_conv(random, 9000, 200)
                         : i % 3 == 1 ? random_gemm(random, 600)
                                      : random_conv(random, 40);
    EXPECT_THAT(compile_all(gemm, random_config(random, gemm, gpu), gpu), Not(HasSubstr("Performance Loss")));
  }
}

TEST_P(Architectures, CompileWeightGradientsWithoutSpills) {
  const Target gpu = target(GetParam());
  int turn = gpu.device.architecture;
  for (const char* words :
       {"type=f16 c=128 k=128", "type=bf16 out=f32 c=5 k=19", "type=f32 c=32 k=32", "type=f32 math=tf32 c=64 k=96"}) {
    if (++turn % 4 != 0 && !gpu.device.has().wgmma && !is_thorough()) continue;
    const Problem layer = problem(std::string("sparse_conv gradient=weight filter=3 rows=90000 neighbours=6 ") + words);
    expect_clean(layer, config("*", layer, gpu), gpu);
  }
}

TEST_P(Architectures, CompileTheBuildersOfMaps) {
  const int architecture = target(GetParam()).device.architecture;
  int turn = architecture;
  for (const Recipe& recipe : supporting_recipes(
           problem("sparse_conv type=f16 c=8 k=8 filter=3 stride=2 transposed=true rows=9 neighbours=2"))) {
    for (const Launch& launch : recipe.launches) {
      if (++turn % 3 != 0 && !is_thorough()) continue;
      EXPECT_THAT(compile(launch.kernel, architecture).log, Not(HasSubstr("warning")));
    }
  }
}

TEST_P(Architectures, CompileTheWeightPackersOfEveryType) {
  for (const char* words :
       {"conv2d type=bf16 n=1 h=3 w=3", "conv2d type=u8 n=1 h=3 w=3", "conv2d type=u4 n=1 h=3 w=3",
        "sparse_conv type=bf16 rows=9 neighbours=2", "sparse_conv type=f32 math=tf32 rows=9 neighbours=2"}) {
    const Problem layer = problem(std::string(words) + " c=64 k=8 filter=3");
    const Kernel packer = packing_recipe(layer, WeightLayout::krsc).value().launches.front().kernel;
    EXPECT_THAT(compile(packer, target(GetParam()).device.architecture).log, Not(HasSubstr("warning"))) << words;
  }
}

TEST_P(Architectures, CompileEveryOperationOfAnExpression) {
  const Problem gemm = problem(
      "gemm type=s8 out=s8 m=64 n=64 k=64 epilogue=lookup(t,quantize(fma(min(dequantize(acc),row(r)),max(col(c),"
      "scalar(s)),clamp(abs(-full(f,f32)),0,1))/exp(tanh(sigmoid(relu(relu6(leaky_relu(gelu(gelu_tanh(silu(hardswish("
      "hardsigmoid(dequantize(full(z),2,3)))))))))))),1,0))");
  expect_clean(gemm, config("*", gemm, target(GetParam())), target(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(All, Architectures,
                         testing::Values("sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"));

TEST(Compile, TheTilesFor99KibOfSharedMemoryHaveNoSpills) {
  for (const auto& [name, words] : {std::pair("sm_86", "gemm type=f16 m=4096 n=4096 k=4096 trans_b=true"),
                                    std::pair("sm_89", "gemm type=s8 m=4096 n=4096 k=4096 trans_b=true"),
                                    std::pair("sm_120", "gemm type=bf16 m=4096 n=4096 k=4096 bias=true")}) {
    for (const char* tile :
         {"128x256x64b-w2x4-async3", "256x128x64b-w4x2-async3", "128x128x128b-w2x4-async3", "128x128x64b-w2x2-async3",
          "128x64x64b-w2x2-async4", "64x128x64b-w2x2-async4", "64x64x128b-w2x2-async3"}) {
      const Problem stated = problem(words);
      expect_clean(stated, config(std::string("warp-mma*-") + tile, stated, target(name)), target(name));
    }
  }
}

TEST(Compile, TheWarpFamilysNarrowArithmeticHasNoSpills) {
  const char* in_f16 = "gemm type=f16 math=f16 m=4096 n=4096 k=4096";
  const char* fp8 = "gemm type=e4m3 m=4096 n=4096 k=4096 trans_b=true";
  const char* u4 = "conv2d type=u4 n=32 h=28 w=28 c=256 k=256 filter=3";
  for (const auto& [name, words] : {std::pair("sm_75", in_f16), std::pair("sm_86", in_f16), std::pair("sm_89", fp8),
                                    std::pair("sm_100", fp8), std::pair("sm_100", u4), std::pair("sm_120", u4)}) {
    expect_clean(problem(words), config("*", problem(words), target(name)), target(name));
  }
}

TEST(Compile, AnArchitectureNewerThanNvrtcGetsPtx) {
  const Target future = target("sm_990");
  const Problem gemm = problem("gemm type=f16 m=512 n=512 k=512");
  const Config chosen = config("*", gemm, future);
  EXPECT_TRUE(std::holds_alternative<WarpConfig>(chosen.kernel));
  EXPECT_THAT(compile(lower(gemm, chosen, future).launches.front().kernel, 990).image, HasSubstr(".entry gemm_warp"));
}

// So many threads load more copies of NVRTC.
TEST(Compile, ManyThreadsGetTheImageThatOneDoes) {
  const Kernel kernel{"root", "extern \"C\" __global__ void root(float* x) { *x = cbrtf(*x); }"};
  std::vector<std::future<Compilation>> compilations(12);
  for (auto& each : compilations) each = std::async(std::launch::async, compile, kernel, 80);
  const std::string alone = compile(kernel, 80).image;
  for (auto& each : compilations) EXPECT_EQ(each.get().image, alone);
}

TEST(Compile, AnErrorCarriesTheLog) {
  const auto broken = [] { compile({"broken", "int x = undeclared_name;"}, 80); };
  EXPECT_THAT(broken, testing::ThrowsMessage<Error>(HasSubstr("identifier \"undeclared_name\" is undefined")));
}

// The tiles with the most accumulators are those that come nearest to the limit.
TEST(Compile, TheLargestConvolutionTilesOfAnA100HaveNoSpills) {
  const Target a100 = target("a100");
  std::mt19937 random(1);
  for (const char* words : {"type=f16 c=128 k=128 filter=3 pad=1 bias=true residual=true activation=silu",
                            "type=s8 c=3 k=64 filter=7 stride=2 pad=3 bias=true activation=relu",
                            "type=u8 c=40 k=255 filter=3 pad=1 stride=2 bias=true residual=true",
                            "type=u4 c=256 k=256 filter=3 pad=1 layout=nchw64 residual=true"}) {
    const Problem conv = problem(std::string("conv2d n=32 h=56 w=56 ") + words);
    for (const Candidate& each : matching("warp-mma_m16n8k[136][624]-*", conv, a100)) {
      const WarpTile tile = std::get<WarpConfig>(each.config.kernel).tile;
      if (is_thorough() || (tile.m * tile.n >= 128 * 128 && random() % 3 == 0)) expect_clean(conv, each.config, a100);
    }
  }
}

TEST(Compile, ExpressionsHaveNoSpillsOrSerializedWgmma) {
  const Target h100 = target("h100");
  for (const NamedProblem& each : read_workload(source_folder / "workloads/epilogues.json"))
    expect_clean(each.problem, config("*", each.problem, h100), h100);
}

// CTest also runs this with the oldest NVRTC that is supported.
TEST(Compile, EveryKindOfWarpgroupKernelOverlapsItsWgmma) {
  const Target h100 = target("h100");
  for (const char* words : {"gemm type=f16 m=4096 n=4096 k=4096 trans_b=true", "gemm type=s8 m=4096 n=4096 k=4096",
                            "gemm type=bf16 m=8000 n=512 k=1761", "gemm type=f16 m=64 n=256 k=8192",
                            "gemm type=e4m3 m=4096 n=4096 k=4096 trans_b=true", "gemm type=f32 m=4096 n=4096 k=4096",
                            "conv2d type=f32 n=64 h=14 w=14 c=256 k=256 filter=1",
                            "conv2d type=u8 n=64 h=28 w=28 c=128 k=128 filter=3 pad=1 bias=true activation=relu",
                            "conv2d type=u4 n=64 h=14 w=14 c=256 k=1024 filter=1 layout=nchw64 residual=true",
                            "conv2d type=f16 n=8 h=224 w=224 c=3 k=64 filter=7 stride=2 pad=3",
                            "sparse_conv type=f16 c=64 k=64 filter=3 rows=90000 neighbours=6"}) {
    const Problem stated = problem(words);
    EXPECT_THAT(compile_all(stated, config("warpgroup-*", stated, h100), h100), Not(HasSubstr("Performance Loss")))
        << words;
  }
}

class WarpgroupTiles : public testing::TestWithParam<const char*> {};

TEST_P(WarpgroupTiles, CompileWithoutSpillsOrSerializedWgmma) {
  const Target h100 = target("h100");
  const Problem gemm = problem(GetParam());
  std::vector<Config> tried;
  for (const auto& [config, predicted_us] : matching("warpgroup-*", gemm, h100)) {
    const auto tile_of = [](const Config& each) {
      const auto* patch = std::get_if<PatchConfig>(&each.kernel);
      return patch != nullptr ? patch->tile : std::get<WarpgroupConfig>(each.kernel).tile;
    };
    const WarpgroupTile tile = tile_of(config);
    if (std::ranges::any_of(tried, [&](const Config& each) { return tile_of(each) == tile; })) continue;
    tried.push_back(config);
    // Which fifth of the tiles is taken differs between the problems.
    if (!is_thorough() && (tried.size() + std::string_view(GetParam()).size()) % 5 != 0) continue;
    // With three consumers the register file is full, and ptxas may keep a few of a tile's indices on the stack.
    expect_clean(gemm, config, h100, tile.warpgroups * tile.teams == 3 ? 16 : 0);
  }
  EXPECT_GE(tried.size(), 20U);
}

TEST(Compile, SparseTilesHaveNoSpillsOrSerializedWgmma) {
  const Target h100 = target("h100");
  for (const char* words : {"type=f16 c=5 k=19", "type=f16 c=96 k=96 bias=true residual=true activation=relu",
                            "type=bf16 c=256 k=256", "type=f32 c=32 k=64", "type=f32 math=tf32 c=64 k=128"}) {
    const Problem layer = problem(std::string("sparse_conv filter=3 rows=90000 neighbours=6 ") + words);
    const std::vector<Candidate> candidates = matching("warpgroup-*", layer, h100);
    for (std::size_t i = 0; i < (is_thorough() ? 10U : 5U); ++i) {
      const Config& each = candidates.at(i).config;
      expect_clean(layer, each, h100, std::get<GatherConfig>(each.kernel).tile.consumers > 2 ? 16 : 0);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Problems, WarpgroupTiles,
    testing::Values("gemm type=f16 m=4096 n=4096 k=4096 trans_b=true", "gemm type=bf16 m=256 n=256 k=8192 trans_a=true",
                    "gemm type=f16 m=2048 n=5001 k=768 trans_b=true", "gemm type=f16 m=8000 n=512 k=1761",
                    "gemm type=s8 m=4096 n=4096 k=4096", "gemm type=f32 math=tf32 m=4096 n=4096 k=4096",
                    "gemm type=f16 m=4096 n=4096 k=512 bias=true residual=true activation=gelu",
                    "gemm type=e4m3 m=4096 n=4096 k=4096 trans_b=true epilogue=acc*row(a,f32)*col(b,f32)",
                    "gemm type=s8 out=s8 m=4096 n=4096 k=1024 trans_b=true bias=true",
                    "conv2d type=s8 n=64 h=28 w=28 c=128 k=128 filter=3 pad=1 bias=true activation=relu",
                    "conv2d type=u4 n=64 h=14 w=14 c=256 k=1024 filter=1 layout=nchw64 residual=true",
                    "conv2d type=f16 n=64 h=56 w=56 c=64 k=255 filter=1 stride=2 bias=true"));

}  // namespace
}  // namespace tilewright::test
