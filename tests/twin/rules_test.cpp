// The twin itself: each kernel here breaks one rule of asynchronous work, and the twin must say so.
#include <gmock/gmock.h>

#include "tests/twin/check.hpp"

namespace tilewright::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// The twin's complaint about a real kernel whose pipeline has lost something to `sabotage`, a macro.
std::string complaint_about(const std::string& sabotage) {
  const Problem gemm = problem("gemm type=f16 m=128 n=64 k=1280 trans_b=true");
  Recipe recipe = lower(gemm, config("warpgroup-128x64-w2", gemm, small_h100()), small_h100());
  std::string& source = recipe.launches.front().kernel.source;
  source = "#include \"templates/ptx/hopper.cuh\"\n#include \"templates/ptx/wgmma.cuh\"\n" + sabotage + "\n" + source;
  return fault_of(gemm, recipe);
}

TEST(TwinRules, ADeadlockNamesWhoWaitsWhere) {
  EXPECT_THAT(complaint_about("#define arrive(barrier)"),
              AllOf(HasSubstr("a deadlock"), HasSubstr("thread 0 of block 0 at mbarrier"),
                    HasSubstr("thread 256 of block 0 at mbarrier")));
}

TEST(TwinRules, AStageMustNotRefillWhileWgmmaReadsIt) {
  EXPECT_THAT(complaint_about("#define wait_for_older_wgmma()"), HasSubstr("changed while wgmma or TMA read it"));
}

TEST(TwinRules, WgmmaLandsOnlyAtItsWait) {
  EXPECT_THAT(complaint_about("#define wait_for_all_wgmma(...)"), HasSubstr("before a wgmma has finished"));
}

TEST(TwinRules, ABlockMustOutliveItsTmaStores) {
  EXPECT_THAT(complaint_about("#define wait_for_box_reads() (void)0"), HasSubstr("before TMA has read"));
}

TEST(TwinRules, OnlyPreparedOperandsMayBeReadEarly) {
  EXPECT_THAT(complaint_about("#define follow_previous_kernel() (void)0"), HasSubstr("before follow_previous_kernel"));
}

}  // namespace
}  // namespace tilewright::test
