// Problems: what is refused, which spellings are one problem, and which problems are near each other.
#include "generator/problem.hpp"

#include <gmock/gmock.h>

#include "common/json_fields.hpp"
#include "tests/support/random.hpp"
#include "tests/support/support.hpp"

namespace tilewright::test {
namespace {

using testing::HasSubstr;

TEST(Problem, BadOnesAreRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"type=f16 m=-1 n=8 k=8", "m=-1 is negative"},
      {"type=f16 m=8 n=2147483648 k=8", "n=2147483648 is too large"},
      {"type=f16 m=8 n=8 k=99999999999999999999", "key 'k': 1e+20 is out of range"},
      {"type=f16 m=8.5 n=8 k=8", "key 'm': expected a whole number, not 8.5"},
      {"type=f16 m=2000000000 n=2000000000 k=1", "operand c spans more than 2^47 bytes"},
      {"type=f16 m=8 n=8 k=8 batch=9 stride_a=9000000000000000", "operand a spans more than"},
      {"type=f16 m=8 n=8", "key 'k' is missing"},
      {"type=f16 m=8 n=8 kk=8", "unknown key \"kk\""},
      {"type=f64 m=8 n=8 k=8", "key 'type': 'f64' is none of f16, bf16, f32, s8"},
      {"type=s32 m=8 n=8 k=8", "type=s32 is not an input of gemm"},
      {"type=f16 m=8 n=8 k=16 lda=15", "lda=15 is smaller than a row, which has 16"},
      {"type=f16 m=8 n=9 k=16 ldb=8", "ldb=8 is smaller"},
      {"type=f16 m=8 n=8 k=8 batch=2 stride_b=-64", "stride_b=-64 is negative"},
      {"type=f16 m=8 n=8 k=8 batch=2 stride_c=0", "stride_c=0 makes the outputs of the batch overlap"},
      {"type=f16 m=8 n=8 k=8 batch=3 ldc=16 stride_c=8", "overlap"},
      {"type=f16 m=8 n=8 k=8 math=tf32", "math=tf32 needs type=f32"},
      {"type=f16 m=8 n=8 k=8 math=ffma", "math=ffma needs type=f32, not f16"},
      {"type=bf16 m=8 n=8 k=8 math=f16", "math=f16 needs type=f16, not bf16"},
      {"type=e4m3 m=8 n=8 k=8 out=e4m3", "out=e4m3 is not an output of gemm"},
      {"type=e4m3 m=8 n=8 k=8 epilogue=acc*col(s,e4m3)", "an operand is f16, bf16, f32, s8 or u8, not e4m3"},
      {"type=f16 m=8 n=8 k=8 out=s8", "out=s8 needs integer inputs"},
      {"type=f16 m=8 n=8 k=8 align=6", "align=6 is not a power of two"},
      {"type=f16 m=8 n=8 k=8 bias=1", "key 'bias': expected true or false, not 1"},
      {"type=s8 m=8 n=8 k=8 out=s8 activation=gelu", "activation=gelu does not apply to out=s8"},
      {"type=s8 m=8 n=8 k=8 intermediate=true", "intermediate=true needs a quantized output"},
      {"type=s8 m=8 n=8 k=131072", "could overflow int32; the limit for out=s32 is 131071"},
      {"type=s8 m=8 n=8 k=65794 out=f16", "the limit for out=f16 is 65793"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT(refusal([&] { problem("gemm " + each.first); }), HasSubstr(each.second)) << each.first;
  }
}

TEST(Problem, BadConvolutionsAreRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"type=s8 c=8 k=8 filter=9", "the filter spans 9 x 9 pixels, but the padded image has only 8 x 8"},
      {"type=s8 c=8 k=8 filter=3 dilation=1,5 pad=1", "the filter spans 3 x 11 pixels"},
      {"type=s8 c=8 k=6 filter=3 groups=4", "groups=4 does not divide both c=8 and k=6"},
      {"type=s8 c=0 k=8 filter=3", "c=0 is outside its range"},
      {"type=s8 c=8 k=8 filter=3 stride=1,0", "stride=0 is outside its range"},
      {"type=s8 c=8 k=8 filter=3 pad=-1", "pad=-1 is outside its range"},
      {"type=s8 c=8 k=8 filter=3 pad=1,2,3", "key 'pad'"},
      {"type=s8 c=8 k=8 filter=3 pad=20000", "more than the limit of 2^30 pixels"},
      {"type=s8 c=8000 k=8 filter=3", "a depth of 72000 could overflow int32"},
      {"type=s32 c=8 k=8 filter=3", "type=s32 is not an input of conv2d"},
      {"type=s8 c=64 k=64 filter=3 layout=nchw64", "layout=nchw64 needs u4"},
      {"type=u4 c=64 k=96 filter=3 layout=nchw64", "multiples of 64"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT(refusal([&] { problem("conv2d n=1 h=8 w=8 " + each.first); }), HasSubstr(each.second)) << each.first;
  }
}

TEST(Problem, AnEnumeratorOutOfRangeIsRefused) {
  EXPECT_THAT(refusal([] { canonical(Gemm{.type = Type(40)}); }), HasSubstr("40 is none of"));
}

TEST(Problem, SpellingsShareOneCanonicalForm) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"type=f16 m=4 n=5 k=6 lda=6 ldb=5 ldc=5 batch=1 stride_a=999 out=f16 align=256", "type=f16 m=4 n=5 k=6"},
      {"TYPE=S8 M=4 n=5 k=6.0 batch=2 stride_a=24 stride_c=20 out=s32 bias=FALSE", "type=s8 m=4 n=5 k=6 batch=2"},
      {"type=f32 m=4 n=5 k=6 batch=2 lda=8 stride_a=32 align=1", "type=f32 m=4 n=5 k=6 batch=2 lda=8 align=4"},
      {"type=f16 m=1 n=5 k=6 trans_a=true ldc=100", "type=f16 m=1 n=5 k=6"},
      {"type=f16 m=1 n=5 k=6 batch=2 ldc=100", "type=f16 m=1 n=5 k=6 batch=2 stride_c=100"},
      {"type=f16 m=4 n=1 k=6", "type=f16 m=4 n=1 k=6 trans_b=true"},
  };
  for (const auto& [spelling, form] : cases) EXPECT_EQ(describe(problem("gemm " + spelling)), "gemm " + form);
}

TEST(Problem, SurvivesJsonAndTheCommandLine) {
  std::mt19937 random(1);
  for (int i = 0; i < 500; ++i) {
    const Problem original = i % 2 == 0 ? random_gemm(random, 40) : random_conv(random, 40);
    EXPECT_EQ(canonical(original), original) << describe(original);
    EXPECT_EQ(problem_from_json(problem_to_json(original)), original) << describe(original);
    EXPECT_EQ(problem(describe(original)), original) << describe(original);
  }
}

TEST(Problem, NearMeansTheSameKindWithinAFactorOfTwo) {
  const auto distance_to = [](const std::string& words) {
    return size_distance(problem("gemm type=f16 m=512 n=512 k=512"), problem("gemm " + words));
  };
  EXPECT_EQ(distance_to("type=f16 m=512 n=512 k=512 lda=1024"), 0);
  EXPECT_EQ(distance_to("type=f16 m=256 n=1024 k=512"), 2);
  for (const char* other :
       {"type=f16 m=255 n=512 k=512", "type=f16 m=512 n=512 k=512 batch=3", "type=bf16 m=512 n=512 k=512",
        "type=f16 m=512 n=512 k=513", "type=f16 m=512 n=512 k=512 trans_b=true", "type=f16 m=512 n=512 k=512 bias=true",
        "type=f16 m=512 n=512 k=512 align=8"}) {
    EXPECT_EQ(distance_to(other), std::nullopt) << other;
  }
}

}  // namespace
}  // namespace tilewright::test
