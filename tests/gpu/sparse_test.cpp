// Sparse maps and layers through the public interface.
#include "tests/support/sparse.hpp"

#include "tests/gpu/support.hpp"
#include "tuner/reference_map.hpp"
#include "tuner/timing.hpp"

namespace tilewright::test {
namespace {

using testing::HasSubstr;
using Floats = std::vector<float>;

constexpr std::size_t channels = 4;
const SparseConv same{.type = Type::f32, .c = channels, .k = channels, .math = Math::tf32};
const SparseConv down{.type = Type::f32, .c = channels, .k = channels, .stride = 2};
const SparseConv up{.type = Type::f32, .c = channels, .k = channels, .stride = 2, .transposed = true};

class SparseLibrary : public GpuTest {
 protected:
  Stream stream() { return machine().stream(); }

  Coordinates on_gpu(const Cloud& cloud) { return {.data = to_gpu(cloud.coords), .rows = cloud.rows()}; }

  /// Packs the weights, and gives a function that queues the layer.
  std::function<void()> layer(const SparseConv& conv, const SparseMap& map, const void* x, void* y) {
    const Plan plan = context().plan(conv);
    const PackedWeights packed =
        plan.pack(to_gpu(weights), WeightLayout::vck, scratch(plan.packed_weights_bytes()), stream());
    return [=, this] { plan.run({.x = x, .weights = packed, .map = map, .y = y}, stream()); };
  }

  Floats result(const SparseConv& conv, const SparseMap& map, const Floats& x) {
    const std::size_t count = map.rows(stream()) * channels;
    float* y = to_gpu(Floats(count));
    layer(conv, map, to_gpu(x), y)();
    return from_gpu(y, count);
  }

  Floats weights = whole_numbers(27 * channels * channels, 1);
};

TEST_F(SparseLibrary, MapsOfEveryKindAreLikeDenseConvolution) {
  const Cloud fine = scattered_cloud(3, 9000, -12, 24, 1);
  const Floats x = whole_numbers(fine.rows() * channels, 2);
  const Floats wanted = dense_convolution(same, fine, fine, x, weights);
  EXPECT_TRUE(result(same, context().submanifold(on_gpu(fine), {}, stream()), x) == wanted);
  const NeighbourTable table{
      .data = to_gpu(reference_table(same, fine, fine)), .rows = fine.rows(), .input_rows = fine.rows()};
  EXPECT_TRUE(result(same, context().map_from_table(table, {}, stream()), x) == wanted);

  const SparseMap map = context().downsample(on_gpu(fine), {.stride = 2}, stream());
  const Coordinates outputs = map.output_coordinates();
  const Cloud coarse{3, from_gpu(outputs.data, 4 * outputs.rows)};
  EXPECT_TRUE(coarse.coords == downsampled(fine, down).coords);
  const Floats z = result(down, map, x);
  EXPECT_TRUE(z == dense_convolution(down, fine, coarse, x, weights));
  EXPECT_TRUE(result(up, map.transposed(stream()), z) == dense_convolution(up, coarse, fine, z, weights));

  Coordinates bounded = on_gpu({3, {0, 3, 3, 3}});
  bounded.grid = 4;
  const Coordinates clipped = context().downsample(bounded, {.stride = 2}, stream()).output_coordinates();
  EXPECT_EQ(clipped.rows, 1);
  EXPECT_EQ(clipped.grid, Axes(2, 2, 2));
}

TEST_F(SparseLibrary, AWeightGradientHasTheSameBitsInEveryRunAndOnAMapBuiltAnew) {
  const Cloud cloud = scattered_cloud(3, 60000, -20, 40, 1);
  std::mt19937 random(1);
  Floats features(cloud.rows() * channels);
  std::ranges::generate(features, [&] { return std::normal_distribution<float>()(random); });
  const float* x = to_gpu(features);
  const Plan plan =
      context().plan(SparseConv{.type = Type::f32, .c = channels, .k = channels, .gradient = Gradient::weight});
  const auto gradient = [&] {
    float* dw = to_gpu(Floats(weights.size()));
    const SparseMap map = context().submanifold(on_gpu(cloud), {}, stream());
    plan.run({.x = x, .dy = x, .map = map, .dw = dw, .workspace = scratch(plan.workspace_bytes())}, stream());
    return from_gpu(dw, weights.size());
  };
  const Floats first = gradient();
  EXPECT_NEAR(first[13 * channels], 60000, 2000);  // The centre's sum of squares.
  for (int run = 0; run < 10; ++run) EXPECT_TRUE(gradient() == first);
}

// Each layer reads its map before it waits for its predecessor, and each rebuild overwrites what layers have read.
TEST_F(SparseLibrary, AWholeFrameReplaysOnCloudsOfOtherSizesAndSurvivesAFault) {
  constexpr std::size_t capacity = 30000;
  auto* coords = to_gpu(std::vector<std::int32_t>(4 * capacity));
  auto* count = to_gpu<std::int32_t>({0});
  const Floats x = whole_numbers(capacity * channels, 2);
  const std::array<float*, 4> features{to_gpu(x), to_gpu(x), to_gpu(x), to_gpu(x)};
  const SparseMap fine_map = context().submanifold({coords, capacity, count}, {}, stream());
  const SparseMap down_map = context().downsample({coords, capacity, count}, {.stride = 2}, stream());
  const SparseMap up_map = down_map.transposed(stream());
  const std::vector layers{std::pair(fine_map, layer(same, fine_map, features[0], features[1])),
                           std::pair(down_map, layer(down, down_map, features[1], features[2])),
                           std::pair(up_map, layer(up, up_map, features[2], features[3]))};
  std::optional<SparseMap> captured_map;
  const GraphExec frame = capture(
      [&] {
        for (const auto& [map, run] : layers) {
          map.rebuild(stream());
          run();
        }
        captured_map = context().submanifold(down_map.output_coordinates(), {}, stream());
      },
      stream(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  const auto replay = [&](const Cloud& cloud) {
    const auto rows = std::int32_t(cloud.rows());
    machine().write(reinterpret_cast<u64>(coords), cloud.coords.data(), 4 * cloud.coords.size());
    machine().write(reinterpret_cast<u64>(count), &rows, sizeof(rows));
    driver().launch_graph(frame.get(), stream());
  };
  for (const int rows : {20000, 0, 777, 30000}) {
    const Cloud fine = scattered_cloud(3, rows, -15, 30, rows);
    const Cloud coarse = downsampled(fine, down);
    replay(fine);
    const Floats first = dense_convolution(same, fine, fine, x, weights);
    const Floats wanted =
        dense_convolution(up, coarse, fine, dense_convolution(down, fine, coarse, first, weights), weights);
    EXPECT_TRUE(from_gpu(features[3], wanted.size()) == wanted) << rows;
    EXPECT_EQ(captured_map->rows(stream()), coarse.rows());
    replay({3, std::vector<std::int32_t>(8)});
    EXPECT_THAT(from_gpu(features[3], x.size()), testing::Each(testing::IsNan()));
    EXPECT_THAT(refusal([&] { std::ignore = down_map.rows(stream()); }), HasSubstr("same coordinates"));
    EXPECT_THAT(refusal([&] { std::ignore = captured_map->rows(stream()); }), HasSubstr("has a fault"));
  }
}

TEST_F(SparseLibrary, TheSameCloudGivesTheSameMap) {
  const Coordinates cloud = on_gpu(generate_cloud({.c = 1, .k = 1, .rows = 400000}));
  const auto bytes_of_a_map = [&] {
    std::pair<char*, std::size_t> block;
    const auto allocate = [&](std::size_t bytes) {
      block = {to_gpu(std::vector<char>(bytes)), bytes};
      return std::shared_ptr<void>(block.first, [](void* /*kept by the test*/) {});
    };
    const SparseMap map =
        context().downsample(cloud, {.stride = 2, .capacity = 600000, .allocate = allocate}, stream());
    return from_gpu(block.first, MapLayout(27, 600000).end);
  };
  EXPECT_TRUE(bytes_of_a_map() == bytes_of_a_map());
}

TEST_F(SparseLibrary, MistakesAreRefusedByName) {
  const Coordinates two = on_gpu({3, {0, 1, 1, 1, 0, 1, 1, 2}});
  const SparseMap map = context().submanifold(two, {}, stream());
  auto* features = to_gpu(Floats(2 * channels));
  const std::vector<std::pair<std::function<void()>, std::string>> mistakes{
      {[&] { std::ignore = context().submanifold(on_gpu({3, std::vector<std::int32_t>(8)})); }, "row 0 has the same"},
      {[&] { std::ignore = context().submanifold(on_gpu({3, {0, 0, 1 << 20, 0}})); }, "outside the supported range"},
      {[&] { std::ignore = context().downsample(two, {.stride = 2, .capacity = 1}); }, "capacity of 1"},
      {[&] { std::ignore = context().map_from_table({two.data, 8, nullptr, 2}, {.filter = 1}); }, "row 7 of the table"},
      {[&] { std::ignore = context().submanifold({nullptr, 5}); }, "is null"},
      {[&] { std::ignore = context().submanifold(two, {.stride = 2}); }, "has a stride of 1"},
      {[&] { std::ignore = context().submanifold(two, {.filter = {3, 3}}); }, "the cloud has 3 axes"},
      {[&] { map.rebuild(); }, "count in device memory"},
      {layer(down, map, features, to_gpu(Floats(1))), "was not built for"},
      {layer(same, map, features, features), "overlaps y"},
      {layer(same, map, features, nullptr), "y is null"}};
  for (const auto& [mistake, message] : mistakes) EXPECT_THAT(refusal(mistake), HasSubstr(message));
  EXPECT_EQ(refusal(layer(same, context().submanifold({}, {}, stream()), nullptr, nullptr)), "no InputError");
  EXPECT_EQ(map.rows(stream()), 2);
}

TEST_F(SparseLibrary, TheUNetExampleRuns) {
  if (!exists(build_folder / "example_unet")) GTEST_SKIP() << "the examples were not built";
  const Outcome example = run_program({build_folder / "example_unet"});
  EXPECT_EQ(example.status, 0) << example.err;
  EXPECT_THAT(example.out, testing::AllOf(HasSubstr("100000 rows"), HasSubstr("50000 rows")));
}

}  // namespace
}  // namespace tilewright::test
