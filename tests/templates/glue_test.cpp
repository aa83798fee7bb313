// Glue on the twin, whose buffers end where the tensors do. python/tests/test_provider.py has ONNX's ops.
#include "generator/glue/glue.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "runtime/nvrtc.hpp"
#include "tests/support/support.hpp"
#include "tests/twin/machine.hpp"

namespace tilewright::test {
namespace {

/// From [2][3][5][7] floats to the last three of five channels in NHWC, with a factor for each channel.
Glue quantizing_transpose() {
  return {.sizes = {2, 3, 5, 7},
          .input = {Type::f32, {105, 35, 7, 1}},
          .output = {Type::s8, {175, 1, 35, 5}, 2},
          .epilogue = "quantize(acc * full(factor, f32), 2, -100)",
          .operand_strides = {{"Factor", {0, 1, 0, 0}}}};
}

/// Sums the 9 x 11 pixels of 16 channels, but for the last column, so that several threads share a window.
Glue global_sum() {
  ImageWindow window{.input_size = {9, 11}, .rows = {}, .cols = {}, .zero_point = 3};
  for (int index = 0; index < 9; ++index) window.rows.push_back({index, 2});
  for (int index = 0; index < 11; ++index) window.cols.push_back({index == 10 ? -1 : index, 1});
  return {.sizes = {1, 1, 1, 16},
          .input = {Type::u8, {0, 176, 16, 1}},
          .output = {Type::f32, {0, 0, 0, 1}},
          .window = window};
}

TEST(Glue, TransposesBroadcastsAndQuantizesIntoAPartOfItsOutput) {
  twin::Machine machine;
  Memory memory(machine);
  std::vector<float> x(210);
  std::ranges::generate(x, [next = 0]() mutable { return float(next++); });
  const Recipe recipe = glue_recipe(quantizing_transpose());
  Bindings bindings(recipe.operands);
  bindings.set(Operand::input, memory.upload(x));
  bindings.set(Operand::output, memory.upload(std::vector<signed char>(350, 77)));
  bindings.set(Operand::epilogue, memory.upload(std::vector<float>{1, 2, 3}));
  machine.run(recipe, bindings);

  std::vector<signed char> expected(350, 77);
  for (int i = 0; i < 210; ++i) {
    const int channel = i / 35 % 3;
    const double code = std::min(std::nearbyint(i * (channel + 1) / 2.0) - 100, 127.0);
    expected[i / 105 * 175 + i % 35 * 5 + 2 + channel] = static_cast<signed char>(code);
  }
  EXPECT_EQ(memory.download<signed char>(bindings[Operand::output], 350), expected);
}

TEST(Glue, SharesALargeWindowAmongThreads) {
  twin::Machine machine;
  Memory memory(machine);
  std::vector<unsigned char> x(99 * 16);
  std::ranges::generate(x, [random = std::mt19937(1)]() mutable { return random() % 256; });
  const Glue glue = global_sum();
  std::vector<WindowTap> taps = glue.window->rows;
  taps.insert(taps.end(), glue.window->cols.begin(), glue.window->cols.end());
  const Recipe recipe = glue_recipe(glue);
  ASSERT_GT(recipe.launches.front().shared_bytes, 0);
  Bindings bindings(recipe.operands);
  bindings.set(Operand::input, memory.upload(x));
  bindings.set(Operand::weights, memory.upload(taps));
  bindings.set(Operand::output, memory.allocate(64));
  machine.run(recipe, bindings);

  std::vector<float> expected(16);
  for (int i = 0; i < 99 * 16; ++i) expected[i % 16] += i / 16 % 11 == 10 ? 0 : 2 * float(x[i] - 3);
  EXPECT_EQ(memory.download<float>(bindings[Operand::output], 16), expected);
}

TEST(Glue, CompilesWithoutLocalMemory) {
  for (const int architecture : {75, 90}) {
    for (const Glue& glue : {quantizing_transpose(), global_sum()}) {
      const std::string log = compile(glue_recipe(glue).launches.front().kernel, architecture).log;
      EXPECT_THAT(log, testing::HasSubstr(" 0 bytes stack frame"));
      EXPECT_THAT(log, testing::Not(testing::HasSubstr("warning")));
    }
  }
}

TEST(Glue, RefusesWhatMakesNoSense) {
  const auto expect_refused = [](Glue glue, const std::function<void(Glue&)>& change, const char* reason) {
    change(glue);
    EXPECT_THAT(refusal([&] { glue_recipe(glue); }), testing::HasSubstr(reason));
  };
  const Glue plain = quantizing_transpose();
  expect_refused(plain, [](Glue& glue) { glue.output.strides[3] = 2; }, "elements overlap");
  expect_refused(plain, [](Glue& glue) { glue.input.strides.pop_back(); }, "input has 3 strides for 4 sizes");
  expect_refused(plain, [](Glue& glue) { glue.input.strides[0] = INT32_MAX; }, "spans more than");
  expect_refused(plain, [](Glue& glue) { glue.input.type = Type::u4; }, "not u4");
  expect_refused(plain, [](Glue& glue) { glue.operand_strides.clear(); }, "lacks full(factor)");
  expect_refused(plain, [](Glue& glue) { glue.epilogue = "acc"; }, "must end in a quantize");
  expect_refused(plain, [](Glue& glue) { glue.epilogue = "acc + col(x)"; }, "col(x) does not apply");
  expect_refused(global_sum(), [](Glue& glue) { glue.window->rows[0].index = 9; }, "a tap's index=9");
}

}  // namespace
}  // namespace tilewright::test
