// Tuning unattended, with real processes and a fake driver: faults, interruptions, shards and neighbours.
#include <algorithm>
#include <future>
#include <set>

#include "cache/cache_file.hpp"
#include "generator/problem.hpp"
#include "tests/support/program.hpp"
#include "tuner/workload.hpp"

namespace tilewright::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

class Fleet : public testing::Test, protected ProgramRunner {
 protected:
  /// In place of the model's first choice. Returns that config's name.
  std::string plant_in(const std::string& words, const std::string& image) {
    const Config first = config("*", problem(words), target("h100"));
    plant(image, lower(problem(words), first, target("h100")), 90);
    return name_of(first);
  }

  /// In the three problems, for the three `reasons`.
  std::array<std::string, 3> plant_three_failures() {
    return {plant_in(first, "planted fault"), plant_in(second, "planted spin"), plant_in(third, "planted crash")};
  }
  static constexpr std::array reasons{"illegal address", "did not finish within 5 s",
                                      "the worker process ended (Aborted)"};

  std::vector<Entry> entries(const std::string& name = "cache.json") {
    return read_cache(folder / name, [](const std::string& message) { ADD_FAILURE() << message; });
  }

  static std::vector<Outcome> side_by_side(int count, const std::function<Outcome(int)>& work) {
    std::vector<std::future<Outcome>> running(count);
    for (int i = 0; i < count; ++i) running[i] = std::async(std::launch::async, work, i);
    std::vector<Outcome> outcomes(count);
    std::ranges::transform(running, outcomes.begin(), [](auto& each) { return each.get(); });
    for (const Outcome& each : outcomes) EXPECT_EQ(each.status, 0) << each.err;
    return outcomes;
  }

  std::string first = "gemm type=f16 m=64 n=64 k=64 ";
  std::string second = "gemm type=bf16 m=64 n=64 k=64 ";
  std::string third = "gemm type=s8 m=64 n=64 k=64 ";
  std::string options = " --effort quick --json --cache " + folder / "cache.json";
};

TEST_F(Fleet, ACandidateThatFaultsHangsOrCrashesCostsOnlyItself) {
  const std::array names = plant_three_failures();
  const Outcome outcome = run_faked("tune " + first + second + third + options);
  const std::vector<Json> rows = rows_of(outcome, 1);
  ASSERT_EQ(rows.size(), 3U);
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(rows[i]["failures"].dump(), AllOf(HasSubstr(names[i] + ": "), HasSubstr(reasons[i])));
    EXPECT_THAT(outcome.err, HasSubstr(reasons[i]));
    EXPECT_EQ(rows[i]["candidates"], 6);
    EXPECT_NE(rows[i]["config"], names[i]);
  }
  EXPECT_EQ(entries().size(), 3U);
  const Json verified = rows_of(run_faked("verify " + first + "--top 3 --json"), 1).at(0);
  EXPECT_EQ(verified["checked"], 3);
  EXPECT_THAT(verified["failures"].dump(), HasSubstr("illegal address"));
}

TEST_F(Fleet, TheEnvironmentSaysHowLongACandidateMayTake) {
  plant_in(first, "planted spin");
  const auto verify = [&](const std::string& seconds) {
    const Outcome outcome = run_faked("verify " + first + "--top 1", {"TILEWRIGHT_TIMEOUT_SECONDS=" + seconds});
    EXPECT_EQ(outcome.status, 1);
    return outcome.err;
  };
  EXPECT_THAT(verify("1"), HasSubstr("did not finish within 1 s"));
  for (const char* wrong : {"0", "-1", "soon"})
    EXPECT_THAT(verify(wrong), HasSubstr("TILEWRIGHT_TIMEOUT_SECONDS must be a positive number"));
}

TEST_F(Fleet, AProgramThatTunesSurvivesSuchCandidatesWithNothingBesideIt) {
  const std::array names = plant_three_failures();
  std::filesystem::copy(build_folder / "tilewright_planner", folder / "program");
  const std::vector<Json> rows =
      rows_of(run_faked("--tune " + folder / "cache.json " + first + second + third, {}, folder / "program"));
  ASSERT_EQ(rows.size(), 3U);
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(rows[i]["failures"].dump(), AllOf(HasSubstr(names[i] + ": "), HasSubstr(reasons[i])));
    EXPECT_EQ(rows[i]["source"], "tuned");
  }
}

TEST_F(Fleet, AGpuInExclusiveModeIsTunedByTheProgramThatHoldsIt) {
  const Outcome commanded = run_faked("tune " + first + options, {"FAKE_EXCLUSIVE=1"});
  EXPECT_EQ(only_row(commanded)["source"], "tuned");
  std::filesystem::remove(folder / "owner");
  const Outcome held =
      run_faked("--tune " + folder / "other.json " + first, {"FAKE_EXCLUSIVE=1"}, "tilewright_planner");
  EXPECT_EQ(only_row(held)["source"], "tuned");
  EXPECT_THAT(held.err, HasSubstr("tuning without a worker process"));
}

TEST_F(Fleet, AnInterruptedRunResumesWithTheProblemInHand) {
  for (const auto& [image, status] : {std::pair("planted kill", 137), std::pair("planted interrupt", 130)}) {
    std::filesystem::remove(folder / "cache.json");
    plant_in(second, image);
    EXPECT_EQ(rows_of(run_faked("tune " + first + second + options), status).size(), 1U);
    EXPECT_EQ(entries().size(), 1U);
  }
  plant_in(second, "harmless");
  const std::vector<Json> rows = rows_of(run_faked("tune " + first + second + options));
  EXPECT_FALSE(rows.at(0).contains("candidates"));
  EXPECT_TRUE(rows.at(1).contains("candidates"));
}

TEST_F(Fleet, AFullDiskStopsTheRunAndKeepsWhatWasWritten) {
  const std::string tune =
      "tune gemm type=f16 m=0 n=1 k=1 batch=1,2,3,4,5,6,7,8 --target a100 --cache " + folder / "cache.json";
  const std::string limited = folder.write("limited", "#!/bin/sh\ntrap '' XFSZ; ulimit -f 6; exec \"$@\"\n");
  std::filesystem::permissions(limited, std::filesystem::perms::owner_all);
  const Outcome outcome = run((build_folder / "tilewright").string() + " " + tune, {}, limited);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("cannot write"), testing::Not(HasSubstr("[8/8]"))));
  EXPECT_THAT(entries().size(), AllOf(testing::Gt(0U), testing::Lt(8U)));
  EXPECT_EQ(run(tune).status, 0);
  EXPECT_EQ(entries().size(), 8U);
}

TEST_F(Fleet, StaleAndUnmeasuredEntriesAreTunedAgain) {
  const auto is_tuned_again = [&] { return only_row(run_faked("tune " + first + options)).contains("candidates"); };
  EXPECT_EQ(only_row(run("tune " + first + "--target h100" + options))["measured"], false);
  EXPECT_TRUE(is_tuned_again());
  EXPECT_FALSE(is_tuned_again());
  Entry stale = entries().at(0);
  stale.made_by.kernels = "older";
  add_to_cache(folder / "cache.json", stale);
  EXPECT_EQ(only_row(run("tune " + first + "--target h100 --force" + options))["source"], "stale");
  EXPECT_TRUE(is_tuned_again());
}

TEST_F(Fleet, TuningUnderALimitKeepsAFasterEntryAndSettlesOnlyThatLimit) {
  const std::string words = "gemm type=f16 m=64 n=64 k=4096 ";
  only_row(run_faked("tune " + words + "--workspace-limit 0" + options));
  Entry fast = entries().at(0);
  EXPECT_FALSE(only_row(run_faked("tune " + words + "--workspace-limit 0" + options)).contains("candidates"));
  EXPECT_TRUE(only_row(run_faked("tune " + words + options)).contains("candidates"));

  std::filesystem::remove(folder / "cache.json");
  fast.config = config("warp-*-split4", fast.problem, target("h100"));
  fast.time_us = 0.5;
  fast.workspace_limit_bytes = no_workspace_limit;
  add_to_cache(folder / "cache.json", fast);
  const Json limited = only_row(run_faked("tune " + words + "--force --workspace-limit 0" + options));
  const std::string emit = "emit " + words + "--target h100 --json --cache " + folder / "cache.json";
  EXPECT_EQ(only_row(run(emit))["config"], name_of(fast.config));
  EXPECT_EQ(only_row(run(emit + " --workspace-limit 0"))["config"], limited["config"]);
}

TEST_F(Fleet, AKnownEntryCompetesWithANarrowerSearch) {
  const Json wide = only_row(run_faked("tune " + first + "--json --cache " + folder / "cache.json"));
  EXPECT_GT(only_row(run_faked("tune " + first + "--effort quick --json"))["us"], wide["us"]);
  EXPECT_EQ(only_row(run_faked("tune " + first + "--force" + options))["config"], wide["config"]);
  EXPECT_EQ(entries().size(), 1U);
}

TEST_F(Fleet, NoConfigHasALargerClusterThanTheDriverAllows) {
  for (const std::string words :
       {"gemm type=f16 m=256 n=256 k=8192", "conv2d type=f16 n=1 h=7 w=7 c=512 k=64 filter=3"}) {
    for (const int allowed : {1, 2, 8}) {
      int largest = 0;
      const std::string setting = fmt::format("FAKE_LARGEST_CLUSTER={}", allowed);
      std::set<std::string> offered;
      for (const Json& row : rows_of(run_faked("emit --as list --json " + words, {setting})))
        offered.insert(row["config"]);
      for (const Candidate& each : rank(problem(words), target("h100"))) {
        if (!offered.contains(name_of(each.config))) continue;
        for (const Launch& launch : lower(problem(words), each.config, target("h100")).launches)
          largest = std::max(largest, launch.cluster_blocks);
      }
      EXPECT_EQ(largest, allowed) << words;
    }
  }
}

TEST_F(Fleet, TunersOnOneGpuTakeTurns) {
  side_by_side(3, [&](int i) { return run_faked(fmt::format("tune {}batch={}{}", first, i + 1, options)); });
  EXPECT_FALSE(std::filesystem::exists(folder / "overlap"));
  EXPECT_EQ(entries().size(), 3U);
}

TEST_F(Fleet, DevicePicksTheGpu) {
  only_row(run_faked("tune " + first + "--device 1" + options));
  EXPECT_EQ(entries().at(0).device.sm_count, 114);
  EXPECT_THAT(run_faked("tune " + first + "--device 2" + options).err, HasSubstr("there is no GPU 2"));
}

TEST_F(Fleet, ShardsCoverAWorkloadOnceAndMergeInAnyOrder) {
  const std::string tune = "tune gemm type=f16 m=0 n=1 k=1 batch=1,2,3 --target a100 --json --cache ";
  for (const int from : {0, 1}) {
    std::size_t tuned = 0;
    for (int i = from; i < from + 4; ++i)
      tuned += rows_of(run(fmt::format("{}{} --shard {}/4", tune, folder / std::to_string(i), i))).size();
    EXPECT_EQ(tuned, 3U);
  }
  EXPECT_EQ(run(fmt::format("merge {0}0 {0}1 {0}2 {0}3 -o {0}one", folder / "")).status, 0);
  EXPECT_EQ(only_row(run(fmt::format("merge {0}4 {0}3 {0}2 {0}1 -o {0}other --json", folder / "")))["entries"], 3);
  EXPECT_EQ(folder.read("one"), folder.read("other"));
  for (const char* shard : {"5/4", "1/0", "3", "a/b"})
    EXPECT_EQ(run(tune + folder / "x" + " --shard " + shard).status, 2) << shard;
}

TEST_F(Fleet, MergeRefusesADamagedOrNewerFileOnEitherSide) {
  const std::string good = folder.write("good", R"({"format": 1, "entries": []})");
  for (const std::string text : {R"({"format": 1, "ent)", R"({"format": 99, "entries": []})"}) {
    const std::string bad = folder.write("bad", text);
    EXPECT_EQ(run(fmt::format("merge {} -o {}", good, bad)).status, 2);
    EXPECT_EQ(run(fmt::format("merge {} -o {}", bad, good)).status, 2);
    EXPECT_EQ(run(fmt::format("pack {} -o {}", bad, folder / "pack")).status, 2);
    EXPECT_EQ(folder.read("bad"), text);
  }
}

TEST_F(Fleet, EightProcessesShareOneCacheAndOneColdStore) {
  const auto outcomes = side_by_side(8, [&](int i) {
    return run(fmt::format("tune gemm type=f16 m=64 n=64 k=64 batch={},{},{} --target a100{}", 3 * i + 1, 3 * i + 2,
                           3 * i + 3, options));
  });
  for (const Outcome& each : outcomes) EXPECT_THAT(each.err, testing::Not(HasSubstr("warning")));
  Compiler compiler(80, folder / "store", {});
  for (const Entry& entry : entries()) compiler.compile_all(lower(entry.problem, entry.config, target("a100")));
  EXPECT_EQ(entries().size(), 24U);
  EXPECT_EQ(compiler.compilations(), 0);
}

TEST_F(Fleet, ASparseLayerIsTunedOnItsOwnCloudAndBenchedWithItsMap) {
  const std::string cloud =
      folder.write("scan.npy", std::string("\x93NUMPY\1\0\x3a\0", 10) +
                                   "{'descr': '<i2', 'fortran_order': False, 'shape': (1, 4)}\n" + std::string(8, 0));
  const std::string layer = "sparse_conv type=f16 c=8 k=8 filter=3 coords=" + cloud;
  EXPECT_GT(only_row(run_faked("tune " + layer + " --json"))["candidates"], 18);
  const Json benched = only_row(run_faked("bench " + layer + " --json"));
  EXPECT_EQ(benched["source"], "tuned");
  EXPECT_GT(benched["map_us"], benched["us"]);
}

TEST_F(Fleet, ProgramsRecordWhatTheyPlanAsOneWorkload) {
  const std::string path = folder / "planned.json";
  const auto plan = [&](const std::string& words) {
    return run_faked("- " + words, {"TILEWRIGHT_RECORD=" + path}, "tilewright_planner");
  };
  side_by_side(4, [&](int i) {
    return plan(fmt::format("gemm type=f16 m=0 n=1 k=1 batch=1,{} conv2d type=s8 n=0 h=3 w=3 c=4 k=4 filter=3", i + 2));
  });
  const std::vector<NamedProblem> recorded = read_workload(path);
  EXPECT_EQ(recorded.size(), 6U);
  EXPECT_EQ(recorded.at(0).problem, problem("gemm type=f16 m=0 n=1 k=1"));
  folder.write("planned.json", "notes");
  const Outcome outcome = plan("gemm type=f16 m=0 n=1 k=1");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("TILEWRIGHT_RECORD: "));
  EXPECT_EQ(folder.read("planned.json"), "notes");
}

TEST_F(Fleet, TheRuntimeGoesOnWithADamagedCacheAndNoHome) {
  const std::string file = folder.write("cache.json", R"({"format": 99, "entries": []})");
  const Outcome outcome =
      run_faked(file + " " + first, {"TILEWRIGHT_CACHE_DIR=", "XDG_CACHE_HOME=", "HOME=" + file}, "tilewright_planner");
  EXPECT_EQ(only_row(outcome)["source"], "model");
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("tilewright: warning: "), HasSubstr("has format 99"), HasSubstr("in memory only")));
}

TEST_F(Fleet, ThreadsShareOneContextWithoutARace) {
  const Outcome outcome =
      run_faked("- gemm type=f16 m=60,61,62 n=64 k=64 sparse_conv type=f16 c=8 k=8 filter=3 rows=9 neighbours=2",
                {"TILEWRIGHT_RECORD=" + folder / "planned.json"}, "tilewright_planner_tsan");
  const std::vector<Json> rows = rows_of(outcome);
  EXPECT_THAT(outcome.err, IsEmpty());
  const auto files = std::distance(std::filesystem::directory_iterator(folder / "store/cubins"), {});
  EXPECT_EQ(rows.at(3)["compilations"], files);
}

}  // namespace
}  // namespace tilewright::test
