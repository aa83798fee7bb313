// The twin of templates/ptx/mma.cuh. All instructions share one layout, which that file describes.
#pragma once

#include "templates/ptx/core.cuh"
#include "templates/spec/warp.cuh"
#include "tests/twin/fp8.hpp"

namespace tilewright {

template <Type Input, class Accumulator>
Accumulator add_register_products(Accumulator sum, u32 a, u32 b) {
  if constexpr (Input == Type::u4) {
    for (int i = 0; i < 32; i += 4) sum += int(a >> i & 15) * (int((b >> i & 15) ^ 8) - 8);
    return sum;
  } else if constexpr (!is_float(Input)) {
    return dot_bytes<Input>(a, b, sum);
  } else if constexpr (Input == Type::e4m3) {
    for (int i = 0; i < 32; i += 8) sum += twin::from_e4m3(a >> i) * twin::from_e4m3(b >> i);
    return sum;
  } else if constexpr (Input == Type::f32) {
    return sum + __uint_as_float(a & ~0x1fffU) * __uint_as_float(b & ~0x1fffU);
  } else {
    const auto value = [](u32 bits) { return Input == Type::f16 ? from_f16(bits) : __uint_as_float(bits << 16); };
    return sum + value(a) * value(b) + value(a >> 16) * value(b >> 16);
  }
}

template <Instruction Kind, Type Input, class Accumulator>
__attribute__((noinline)) void mma(Accumulator (&acc)[4], Vector a, u32 b0, u32 b1) {
  const twin::Registers* lanes = twin::exchange_in_warp({a.reg[0], a.reg[1], a.reg[2], a.reg[3], b0, b1});
  const u32 row = threadIdx.x % warp_threads / 4;
  for (u32 i = 0; i < 4; ++i) {
    const u32 col = threadIdx.x % 4 * 2 + i % 2;
    for (u32 k = 0; k < 8; ++k) {
      acc[i] = add_register_products<Input>(acc[i], lanes[4 * row + k % 4][k / 4 * 2 + i / 2],
                                            lanes[4 * col + k % 4][4 + k / 4]);
    }
    if constexpr (is_fp8(Input)) acc[i] = twin::truncated_fp8_sum(acc[i]);
  }
}

template <Instruction Kind>
void mma_in_f16(u32 (&acc)[2], Vector a, u32 b0, u32 b1) {
  float sums[] = {from_f16(acc[0]), from_f16(acc[0] >> 16), from_f16(acc[1]), from_f16(acc[1] >> 16)};
  mma<Kind, Type::f16>(sums, a, b0, b1);
  for (int h = 0; h < 2; ++h) acc[h] = round_pair<Type::f16>(sums[2 * h], sums[2 * h + 1]);
}

}  // namespace tilewright
