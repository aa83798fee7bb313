// The `mma.sync` instructions, each widened to the same job: 16 x 8 accumulators over 32 bytes of depth.
//
// With g = lane / 4 and q = lane % 4, a.reg[2 w + h] is bytes 4 q to 4 q + 3 of vector w of row 8 h + g,
// b0 and b1 are the same bytes of column g, and acc[2 h + e] is row 8 h + g, column 2 q + e.
#pragma once

#include "templates/ptx/core.cuh"
#include "templates/spec/warp.cuh"

namespace tilewright {

#define TW_MMA(SHAPE, TYPES, KIND)                                                                                   \
  asm("mma.sync.aligned." SHAPE ".row.col." TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : KIND(acc[0]), KIND(acc[1]), KIND(acc[2]), KIND(acc[3])                                                       \
      : "r"(a.reg[0]), "r"(a.reg[1]), "r"(a.reg[2]), "r"(a.reg[3]), "r"(b0), "r"(b1))

#define TW_MMA_8X8(SHAPE, TYPES)                                                             \
  asm("mma.sync.aligned." SHAPE ".row.col.s32." TYPES ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(acc[i % 2 * 2]), "+r"(acc[i % 2 * 2 + 1])                                       \
      : "r"(a.reg[i]), "r"(i < 2 ? b0 : b1))

/// `Input` is the type of `a`. Integers in `b` are signed.
template <Instruction Kind, Type Input, class Accumulator>
TW_DEVICE void mma(Accumulator (&acc)[4], Vector a, u32 b0, u32 b1) {
  // NOLINTNEXTLINE(bugprone-branch-clone): it does not compare the instructions' text.
  if constexpr (Kind == Instruction::mma_m16n8k16 && Input == Type::f16) {
    TW_MMA("m16n8k16", "f32.f16.f16.f32", "+f");
  } else if constexpr (Kind == Instruction::mma_m16n8k16) {
    TW_MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
  } else if constexpr (Kind == Instruction::mma_tf32) {
    TW_MMA("m16n8k8", "f32.tf32.tf32.f32", "+f");
  } else if constexpr (Kind == Instruction::mma_m16n8k32 && Input == Type::e4m3) {
    TW_MMA("m16n8k32", "f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (Kind == Instruction::mma_m16n8k32 && Input == Type::s8) {
    TW_MMA("m16n8k32", "s32.s8.s8.s32", "+r");
  } else if constexpr (Kind == Instruction::mma_m16n8k32) {
    TW_MMA("m16n8k32", "s32.u8.s8.s32", "+r");
  } else if constexpr (Kind == Instruction::mma_m16n8k64) {
    TW_MMA("m16n8k64", "s32.u4.s4.s32", "+r");
  } else if constexpr (Kind == Instruction::mma_m16n8k8) {
#pragma unroll
    for (int w = 0; w < 2; ++w) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
          : "r"(a.reg[2 * w]), "r"(a.reg[2 * w + 1]), "r"(w == 0 ? b0 : b1));
    }
  } else {
    static_assert(Kind == Instruction::mma_m8n8k16 || Kind == Instruction::mma_m8n8k32);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (Input == Type::s8) TW_MMA_8X8("m8n8k16", "s8.s8");
      if constexpr (Input == Type::u8) TW_MMA_8X8("m8n8k16", "u8.s8");
      if constexpr (Input == Type::u4) TW_MMA_8X8("m8n8k32", "u4.s4");
    }
  }
}

/// Sums in f16: acc[h] has both columns of row 8 h + g.
template <Instruction Kind>
TW_DEVICE void mma_in_f16(u32 (&acc)[2], Vector a, u32 b0, u32 b1) {
  if constexpr (Kind == Instruction::mma_m16n8k16_f16) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(acc[0]), "+r"(acc[1])
        : "r"(a.reg[0]), "r"(a.reg[1]), "r"(a.reg[2]), "r"(a.reg[3]), "r"(b0), "r"(b1));
  } else {
    static_assert(Kind == Instruction::mma_m16n8k8_f16);
#pragma unroll
    for (int w = 0; w < 2; ++w) {
      asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
          : "+r"(acc[0]), "+r"(acc[1])
          : "r"(a.reg[2 * w]), "r"(a.reg[2 * w + 1]), "r"(w == 0 ? b0 : b1));
    }
  }
}

#undef TW_MMA_8X8
#undef TW_MMA

}  // namespace tilewright
