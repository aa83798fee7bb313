// Workload files, as people write and save them.
#include "tuner/workload.hpp"

#include <gmock/gmock.h>

#include "generator/problem.hpp"
#include "tests/support/support.hpp"

namespace tilewright::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::vector<NamedProblem> read_text(const std::string& text) {
  const TemporaryFolder folder;
  return read_workload(folder.write("layers.json", text));
}

TEST(Workload, ListsStandForOneProblemPerValue) {
  const auto problems = read_text(
      R"({"problems": [{"name": "up", "op": "gemm", "type": "f16", "m": [1, 16], "n": 8, "k": 8, "batch": [2, 3]}]})");
  ASSERT_EQ(problems.size(), 4U);
  EXPECT_EQ(problems[1].workload, "layers");
  EXPECT_EQ(problems[1].name, "up/m=1/batch=3");
  EXPECT_EQ(describe(problems[2].problem), "gemm type=f16 m=16 n=8 k=8 batch=2");
}

TEST(Workload, ReadsTheSameWithABomCrlfCommentsAndCapitals) {
  const auto problems = read_text(
      "\xEF\xBB\xBF// layers\r\n{\"Problems\": [\r\n /* one */ {\"NAME\": \"Up\", \"Op\": \"GEMM\", \"type\": "
      "\"BF16\", \"M\": 4, "
      "\"n\": 8e0, \"k\": 8, \"activation\": \"ReLU\"}\r\n]}\r\n");
  ASSERT_EQ(problems.size(), 1U);
  EXPECT_EQ(problems[0].name, "Up");
  EXPECT_EQ(problems[0].problem, problem("gemm type=bf16 m=4 n=8 k=8 activation=relu"));
}

TEST(Workload, AnErrorNamesTheFileTheProblemAndTheKey) {
  EXPECT_THAT(refusal([] {
                read_text(R"({"problems": [{"op": "gemm", "type": "f16", "m": 1, "n": 1, "k": 1},
                                           {"name": "head", "op": "gemm", "type": "f16", "m": 1, "n": 1, "k": 1, "trans": true}]})");
              }),
              AllOf(HasSubstr("layers.json"), HasSubstr("problem 2 (\"head\")"), HasSubstr("unknown key \"trans\"")));
}

TEST(Workload, BrokenFilesAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "not valid JSON"},
      {R"({"problems": [{"op": "gemm",}]})", "line 1, column 29"},
      {"[]", "expected an object, not a list"},
      {R"({"problem": []})", "unknown key \"problem\""},
      {R"({"problems": [3]})", "problem 1: expected an object, not 3"},
      {R"({"problems": [{"op": "fft"}]})", "\"fft\" is not an operator"},
      {R"({"problems": [{"m": 1, "m": 2}]})", "key \"m\" appears twice"},
      {R"({"problems": [{"m": 1, "M": 2}]})", "key \"M\" appears twice"},
      {R"({"problems": [{"op": "gemm", "m": []}]})", "key 'm': the list is empty"},
      {R"({"problems": [{"op": "gemm", "type": "f16", "m": 1, "n": [1, 2], "k": 1}]})",
       "key 'n': expected a whole number, not a list"},
      {std::string(1000000, '['), "nested more than 16 deep"},
  };
  for (const auto& each : cases) EXPECT_THAT(refusal([&] { read_text(each.first); }), HasSubstr(each.second));
}

TEST(Workload, TooManyProblemsAreRefused) {
  std::string list = "1";
  for (int i = 2; i <= 1000; ++i) list += "," + std::to_string(i);
  EXPECT_THAT(refusal([&] { read_workloads({"gemm", "type=f16", "n=1", "k=1", "m=" + list, "batch=" + list}); }),
              HasSubstr("more than 100000 problems"));
}

TEST(Workload, FilesAndInlineProblemsMix) {
  const auto problems =
      read_workloads({source_folder / "workloads/gemm-f32.json", "gemm", "type=s8", "m=1,2", "n=3", "k=4", "name=7"});
  ASSERT_EQ(problems.size(), 10U);
  EXPECT_EQ(problems.front().workload, "gemm-f32");
  EXPECT_EQ(problems.back().name, "7/m=2");
  EXPECT_THAT(refusal([] { read_workloads({"m=4"}); }), HasSubstr("must follow an operator"));
  EXPECT_THAT(refusal([] { read_workloads({"missing.json"}); }), HasSubstr("cannot read missing.json"));
}

// Whatever becomes of a file, reading it gives problems or an InputError.
TEST(Workload, EveryProblemOfTheProjectHasAKernelForOldAndNewGpus) {
  for (const auto& file : std::filesystem::directory_iterator(source_folder / "workloads")) {
    for (const NamedProblem& each : read_workload(file.path())) {
      const char* oldest = is_fp8(epilogue_of(each.problem).input) ? "l4" : "t4";
      for (const char* gpu : {oldest, "h100"}) EXPECT_NO_THROW(rank(each.problem, target(gpu))) << each.name;
    }
  }
}

TEST(Workload, SurvivesRandomDamage) {
  const std::string clean =
      R"({"problems": [{"name": "a", "op": "gemm", "type": "s8", "m": [1, 20], "n": 30, "k": 40, "batch": 2, "ldc": 32, "bias": true}]})";
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 2000; ++i) {
    const std::string text = damaged(clean, random);
    refused += refusal([&] { read_text(text); }) != "no InputError" ? 1 : 0;
  }
  EXPECT_THAT(refused, AllOf(testing::Gt(1000), testing::Lt(2000)));
}

}  // namespace
}  // namespace tilewright::test
