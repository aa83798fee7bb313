// Sparse maps and layers on the CPU twin.
#include "tests/support/sparse.hpp"

#include <gmock/gmock.h>

#include <bit>
#include <numeric>
#include <set>

#include "generator/problem.hpp"
#include "generator/sparse/map.hpp"
#include "generator/sparse/problem.hpp"
#include "tests/support/support.hpp"
#include "tests/twin/machine.hpp"
#include "tilewright/cloud.hpp"
#include "tuner/reference_map.hpp"
#include "tuner/testbed.hpp"

namespace tilewright::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Numbers = std::vector<std::int32_t>;

const SparseConv three{.type = Type::f32, .c = 3, .k = 5};
const SparseConv halving{.type = Type::f32, .c = 3, .k = 5, .filter = 3, .stride = 2};

class Sparse : public testing::Test {
 protected:
  struct Map {
    MapSpec spec;
    Bindings bindings;
    MapHeader header;

    [[nodiscard]] ScratchLayout layout() const { return layout_of(spec, bindings.extents); }
    [[nodiscard]] std::string fault() const { return fault_in(header, bindings.extents).value_or(""); }
  };

  Map build(const MapSpec& spec, u64 source, Extents extents, std::optional<int> count = {}) {
    const Recipe recipe = map_recipe(spec);
    Map map{spec, Bindings(recipe.operands, extents), {}};
    map.bindings.set(Operand::input, source);
    map.bindings.set(Operand::row_count, count ? memory.upload(Numbers{*count}) : 0);
    map.bindings.set(Operand::output, memory.upload(std::vector<char>(map.layout().bytes, ++garbage_)));
    machine.run(recipe, map.bindings);
    map.header = memory.download<MapHeader>(map.bindings[Operand::output], 1).front();
    return map;
  }

  Map build(const SparseConv& layer, const Cloud& cloud, std::optional<u32> capacity = {},
            std::optional<int> count = {}) {
    const SparseFilter filter = filter_of(layer);
    const auto rows = u32(cloud.rows());
    return build(maps_for(layer).front(), memory.upload(cloud.coords),
                 {capacity.value_or(is_strided(filter) ? rows * filter.reach() : rows), rows}, count);
  }

  Map transposed(const Map& map) {
    return build({MapKind::transposed, map.spec.filter}, map.bindings[Operand::output],
                 {map.bindings.extents.input_rows, map.bindings.extents.rows});
  }

  Numbers read(const Map& map, u64 offset, std::size_t count) {
    return memory.download<std::int32_t>(map.bindings[Operand::output] + offset, count);
  }

  /// From the planes, which are what layers read.
  Numbers table_of(const Map& map) {
    const int volume = map.spec.filter.volume();
    const Numbers order = read(map, map.layout().order, map.header.rows);
    Numbers table(order.size() * volume, -2);
    for (int v = 0; v < volume; ++v) {
      const Numbers plane = read(map, map.layout().plane(v), order.size());
      for (std::size_t place = 0; place < order.size(); ++place) table.at(order[place] * volume + v) = plane[place];
    }
    return table;
  }

  Cloud outputs_of(const Map& map) {
    const int axes = map.spec.filter.axes;
    return {axes, read(map, map.layout().coordinates, std::size_t(map.header.rows) * (1 + axes))};
  }

  std::vector<float> pack(const SparseConv& layer, const std::vector<float>& weights, WeightLayout layout) {
    const Recipe recipe = packing_recipe(layer, layout).value();
    const std::vector<float> packed(operand_for(recipe.operands, Operand::output).bytes / 4);
    Bindings bindings(recipe.operands);
    bindings.set(Operand::input, memory.upload(weights));
    bindings.set(Operand::output, memory.upload(packed));
    machine.run(recipe, bindings);
    return memory.download<float>(bindings[Operand::output], packed.size());
  }

  /// The output starts as 99.
  std::vector<float> run(const SparseConv& layer, const Map& map, const std::vector<float>& x,
                         const std::vector<float>& weights,
                         const std::string& pattern = "warp-ffma-32x32x64b-*async2") {
    const std::vector<float> before(map.bindings.extents.rows * layer.k, 99);
    Bindings bindings(operands_of(canonical(layer)), map.bindings.extents);
    bindings.set(Operand::map, map.bindings[Operand::output]);
    bindings.set(Operand::input, memory.upload(x));
    bindings.set(Operand::weights, memory.upload(pack(layer, weights, WeightLayout::vck)));
    bindings.set(Operand::output, memory.upload(before));
    const Target h100 = target("h100");
    machine.run(lower(canonical(layer), config(pattern, canonical(layer), h100), h100), bindings);
    return memory.download<float>(bindings[Operand::output], before.size());
  }

  void expect_like_the_reference(SparseConv layer, const Cloud& cloud) {
    SCOPED_TRACE(describe(canonical(layer)));
    const Map map = build(layer, cloud);
    ASSERT_EQ(map.fault(), "");
    const Cloud coarse = layer.stride == 1 ? cloud : downsampled(cloud, layer);
    EXPECT_TRUE(layer.stride == 1 || outputs_of(map).coords == coarse.coords);
    EXPECT_TRUE(table_of(map) == reference_table(layer, cloud, coarse));
    layer.transposed = true;
    EXPECT_TRUE(table_of(transposed(map)) == reference_table(layer, cloud, coarse));
  }

  twin::Machine machine;
  Memory memory{machine};
  Target a100 = target("a100");

 private:
  char garbage_ = 0;
};

TEST_F(Sparse, MapsOfScatteredCloudsAreLikeTheReference) {
  expect_like_the_reference(three, scattered_cloud(3, 4500, -9, 18, 1));
  expect_like_the_reference(halving, scattered_cloud(3, 1100, -9, 18, 2));
  expect_like_the_reference({.c = 1, .k = 1, .filter = 5}, scattered_cloud(3, 300, -5, 9, 3));
  expect_like_the_reference({.c = 1, .k = 1, .filter = {3, 3}}, scattered_cloud(2, 900, -20, 35, 4));
  expect_like_the_reference({.c = 1, .k = 1, .filter = {4, 2}, .stride = {3, 2}}, scattered_cloud(2, 900, -20, 35, 5));
}

TEST_F(Sparse, TheEndsOfTheRangeAreNotNeighbours) {
  constexpr int low = -coordinate_limit;
  constexpr int high = coordinate_limit - 1;
  expect_like_the_reference(three, {3,
                                    {0,
                                     0,
                                     0,
                                     high,
                                     0,
                                     0,
                                     1,
                                     low,
                                     0,
                                     0,
                                     0,
                                     low,
                                     0,
                                     high,
                                     high,
                                     high,
                                     1,
                                     low,
                                     low,
                                     low,
                                     batch_limit - 1,
                                     high,
                                     high,
                                     high,
                                     batch_limit - 1,
                                     high,
                                     high,
                                     high - 1}});
}

TEST_F(Sparse, ACloudOnACoarseLatticeFitsTheHashTable) {
  Cloud cloud = scattered_cloud(3, 3000, -6, 12, 1);
  for (std::size_t i = 0; i < cloud.coords.size(); ++i) cloud.coords[i] *= i % 4 == 0 ? 1 : 1024;
  expect_like_the_reference(three, cloud);
}

TEST_F(Sparse, RowsWithTheMostOutputsFitTheHashTable) {
  Cloud cloud = scattered_cloud(3, 256, -6, 12, 1);
  for (std::size_t i = 0; i < cloud.coords.size(); ++i) {
    if (i % 4 != 0) cloud.coords[i] = 8 * cloud.coords[i] + 3;  // Its eight outputs then take a bin each.
  }
  expect_like_the_reference(halving, cloud);
}

TEST_F(Sparse, LayersAreLikeDenseConvolution) {
  const Cloud cloud = scattered_cloud(3, 200, -4, 8, 1);
  const std::vector<float> weights = whole_numbers(std::size_t{27} * 3 * 5, 2);
  const std::vector<float> x = whole_numbers(cloud.rows() * 3, 3);
  EXPECT_EQ(run(three, build(three, cloud), x, weights), dense_convolution(three, cloud, cloud, x, weights));

  const Cloud coarse = downsampled(cloud, halving);
  const Map down = build(halving, cloud, coarse.rows());
  EXPECT_EQ(run(halving, down, x, weights), dense_convolution(halving, cloud, coarse, x, weights));
  SparseConv up = halving;
  up.transposed = true;
  const std::vector<float> z = whole_numbers(coarse.rows() * 3, 4);
  EXPECT_EQ(run(up, transposed(down), z, weights), dense_convolution(up, coarse, cloud, z, weights));
}

TEST_F(Sparse, AGridClipsTheOutputs) {
  const Cloud cloud{3, {0, 3, 3, 3, 0, 0, 0, -1}};
  EXPECT_EQ(build(halving, cloud).header.rows, 8 + 2);
  const Map clipped = build({MapKind::downsample, filter_of(halving)}, memory.upload(cloud.coords), {16, 2, {2, 2, 3}});
  EXPECT_THAT(outputs_of(clipped).coords, ElementsAre(0, 1, 1, 2, 0, 1, 1, 1, 0, 0, 0, 0));
}

TEST_F(Sparse, TilesAreSortedListedHeaviestFirstAndTheSameEveryTime) {
  const Cloud cloud = generate_cloud({.c = 1, .k = 1, .rows = 6144, .neighbours = 3});
  const Map map = build(three, cloud);
  const Numbers records = read(map, map.layout().list(0), 2 * cloud.rows() / mask_rows);
  std::vector<int> live;
  for (std::size_t i = 1; i < records.size(); i += 2) live.push_back(std::popcount(u32(records[i])));
  EXPECT_TRUE(std::ranges::is_sorted(std::views::reverse(live)));
  const Numbers table = table_of(map);
  std::set<std::pair<std::size_t, std::size_t>> unsorted;
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i] >= 0) unsorted.emplace(i / 27 / mask_rows, i % 27);
  }
  EXPECT_LT(std::reduce(live.begin(), live.end()), 0.6 * double(unsorted.size()));
  const u64 first = map.layout().plane(0);
  const std::size_t count = (map.layout().list(1) - first) / 4;
  EXPECT_TRUE(read(map, first, count) == read(build(three, cloud), first, count));
}

TEST_F(Sparse, ACountInDeviceMemoryLeavesTheOtherRowsAlone) {
  Cloud cloud = scattered_cloud(3, 100, -4, 8, 1);
  const Cloud counted = cloud;
  cloud.coords.resize(std::size_t{4} * 900, 1 << 30);
  const std::vector<float> weights = whole_numbers(std::size_t{27} * 3 * 5, 2);
  const std::vector<float> x = whole_numbers(counted.rows() * 3, 3);
  std::vector<float> wanted = dense_convolution(three, counted, counted, x, weights);
  wanted.resize(cloud.rows() * 5, 99);
  EXPECT_EQ(run(three, build(three, cloud, {}, 100), x, weights), wanted);
}

TEST_F(Sparse, FaultsAreNamedAndTurnEveryOutputIntoNan) {
  const Cloud good = scattered_cloud(3, 1500, -20, 40, 1);
  const auto with = [&](std::size_t index, int value) {
    Cloud cloud = good;
    cloud.coords[index] = value;
    return cloud;
  };
  Cloud twice = good;
  std::copy_n(&good.coords[4 * 7], 4, &twice.coords[4 * 1400]);
  const std::vector<std::pair<Map, std::string>> faults{
      {build(three, twice), "row 7 has the same coordinates"},
      {build(three, with(4 * 9 + 2, coordinate_limit)), "row 9 is, or has an output, outside"},
      {build(halving, with(4 * 9 + 3, INT32_MIN)), "row 9 is, or has an output, outside"},
      {build(three, with(4 * 5, -1)), "row 5 is"},
      {build(three, good, {}, 1501), "above the capacity"},
      {build(halving, good, {}, -1), "negative"},
      {build(halving, good, downsampled(good, halving).rows() - 1), "more rows than the capacity"},
      {build(halving, good, 3), "more rows than the capacity of 3"},
      {transposed(build(halving, twice)), "the map that gave it has a fault"}};
  const std::vector<float> weights = whole_numbers(std::size_t{27} * 3 * 5, 1);
  for (const auto& [map, message] : faults) {
    EXPECT_THAT(map.fault(), HasSubstr(message));
    EXPECT_THAT(run(three, map, {}, weights), testing::Each(testing::IsNan())) << message;
  }
  SparseConv rounded = three;
  rounded.math = Math::tf32;
  EXPECT_THAT(run(rounded, faults.front().first, {}, weights, "warpgroup-*"), testing::Each(testing::IsNan()));
}

TEST_F(Sparse, AFaultTurnsAWeightGradientIntoNan) {
  const Map map = build(three, {3, {0, 1, 1, 1, 0, 1, 1, 1}});
  SparseConv layer = three;
  layer.gradient = Gradient::weight;
  const Problem stated = canonical(layer);
  const Recipe recipe = lower(stated, config("*-split*", stated, a100), a100);
  const std::vector<float> zeros(std::size_t{27} * 3 * 5);
  Bindings bindings(recipe.operands, map.bindings.extents);
  bindings.set(Operand::map, map.bindings[Operand::output]);
  bindings.set(Operand::output, memory.upload(zeros));
  bindings.set(Operand::workspace, memory.allocate(recipe.workspace_bytes));
  machine.run(recipe, bindings);
  EXPECT_THAT(memory.download<float>(bindings[Operand::output], zeros.size()), testing::Each(testing::IsNan()));
}

TEST_F(Sparse, ACallersTableLoadsInEitherOrderAndIsChecked) {
  const SparseFilter filter = filter_of({3, 1, 3}, 1, {}, 3);
  Numbers table(18, -1);  // The second row has no neighbours.
  std::iota(table.begin(), table.begin() + 9, 0);
  EXPECT_EQ(table_of(build({MapKind::table, filter}, memory.upload(table), {2, 9})), table);
  const Map reordered = build({MapKind::table, filter, true}, memory.upload(table), {1, 9});
  EXPECT_THAT(table_of(reordered), ElementsAre(0, 3, 6, 1, 4, 7, 2, 5, 8));
  const SparseConv layer{.type = Type::f32, .c = 1, .k = 1, .filter = {3, 1, 3}};
  EXPECT_THAT(run(layer, build({MapKind::table, filter}, memory.upload(table), {2, 9}), std::vector<float>(9, 2),
                  std::vector<float>(9, 3)),
              ElementsAre(54, 0));
  EXPECT_THAT(build({MapKind::table, filter}, memory.upload(table), {2, 8}).fault(), HasSubstr("row 0 of the table"));
  table[10] = -2;
  EXPECT_THAT(build({MapKind::table, filter}, memory.upload(table), {2, 9}).fault(), HasSubstr("row 1 of the table"));
}

TEST_F(Sparse, EveryWeightLayoutPacksAlike) {
  for (const auto& [x, z] : {std::pair(3, 5), std::pair(2, 3)}) {
    const SparseConv layer{.type = Type::f32, .c = 2, .k = 3, .filter = {x, 1, z}};
    const int volume = x * z;
    std::vector<float> vck(std::size_t{6} * volume);
    std::ranges::iota(vck, 1);
    std::map<WeightLayout, std::vector<float>> others{
        {WeightLayout::krsc, vck}, {WeightLayout::kcrs, vck}, {WeightLayout::torchsparse, vck}};
    for (int i = 0; i < 6 * volume; ++i) {
      const auto [v, c, k] = std::tuple(i / 6, i / 3 % 2, i % 3);
      others[WeightLayout::krsc][(k * volume + v) * 2 + c] = vck[i];
      others[WeightLayout::kcrs][(k * 2 + c) * volume + v] = vck[i];
      others[WeightLayout::torchsparse][(volume % 2 == 0 ? v : v % z * x + v / z) * 6 + i % 6] = vck[i];
    }
    for (const auto& [layout, weights] : others)
      EXPECT_EQ(pack(layer, weights, layout), pack(layer, vck, WeightLayout::vck));
  }
}

TEST_F(Sparse, NoRowsAndOneRowAreRight) {
  for (const char* words :
       {"rows=0 neighbours=6", "rows=1 neighbours=1", "rows=0 neighbours=6 stride=2 transposed=true"}) {
    const Problem layer = problem(std::string("sparse_conv type=f16 c=32 k=32 filter=3 ") + words);
    EXPECT_EQ(Testbed(machine, layer).check(lower(layer, config("*", layer, a100), a100)).value_or(""), "") << words;
  }
}

}  // namespace
}  // namespace tilewright::test
