// Configs, their legality and their recipes, for every GPU and with none present.
#include <gmock/gmock.h>

#include <set>

#include "common/json_fields.hpp"
#include "generator/gemm/problem.hpp"
#include "generator/launch.hpp"
#include "generator/packing.hpp"
#include "generator/problem.hpp"
#include "tests/support/random.hpp"
#include "tests/support/support.hpp"
#include "tuner/operands.hpp"

namespace tilewright::test {
namespace {

using testing::HasSubstr;
using testing::Optional;

constexpr auto all_targets = name_list("t4", "a100", "a10", "l4", "h100", "b200", "sm_120", "sm_87");

TEST(Generator, EveryProblemRunsOnEveryGpuWithNoWorkspace) {
  std::mt19937 random(1);
  for (int i = 0; i < 400; ++i) {
    const Target limited{device_named(std::string(all_targets[i % all_targets.size()])), 0};
    const Problem gemm = random_gemm(random, 3000);
    const Candidate best = rank(gemm, limited).front();
    const Recipe recipe = lower(gemm, best.config, limited);
    EXPECT_GT(best.predicted_us, 0);
    EXPECT_EQ(recipe.workspace_bytes, 0) << describe(gemm);
    ASSERT_EQ(recipe.launches.size(), 1U);
    EXPECT_LE(recipe.launches[0].shared_bytes, limited.device.shared_bytes_per_block);
  }
}

TEST(Generator, TheLargestExtentsHaveConfigs) {
  for (const char* words :
       {"m=2147483647 n=8 k=8", "m=8 n=2147483647 k=8", "m=8 n=8 k=2147483647", "m=1 n=1 k=1 batch=2147483647"}) {
    const Problem gemm = problem(std::string("gemm type=f16 ") + words);
    EXPECT_FALSE(lower(gemm, config("*", gemm, target("h100")), target("h100")).launches.empty()) << words;
  }
}

TEST(Generator, AnEmptyProblemLaunchesNothing) {
  for (const char* words : {"m=0 n=8 k=8", "m=8 n=0 k=8", "m=8 n=8 k=8 batch=0"}) {
    const Problem gemm = problem(std::string("gemm type=s8 out=s8 ") + words);
    EXPECT_TRUE(lower(gemm, config("*", gemm, target("h100")), target("h100")).launches.empty()) << words;
  }
}

TEST(Generator, NamesAreDistinctAndConfigsSurviveJson) {
  const std::vector<Candidate> candidates = rank(problem("gemm type=s8 m=300 n=301 k=5000"), target("h100"));
  std::set<std::string> names;
  for (const auto& [config, predicted_us] : candidates) {
    names.insert(name_of(config));
    ASSERT_EQ(config_from_json(config_to_json(config)), config);
  }
  EXPECT_EQ(names.size(), candidates.size());
}

// Users' scripts hold the names, and their cache files the JSON.
TEST(Config, KeepsItsNameAndItsJson) {
  const std::vector<std::pair<std::string, std::string>> spellings{
      {"warp-dp4a-64x32x128b-w4x1-async3-split2-pad_a-transpose_b-fixed",
       R"({"family":"warp","instruction":"dp4a","tile_m":64,"tile_n":32,"depth_bytes":128,"warps_m":4,"warps_n":1,)"
       R"("async":true,"stages":3,"split_k":2,"repack_a":"pad","repack_b":"transpose","specialize":true})"},
      {"warpgroup-64x32-w1-teams3-blocks2-swap-passes4-share_y-cluster",
       R"({"family":"warpgroup","tile_x":64,"tile_y":32,"warpgroups":1,"teams":3,"blocks_per_sm":2,"swap":true,)"
       R"("passes":4,"multicast":"y","cluster_split":true,)"},
      {"warpgroup-128x32-w2-chunk64b-tma",
       R"({"family":"warpgroup_conv","tile_x":128,"tile_y":32,"warpgroups":2,"teams":1,"blocks_per_sm":1,)"
       R"("chunk_bytes":64,"tma":true,)"},
      {"depthwise-4x2", R"({"family":"depthwise","rows":4,"cols":2,)"},
      {"warpgroup-64x32-w1-blocks3-producers2",
       R"({"family":"warpgroup_sparse","tile_m":64,"tile_n":32,"consumers":1,"producers":2,"blocks_per_sm":3,)"}};
  for (auto [name, json] : spellings) {
    if (json.ends_with(',')) json += R"("split_k":1,"repack_a":"none","repack_b":"none","specialize":false})";
    const Config parsed = config_from_json(Json::parse(json));
    EXPECT_EQ(name_of(parsed), name);
    EXPECT_THAT(config_to_json(parsed), testing::Eq(Json::parse(json)));
  }
}

TEST(Config, KnobsThatChangeTogetherCountOnce) {
  const WarpgroupTile tile{128, 128, 2};
  const Config plain{WarpgroupConfig{.tile = tile}};
  EXPECT_EQ(distance(plain, plain), 0);
  EXPECT_EQ(distance(plain, {WarpgroupConfig{.tile = tile, .passes = 2}}), 1);
  EXPECT_EQ(distance(plain, {WarpgroupConfig{.tile = {64, 64, 1}, .passes = 2}}), 1);
  EXPECT_EQ(distance(plain, {WarpgroupConfig{.tile = tile, .passes = 2, .cluster_split = true}, 2}), 1);
  EXPECT_EQ(distance(plain, {WarpgroupConfig{.tile = tile, .swap = true, .passes = 2}, 1, Repack::pad}), 3);
  EXPECT_EQ(distance({PatchConfig{tile, 64}}, {PatchConfig{tile, 32, true}, 2}), 2);
  EXPECT_GT(distance(plain, {PatchConfig{tile, 64}}), 100);
}

TEST(Generator, F32IsNeverLoweredUnlessAsked) {
  for (const auto& [config, predicted_us] : rank(problem("gemm type=f32 m=512 n=512 k=512"), target("h100"))) {
    ASSERT_THAT(name_of(config), testing::AnyOf(testing::StartsWith("warp-ffma"), HasSubstr("-slice_")));
  }
  const Problem shallow = problem(fmt::format("gemm type=f32 m=512 n=512 k={}", least_sliced_depth - 1));
  for (const auto& [config, predicted_us] : rank(shallow, target("h100")))
    ASSERT_THAT(name_of(config), testing::StartsWith("warp-ffma"));
}

TEST(Generator, BothFixingInPlaceAndRepackingAreCandidates) {
  const Problem odd = problem("gemm type=f16 m=2048 n=768 k=5001");
  EXPECT_EQ(config("warpgroup-128x192-w2", odd, target("h100")).repack_a, Repack::none);
  EXPECT_EQ(config("warpgroup-128x192-w2-pad_a", odd, target("h100")).repack_a, Repack::pad);
}

TEST(Generator, ARejectionSaysWhy) {
  const Problem gemm = problem("gemm type=f16 m=4096 n=4096 k=4096");
  const Config large = config("warp-*k16-128x256x128b*async3", gemm, target("a100"));
  EXPECT_THAT(reject(gemm, large, target("a10")), Optional(std::string("needs 144 KiB of shared memory, has 99")));
  EXPECT_THAT(reject(gemm, large, target("t4")), Optional(HasSubstr("does not multiply f16 on sm_75")));
  EXPECT_THAT(reject(gemm, config("warpgroup-*", gemm, target("h100")), target("b200")),
              Optional(HasSubstr("needs sm_90")));
  EXPECT_THAT(refusal([&] { lower(gemm, large, target("a10")); }), HasSubstr("needs 144 KiB"));
}

TEST(Generator, Fp8NamesTheGpusThatItNeeds) {
  const Problem gemm = problem("gemm type=e4m3 m=64 n=64 k=64");
  EXPECT_THAT(refusal([&] { rank(gemm, target("a10")); }),
              HasSubstr("type=e4m3 needs sm_89 or later, but NVIDIA A10 is sm_86"));
  EXPECT_THAT(reject(gemm, config("*", gemm, target("l4")), target("a10")), Optional(HasSubstr("not multiply e4m3")));
}

TEST(Generator, SumsAreInF16OnlyWhereThatIsAskedFor) {
  const Target gpu = target("rtx4090");
  for (const bool asked : {false, true}) {
    for (const Candidate& each :
         rank(Gemm{.m = 512, .n = 512, .k = 512, .math = asked ? Math::f16 : Math::native}, gpu))
      EXPECT_EQ(name_of(each.config).contains("_f16"), asked) << name_of(each.config);
  }
}

TEST(Generator, FfmaKeepsEveryOperatorOffTheTensorCores) {
  for (const char* words : {"gemm m=512 n=512 k=512", "conv2d n=8 h=28 w=28 c=64 k=64 filter=3",
                            "sparse_conv c=32 k=32 filter=3 rows=999 neighbours=5"}) {
    for (const Candidate& each : rank(problem(std::string(words) + " type=f32 math=ffma"), target("h100")))
      EXPECT_THAT(name_of(each.config), testing::StartsWith("warp-ffma-"));
  }
}

// A file may hold anything. Each number is replaced in turn, and the result must be rejected or lowered.
TEST(Generator, WildConfigsAreRejected) {
  const Problem gemm = problem("gemm type=f16 m=200 n=200 k=2000");
  int rejected = 0;
  for (const char* pattern : {"warp-*", "warpgroup-*", "*-cluster-*"}) {
    const Json clean = config_to_json(config(pattern, gemm, target("h100")));
    for (const auto& [key, value] : clean.items()) {
      for (const int wild : {0, -1, -8, 1025, 1 << 30, INT32_MAX, -INT32_MAX}) {
        if (!value.is_number()) continue;
        Json changed = clean;
        changed[key] = wild;
        EXPECT_NE(reject(gemm, config_from_json(changed), target("h100")), std::nullopt) << changed;
        ++rejected;
      }
    }
  }
  EXPECT_GT(rejected, 100);
}

TEST(Generator, AGeneralKernelServesOtherSizesOfItsAlignmentClass) {
  const auto source = [](const std::string& words, const std::string& pattern) {
    const Problem gemm = problem("gemm type=f16 " + words);
    return lower(gemm, config(pattern, gemm, target("h100")), target("h100")).launches.front().kernel.source;
  };
  for (const std::string name : {"warpgroup-128x128-w2", "warp-mma_m16n8k16-64x64x128b-w2x2-async4"}) {
    EXPECT_EQ(source("m=500 n=512 k=512", name), source("m=77 n=1000 k=72 batch=3 lda=80", name));
    EXPECT_NE(source("m=500 n=512 k=512", name), source("m=500 n=512 k=513", name));
    EXPECT_THAT(source("m=500 n=512 k=512", name + "-fixed"), HasSubstr(".m = 500"));
  }
}

TEST(Generator, TensorMapsAndWorkspaceStayWithinTheirBounds) {
  std::mt19937 random(2);
  int maps = 0;
  for (int i = 0; i < 300; ++i) {
    const Problem problem = random_gemm(random, 1000);
    const Config chosen = random_config(random, problem, target("h100"));
    const Recipe recipe = lower(problem, chosen, target("h100"));
    SCOPED_TRACE(describe(problem) + " --config " + name_of(chosen));
    for (const Launch& launch : recipe.launches) {
      EXPECT_LE(launch.tensor_maps.size(), max_tensor_maps);
      for (const TensorMapRecipe& map : launch.tensor_maps) {
        i64 last_element = map.base.offset_bytes;
        for (const TensorMapDimension& each : map.dimensions) {
          last_element += (each.size - 1) * each.stride_bytes;
          EXPECT_TRUE(each.size > 0 && each.box * each.step <= 256 &&
                      (&each == map.dimensions.data() || each.stride_bytes % vector_bytes == 0));
        }
        EXPECT_LT(last_element, recipe.operands.at(map.base.operand).bytes);
        ++maps;
      }
    }
    const Gemm& gemm = std::get<Gemm>(problem);
    const auto padded = [&](i64 extent) {
      return round_up(extent * bytes_of(gemm.type), 128) * round_up(gemm.k * bytes_of(gemm.type), 128) /
             bytes_of(gemm.type);
    };
    const i64 partials = chosen.split_k == 1 ? 0 : chosen.split_k * gemm.m * round_up(gemm.n, 4) * 4;
    EXPECT_LE(recipe.workspace_bytes, gemm.batch * (planes_of(chosen.repack_a) * padded(gemm.m) +
                                                    planes_of(chosen.repack_b) * padded(gemm.n) + partials));
  }
  EXPECT_GT(maps, 300);
}

TEST(Generator, OperandsSpanWhatTheReferenceReadsAndWrites) {
  std::mt19937 random(3);
  for (int i = 0; i < 400; ++i) {
    const Problem problem = i % 2 == 0 ? random_gemm(random, 1000) : random_conv(random, 100);
    if (launches_nothing(problem)) continue;
    SCOPED_TRACE(describe(problem));
    const Tensors tensors = tensors_of(problem);
    const OperandList operands = operands_of(problem);
    const auto bytes = [](const OperandList& list, Operand role) {
      return find_address(list, role) ? operand_for(list, role).bytes : 0;
    };
    EXPECT_EQ(bytes(operands, Operand::input), span_bytes(tensors.a));
    EXPECT_EQ(tensors.packing ? bytes(tensors.packing->operands, Operand::input) : bytes(operands, Operand::weights),
              span_bytes(tensors.b));
    EXPECT_EQ(bytes(operands, Operand::output), span_bytes(tensors.out));
    EXPECT_EQ(bytes(operands, Operand::bias), span_bytes(tensors.bias));
    EXPECT_EQ(bytes(operands, Operand::residual), span_bytes(tensors.residual));
  }
}

TEST(Generator, ALaunchOfTooManyBlocksIsRefused) {
  const auto launch_with = [](i64 blocks) {
    return launch_of({.entry = "", .header = "", .spec = "", .call = "", .blocks = blocks, .threads = 32}, {"", {}});
  };
  EXPECT_EQ(launch_with(INT32_MAX).blocks, u32{INT32_MAX});
  for (const i64 blocks : {i64{1} << 31, (i64{1} << 32) + 1}) {
    EXPECT_THAT(refusal([&] { launch_with(blocks); }), HasSubstr("the limit is 2^31 - 1"));
    const Packing packing{
        .outline = {}, .blocks = blocks, .type = Type::f16, .shape = dense_shape({1}), .packed_bytes = 2, .layout = ""};
    EXPECT_THAT(refusal([&] { recipe_of(packing); }), HasSubstr("the limit is 2^31 - 1"));
  }
}

TEST(Divisor, AgreesWithDivision) {
  std::mt19937 random(1);
  for (int i = 0; i < 100000; ++i) {
    const u32 divisor = std::max<u32>(random() >> (1 + i % 31), 1);
    for (const u32 dividend : {u32(random() >> 1), divisor - 1, divisor, 0x7fffffffU}) {
      ASSERT_EQ(Divisor(divisor).quotient(dividend), dividend / divisor);
    }
  }
}

TEST(TileOrder, VisitsEveryStageOfEveryTileOnce) {
  const TileOrder order({.tiles_x = 7, .tiles_y = 5, .batch = 2, .splits = 3, .band = 3, .stages = 11});
  std::set<std::array<u32, 4>> seen;
  for (u32 i = 0; i < order.count; ++i) {
    const Work work = order[i];
    ASSERT_TRUE(work.x < 7 && work.y < 5 && work.batch < 2 && work.first_stage + work.stages <= 11);
    for (int stage = 0; stage < work.stages; ++stage)
      EXPECT_TRUE(seen.insert({work.batch, work.x, work.y, u32(work.first_stage + stage)}).second);
  }
  EXPECT_EQ(seen.size(), 7U * 5 * 2 * 11);
}

TEST(Device, UnknownTargetsAreRefused) {
  EXPECT_EQ(device_named("H100").sm_count, device_named("sm_90a").sm_count);
  for (const char* name : {"v100", "sm_70", "sm_", "sm_80x"})
    EXPECT_THAT(refusal([&] { device_named(name); }), HasSubstr("unknown target"));
}

}  // namespace
}  // namespace tilewright::test
