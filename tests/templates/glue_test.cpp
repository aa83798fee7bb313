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

/// 3 x 3 windows of signed codes with a stride of 2, which reach over the top and the left. It is large, so a thread
/// takes 16 channels.
Glue max_pool() {
  ImageWindow window{.input_size = 32, .rows = {}, .cols = {}, .takes_max = true};
  for (int tap = 0; tap < 48; ++tap) window.rows.push_back({tap / 3 * 2 + tap % 3 - 1});
  window.cols = window.rows;
  return {.sizes = {1, 16, 16, 1024},
          .input = {Type::s8, {0, 32768, 1024, 1}},
          .output = {Type::s8, {0, 16384, 1024, 1}},
          .window = window};
}

/// Runs glue that has a window.
template <class Out, class In>
std::vector<Out> window_results(const Glue& glue, const std::vector<In>& x, std::size_t count) {
  twin::Machine machine;
  Memory memory(machine);
  std::vector<WindowTap> taps = glue.window->rows;
  taps.insert(taps.end(), glue.window->cols.begin(), glue.window->cols.end());
  const Recipe recipe = glue_recipe(glue);
  Bindings bindings(recipe.operands);
  bindings.set(Operand::input, memory.upload(x));
  bindings.set(Operand::weights, memory.upload(taps));
  bindings.set(Operand::output, memory.allocate(count * sizeof(Out)));
  machine.run(recipe, bindings);
  return memory.download<Out>(bindings[Operand::output], count);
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
  std::vector<unsigned char> x(99 * 16);
  std::ranges::generate(x, [random = std::mt19937(1)]() mutable { return random() % 256; });
  ASSERT_GT(glue_recipe(global_sum()).launches.front().shared_bytes, 0);
  std::vector<float> expected(16);
  for (int i = 0; i < 99 * 16; ++i) expected[i % 16] += i / 16 % 11 == 10 ? 0 : 2 * float(x[i] - 3);
  EXPECT_EQ(window_results<float>(global_sum(), x, 16), expected);
}

TEST(Glue, FindsTheLargestSignedCodes) {
  std::vector<signed char> x(1 << 20);
  std::ranges::generate(x, [random = std::mt19937(2)]() mutable { return random() % 150 - 128; });
  std::vector<signed char> expected(1 << 18, -128);
  for (int i = 0; i < 1 << 18; ++i) {
    const int y = i / 16384 * 2;
    const int column = i / 1024 % 16 * 2;
    for (int row = std::max(y - 1, 0); row <= y + 1; ++row) {
      for (int col = std::max(column - 1, 0); col <= column + 1; ++col)
        expected[i] = std::max(expected[i], x[(row * 32 + col) * 1024 + i % 1024]);
    }
  }
  EXPECT_TRUE(window_results<signed char>(max_pool(), x, expected.size()) == expected);
}

TEST(Glue, CompilesWithoutLocalMemory) {
  for (const int architecture : {75, 90}) {
    for (const Glue& glue : {quantizing_transpose(), global_sum(), max_pool()}) {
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
