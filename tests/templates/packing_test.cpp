// Users save packed weights with their layout key, and a later version runs them if its own key is the same.
#include <gmock/gmock.h>

#include <set>

#include "common/hash.hpp"
#include "tests/support/support.hpp"
#include "tests/twin/machine.hpp"

namespace tilewright::test {
namespace {

/// Of what the twin packs, from weights that are the same everywhere.
u64 digest_of_packed(const Problem& layer) {
  const Recipe recipe = packing_recipe(layer, WeightLayout::krsc).value();
  std::mt19937 random(1);
  std::vector<char> weights(operand_for(recipe.operands, Operand::input).bytes);
  for (char& byte : weights) byte = char(random() & 0xbf);  // No float is infinite or NaN.
  twin::Machine machine;
  Memory memory(machine);
  const std::size_t bytes = operand_for(recipe.operands, Operand::output).bytes;
  Bindings bindings(recipe.operands);
  bindings.set(Operand::input, memory.upload(weights));
  bindings.set(Operand::output, memory.upload(std::vector<char>(bytes)));
  machine.run(recipe, bindings);
  const std::vector<char> packed = memory.download<char>(bindings[Operand::output], bytes);
  return short_hash_of({packed.data(), bytes});
}

TEST(PackedLayout, ItsKeyChangesWhenItsBytesDoAndOnlyThen) {
  struct Saved {
    const char* words;
    u64 key, digest;
  };
  const std::vector<Saved> saved{
      {"conv2d type=f16 n=1 h=9 w=9 c=24 k=70 filter=3,2", 0x25fa8cc4955c59d, 0x22edd1e6de307edd},
      {"conv2d type=u8 n=1 h=9 w=9 c=3 k=8 filter=5", 0x4197ed51df88967b, 0x6f759202970474fa},
      {"conv2d type=u4 n=1 h=9 w=9 c=64 k=8 filter=2", 0x62c5366ccf060c31, 0xafdda7e05842f168},
      {"conv2d type=s8 n=1 h=9 w=9 c=32 k=32 filter=3 groups=8", 0x5b2300dc9bcd82bb, 0x6117c932d78cb9d6},
      {"conv2d type=s8 n=1 h=9 w=9 c=20 k=20 filter=3 groups=20", 0x28b894849fc790ab, 0x98a85951ff3eb912},
      {"conv2d type=f32 n=1 h=9 w=9 c=9 k=8 filter=3", 0x740d8ecafb075f41, 0xe6e374acda6b42f3},
      {"sparse_conv type=f32 c=9 k=7 filter=3,1,3 rows=99 neighbours=2", 0x4c6b10897c1ce2ff, 0xc9121e43eb176f1b},
      {"sparse_conv type=bf16 c=5 k=40 filter=3 rows=99 neighbours=2", 0x7d9c6b1e928b1e55, 0xa2b6b77f038bc505},
      {"sparse_conv type=f32 c=6 k=7 filter=3,1,3 rows=99 neighbours=2", 0x3a5447431cd9d4ad, 0x7190063a03466780},
      {"sparse_conv type=f32 math=tf32 c=6 k=7 filter=3,1,3 rows=99 neighbours=2", 0x5ff43a36daed63bb,
       0xa40d5ecf2490b31a}};
  for (const auto& [words, saved_key, saved_digest] : saved) {
    const u64 key = packed_layout_key(problem(words));
    const u64 digest = digest_of_packed(problem(words));
    EXPECT_TRUE(key == saved_key && digest == saved_digest)
        << fmt::format("{{\"{}\", {:#x}, {:#x}}}\n", words, key, digest)
        << "If the bytes are meant to change, raise the operator's layout number, and then put the new values here.";
  }
}

TEST(PackedLayout, OneKeyServesALayerAtEverySizeAndNoOtherLayer) {
  const auto key = [](const std::string& words) { return packed_layout_key(problem("conv2d " + words)); };
  EXPECT_EQ(key("type=s8 n=1 h=9 w=9 c=4 k=8 filter=3"),
            key("type=s8 n=7 h=30 w=20 c=4 k=8 filter=3 stride=2 pad=1 bias=true out=f32"));
  EXPECT_EQ(key("type=f32 n=1 h=9 w=9 c=16 k=8 filter=3"), key("type=f32 n=1 h=9 w=9 c=16 k=8 filter=3 math=tf32"));
  std::set<u64> keys;
  for (const char* layer : {"type=s8 c=4 k=8 filter=3", "type=f16 c=4 k=8 filter=3", "type=s8 c=8 k=4 filter=3",
                            "type=s8 c=4 k=8 filter=1,9", "type=s8 c=4 k=8 filter=9,1",
                            "type=s8 c=4 k=8 filter=3 groups=2", "type=s8 c=4 k=8 filter=3 dilation=2"})
    EXPECT_TRUE(keys.insert(key(std::string("n=1 h=9 w=9 ") + layer)).second) << layer;
}

}  // namespace
}  // namespace tilewright::test
