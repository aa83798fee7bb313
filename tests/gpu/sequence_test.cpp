// Glue and layers in one CUDA graph. Without a GPU, python/tests/test_provider.py covers both on the twin.
#include "tests/gpu/support.hpp"

namespace tilewright::test {
namespace {

using Sequences = GpuTest;

TEST_F(Sequences, ReplayGlueAndLayersAfterTheirPlansAreGone) {
  auto* x = to_gpu<float>({1, 2, 3, 4});
  auto* product = to_gpu<float>({0, 0, 0, 0});
  const Sequence sequence = [&] {
    const Plan plan = context().plan(Gemm{.type = Type::f32, .m = 2, .n = 2, .k = 2});
    const GluePlan transpose = context().plan_glue(
        Glue{.sizes = {2, 2}, .input = {Type::f32, {1, 2}}, .output = {Type::f32, {2, 1}}, .epilogue = "acc + 1"});
    const GemmOperands operands{
        .a = x, .b = to_gpu<float>({2, 0, 0, 2}), .c = product, .workspace = scratch(plan.workspace_bytes())};
    return Sequence({{plan, operands}, {transpose, GlueOperands{.input = product, .output = x}}});
  }();
  sequence.run(machine().stream());
  EXPECT_THAT(from_gpu(x, 4), testing::ElementsAre(3, 7, 5, 9));
  for (int replay = 0; replay < 2; ++replay) sequence.replay(machine().stream());
  EXPECT_THAT(from_gpu(x, 4), testing::ElementsAre(15, 31, 23, 39));
}

}  // namespace
}  // namespace tilewright::test
