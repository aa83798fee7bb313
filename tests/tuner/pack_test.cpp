// Packs: what they cover, and how they run where there is no NVRTC.
#include "tuner/pack.hpp"

#include <set>

#include "cache/choice.hpp"
#include "generator/problem.hpp"
#include "tests/support/program.hpp"
#include "tests/support/random.hpp"

namespace tilewright::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

void resize(Gemm& gemm, std::mt19937& random) {
  const auto size = [&] { return random() % 6 == 0 ? i64(random() % 2) : i64(1 + random() % (16 << random() % 10)); };
  gemm.lda = gemm.ldb = gemm.ldc = gemm.stride_a = gemm.stride_b = gemm.stride_c = std::nullopt;
  gemm.m = size();
  gemm.batch = random() % 2 == 0 ? 1 : size();
  if (random() % 2 == 0) std::tie(gemm.n, gemm.k) = std::pair(size(), size());
}
void resize(Conv2d& conv, std::mt19937& random) { conv.n = i64(random() % 3000); }
void resize(SparseConv& conv, std::mt19937& random) { conv.rows = i64(random() % 3000000); }

TEST(PackContents, ServeEverySizeOfTheirProblemsUnderAnyWorkspaceLimit) {
  std::mt19937 random(1);
  for (int i = 0; i < 40; ++i) {
    const Target gpu = target(i % 4 == 0 ? "t4" : "h100");
    const Problem drawn = i >= 36      ? random_sparse_gradient(random, 9000, 99)
                          : i % 6 == 0 ? random_sparse_conv(random, 9000, 99)
                          : i % 6 == 1 ? random_conv(random, 30)
                                       : random_gemm(random, 900);
    const Problem packed = i % 5 == 0 && i < 36 ? with_random_expression(random, drawn, 6) : drawn;
    const std::vector<Entry> entries{{gpu.device, packed, random_config(random, packed, gpu), true, 1, {}}};
    std::set<std::string> sources;
    for (const Recipe& recipe : recipes_to_pack(entries[0], gpu.device)) {
      for (const Launch& launch : recipe.launches) sources.insert(launch.kernel.source);
    }
    const auto is_packed = [&](const Recipe& recipe) {
      return std::ranges::all_of(recipe.launches,
                                 [&](const Launch& each) { return sources.contains(each.kernel.source); });
    };
    EXPECT_EQ(choose({entries, shipped_models()}, packed, gpu, {}, is_packed).config, entries[0].config);
    for (int j = 0; j < 12; ++j) {
      Problem other = packed;
      std::visit([&](auto& each) { resize(each, random); }, other);
      const Target limited{gpu.device, j % 3 == 0 ? 0 : gpu.workspace_limit_bytes};
      const Choice choice = choose({entries, shipped_models()}, canonical(other), limited, {}, is_packed);
      EXPECT_TRUE(is_packed(lower(choice.problem, choice.config, limited)))
          << describe(packed) << " for " << describe(other) << " " << j;
    }
  }
}

class Pack : public testing::Test, protected ProgramRunner {
 protected:
  void make(const std::string& words) {
    ASSERT_EQ(run("tune " + words + " --target h100 --cache " + folder / "cache.json").status, 0);
    EXPECT_GT(only_row(run("pack " + folder / "cache.json" + " --json -o " + pack))["kernels"], 2);
  }

  /// With no NVRTC and no folder to write to.
  Outcome deployed(const std::string& line, const std::string& program = "tilewright_planner") {
    return run_faked(line, {"TILEWRIGHT_NVRTC=" + folder / "none.so", "TILEWRIGHT_CACHE_DIR=/dev/null/store"}, program);
  }

  std::string pack = folder / "pack";
};

TEST_F(Pack, RunsUnseenSizesOfEveryOperatorWithTheDriverAlone) {
  const std::string conv = " conv2d type=s8 h=9 w=9 c=32 k=32 filter=3 n=";
  const std::string sparse = " sparse_conv type=f16 c=16 k=16 filter=2 stride=2 neighbours=4 rows=";
  make("gemm type=f16 m=64 n=64 k=64" + conv + "4" + sparse + "5000");
  const Outcome outcome = deployed(pack + " gemm type=f16 m=64,1,777,90000 n=64 k=64 gemm type=f16 m=33 n=1001 k=77" +
                                   conv + "1,4,500" + sparse + "3000000");
  EXPECT_EQ(rows_of(outcome).size(), 9U);
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(only_row(deployed("verify" + conv + "7 --json --cache " + pack, "tilewright"))["ok"], true);
  EXPECT_EQ(rows_of(run("show --json " + pack)).size(), 3U);

  const std::string other = pack + " gemm type=bf16 m=64 n=64 k=64";
  EXPECT_THAT(deployed(other).err, testing::AllOf(HasSubstr("the pack " + pack), HasSubstr("NVRTC cannot be loaded")));
  EXPECT_EQ(only_row(run_faked(other, {}, "tilewright_planner"))["compilations"], 1);
}

// To this version, a pack of another looks as if its kernels were missing or damaged.
TEST_F(Pack, WithUnusableKernelsCompilesOrSaysSoAndIsMendedByPackingAgain) {
  const std::string conv = " conv2d type=s8 n=1 h=9 w=9 c=32 k=32 filter=3";
  make(conv);
  for (const auto& file : fs::directory_iterator(pack + "/kernels")) fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_THAT(deployed(pack + conv).err, HasSubstr("`tilewright pack` writes it anew"));
  EXPECT_EQ(run_faked(pack + conv, {}, "tilewright_planner").status, 0);
  EXPECT_EQ(run("pack " + pack + " -o " + pack).status, 0);
  EXPECT_EQ(deployed(pack + conv).status, 0);
  EXPECT_EQ(folder.read("pack/cache.json"), folder.read("cache.json"));
}

TEST_F(Pack, KeepsTheEntriesThatItHasAlready) {
  const std::string first = " conv2d type=s8 n=1 h=9 w=9 c=32 k=32 filter=1";
  const std::string second = " conv2d type=s8 n=8 h=9 w=9 c=32 k=32 filter=1";
  make(first);
  fs::remove(folder / "cache.json");
  make(second);
  EXPECT_EQ(rows_of(run("show --json " + pack)).size(), 2U);
  EXPECT_EQ(rows_of(deployed(pack + first + second)).size(), 2U);
}

// Such an entry names only the GPU, its architecture and its number of SMs.
TEST_F(Pack, HoldsTheTunedKernelsOfFormat1EntriesAwayFromTheirGpu) {
  const Problem gemm = problem("gemm type=f16 m=512 n=512 k=512");
  const Config large = config("warp-*-128x256x128b-*-async3", gemm, target("a100"));
  for (const auto& [architecture, shared_kib, threads] :
       {std::tuple(87, 163, 1536), {103, 227, 2048}, {110, 227, 1536}}) {
    const Json written{{"device", {{"name", "unheard of"}, {"architecture", architecture}, {"sm_count", 16}}},
                       {"problem", problem_to_json(gemm)},
                       {"config", config_to_json(large)},
                       {"measured", true},
                       {"us", 1},
                       {"made_by", Json::object()}};
    const std::string file = folder.write("cache.json", Json{{"format", 1}, {"entries", {written}}}.dump());
    const Entry entry = read_cache(file, {}).at(0);
    EXPECT_EQ(std::pair(entry.device.shared_bytes_per_block >> 10, entry.device.threads_per_sm),
              std::pair(shared_kib, threads));
    const std::string tuned = lower(gemm, large, {entry.device}).launches.at(0).kernel.source;
    EXPECT_TRUE(std::ranges::any_of(recipes_to_pack(entry, entry.device), [&](const Recipe& recipe) {
      return !recipe.launches.empty() && recipe.launches.front().kernel.source == tuned;
    }));
  }
}

TEST_F(Pack, NeverReplacesACacheThatIsNoPacks) {
  const std::string text = R"({"format": 1, "entries": [], "note": "ours"})";
  folder.write("cache.json", text);
  const Outcome outcome =
      run("pack " + folder.write("other.json", R"({"format": 1, "entries": []})") + " -o " + folder / "");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(folder.read("cache.json"), text);
}

}  // namespace
}  // namespace tilewright::test
