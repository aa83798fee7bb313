// The `warpgroup` family on the CPU twin: a case for each way in which its kernels load, multiply and store.
#include <gmock/gmock.h>

#include "tests/support/slices.hpp"
#include "tests/twin/check.hpp"

namespace tilewright::test {
namespace {

struct WarpgroupCase {
  const char* name;
  const char* words;
  const char* pattern;
};

void PrintTo(const WarpgroupCase& each, std::ostream* stream) {  // NOLINT(readability-identifier-naming)
  *stream << each.name;
}

class Warpgroup : public testing::TestWithParam<WarpgroupCase> {};

TEST_P(Warpgroup, IsRight) {
  const Problem stated = problem(GetParam().words);
  // Only a problem that leaves SMs idle is offered a split.
  const bool splits = std::string_view(GetParam().pattern).contains("split");
  const Target gpu = splits ? target("h100") : small_h100();
  expect_right(stated, config(std::string("warpgroup-") + GetParam().pattern, stated, gpu), gpu);
}

const WarpgroupCase warpgroup_cases[] = {
    {"WrappingPipeline", "gemm type=f16 m=130 n=72 k=1100 lda=1104 ldb=1104 trans_b=true", "128x64-w2"},
    {"TransposedOperands", "gemm type=bf16 m=136 n=200 k=136 trans_a=true bias=true residual=true", "128x192-w2*"},
    {"PingPong", "gemm type=f16 m=200 n=200 k=136 batch=2 trans_b=true", "64x64-w1-teams2"},
    {"MulticastX", "gemm type=f16 m=264 n=264 k=200 trans_b=true", "128x128-w2*share_x"},
    {"MulticastY", "gemm type=s8 m=400 n=144 k=272 trans_b=true", "128x128-w2*share_y"},
    {"ClusterSplit", "gemm type=f16 m=40 n=64 k=2048 trans_b=true bias=true", "*cluster-split4"},
    {"UnalignedRows", "gemm type=f16 m=70 n=43 k=131 ldb=136 batch=2 trans_b=true", "64x64-w1"},
    {"SwappedBytes", "gemm type=s8 out=s8 m=24 n=144 k=272 bias=true", "64x32-w1-swap"},
    {"Tf32", "gemm type=f32 math=tf32 m=68 n=68 k=100 trans_a=true trans_b=true", "64x96-w1"},
    {"Fp8InTurns", "gemm type=e4m3 m=260 n=264 k=528 trans_b=true epilogue=acc*row(a,f32)*col(b,f32)+row(c)",
     "256x128-w2-passes?-share_x"},
    {"Fp8InTurnsOfThree", "gemm type=e4m3 out=f32 m=200 n=200 k=261 ldb=272 trans_b=true epilogue=acc*row(a)",
     "192x96-w3*"},
    {"Fp8PingPong", "gemm type=e4m3 m=200 n=208 k=272 batch=2 trans_a=true lda=208 trans_b=true bias=true",
     "64x64-w1-teams2"},
    {"Fp8SwappedSplit",
     "gemm type=e4m3 out=f16 m=13 n=136 k=2048 batch=2 trans_b=true epilogue=acc*row(a)*col(b)*scalar(c)",
     "128x16-w2-blocks2-swap*-cluster-split4"},
    {"SlicedTransposing", "gemm type=f32 m=200 n=139 k=133 batch=2 bias=true", "128x64-w2-share_y-slice_b"},
    {"SlicedRaggedRows", "gemm type=f32 m=70 n=43 k=259 trans_b=true", "*-cluster-split2-slice_b"},
    {"SlicedConvolution", "conv2d type=f32 n=2 h=9 w=10 c=64 k=70 filter=3 pad=1 residual=true", "256x64-w2*"},
    {"SlicedSparse", "sparse_conv type=f32 c=32 k=40 filter=3 rows=700 neighbours=5 bias=true", "*"},
    {"ResidentWeights", "conv2d type=s8 n=5 h=14 w=15 c=64 k=48 filter=3 pad=1 residual=true", "64x64-w1-teams3*b"},
    {"StreamedWeights", "conv2d type=f16 n=2 h=9 w=8 c=192 k=128 filter=3 pad=1 bias=true", "128x128-w2-*b"},
    {"ConvolutionSplit", "conv2d type=s8 n=1 h=7 w=7 c=256 k=64 filter=3 pad=1", "*split2"},
    {"TmaPlanes", "conv2d type=u8 n=5 h=12 w=14 c=48 k=40 filter=3 stride=2 pad=1", "*-tma"},
    {"TmaBeforeTheFirstImage", "conv2d type=s8 n=37 h=1 w=2 c=32 k=32 filter=5 pad=2", "*-tma"},
    {"TmaGather", "conv2d type=u4 n=7 h=9 w=11 c=256 k=64 filter=1 stride=2 layout=nchw64", "*-tma"},
    {"TmaGatherOfOneRow", "conv2d type=s8 n=3 h=2 w=11 c=64 k=32 filter=1 stride=2", "*-tma"},
    {"TmaGatherOfOneColumn", "conv2d type=f16 n=3 h=9 w=3 c=32 k=32 filter=1 stride=3", "*-tma"},
    {"MergedTaps", "conv2d type=u8 n=2 h=31 w=33 c=3 k=24 filter=7 stride=2 pad=3 align=1", "*"},
    {"Tf32Convolution", "conv2d type=f32 math=tf32 n=2 h=9 w=10 c=40 k=48 filter=3 pad=1 bias=true", "*-tma"},
    {"Tf32MergedTaps", "conv2d type=f32 math=tf32 n=2 h=21 w=23 c=3 k=24 filter=7 stride=2 pad=3 align=4", "*"},
    // The patch of a tile spans more than 2^14 pixels in these.
    {"PatchEmbedding", "conv2d type=s8 n=2 h=224 w=224 c=3 k=32 filter=16 stride=16 bias=true", "*"},
    {"Spectrogram", "conv2d type=f16 n=2 h=48 w=1024 c=1 k=16 filter=16 stride=10 bias=true", "*"},
    {"SparseByTma", "sparse_conv type=f16 c=64 k=32 filter=3 rows=1500 neighbours=5 bias=true", "128x32-w2-prod*2"},
    {"SparseNarrow", "sparse_conv type=bf16 c=5 k=19 filter=3 rows=2500 neighbours=5 residual=true", "*"},
    {"SparseSplit", "sparse_conv type=f16 c=64 k=32 filter=3 rows=300 neighbours=5 residual=true", "128*-w1-*split4"},
    {"SparseSplitOfRaggedRows", "sparse_conv type=f16 c=24 k=29 filter=3 rows=200 neighbours=2", "128*-w2-*split2"},
    {"SparseTf32", "sparse_conv type=f32 math=tf32 c=24 k=16 filter=3 rows=700 neighbours=5", "*"},
};

INSTANTIATE_TEST_SUITE_P(Cases, Warpgroup, testing::ValuesIn(warpgroup_cases));

// The twin's wgmma rounds where a GPU's truncates, so this checks only that slices lose nothing.
TEST(Slices, AreAsAccurateAsFfma) {
  twin::Machine machine;
  expect_slices_as_accurate_as_ffma(machine, target("h100"), 256);
}

TEST(Slices, GiveTheInfinitiesAndNansOfFfma) {
  twin::Machine machine;
  expect_special_values_of_every_operator(machine, target("h100"));
}

}  // namespace
}  // namespace tilewright::test
