// The `wgmma` instruction. It names every one of its accumulators, so each width needs a statement of its own:
// the build writes their operand lists (cmake/WgmmaOperands.cmake) and a kernel defines the one it uses.
#pragma once

#include "templates/ptx/core.cuh"
#include "templates/ptx/wgmma_operands.cuh"

// Defines `struct Wgmma`, whose functions add (or, unless `add`, assign) 64 x WIDTH products to `acc`.
// TYPES completes the instruction's name, and OPTIONS are its trailing immediates.
#define TW_DEFINE_WGMMA(WIDTH, ACCUMULATOR, CONSTRAINT, TYPES, OPTIONS) \
  TW_WGMMA_OPERANDS_##WIDTH(TW_WGMMA_STRUCT, CONSTRAINT, WIDTH, ACCUMULATOR, TYPES, OPTIONS)

#define TW_WGMMA_STRUCT(WIDTH, ACCUMULATOR, TYPES, OPTIONS, ACCUMULATORS, ADD, Y, X, X_REGISTERS, ...)                \
  struct Wgmma {                                                                                                      \
    static TW_DEVICE void multiply(ACCUMULATOR (&acc)[(WIDTH) / 2], tilewright::u64 x, tilewright::u64 y, bool add) { \
      asm volatile(TW_WGMMA_TEXT(WIDTH, TYPES, OPTIONS, ACCUMULATORS, ADD, Y, X)                                      \
                   : __VA_ARGS__                                                                                      \
                   : "r"(int(add)), "l"(y), "l"(x));                                                                  \
    }                                                                                                                 \
    static TW_DEVICE void multiply(ACCUMULATOR (&acc)[(WIDTH) / 2], tilewright::Vector x, tilewright::u64 y,          \
                                   bool add) {                                                                        \
      asm volatile(TW_WGMMA_TEXT(WIDTH, TYPES, OPTIONS, ACCUMULATORS, ADD, Y, X_REGISTERS)                            \
                   : __VA_ARGS__                                                                                      \
                   : "r"(int(add)), "l"(y), "r"(x.reg[0]), "r"(x.reg[1]), "r"(x.reg[2]), "r"(x.reg[3]));              \
    }                                                                                                                 \
    /* Keeps the compiler from moving uses of the acc across this point. */                                           \
    static TW_DEVICE void pin(ACCUMULATOR (&acc)[(WIDTH) / 2]) { asm volatile("" : __VA_ARGS__); }                    \
  }

#define TW_WGMMA_TEXT(WIDTH, TYPES, OPTIONS, ACCUMULATORS, ADD, Y, X)                                                 \
  "{ .reg .pred p; setp.ne.b32 p, " ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #WIDTH TYPES " " ACCUMULATORS ", " X \
  ", " Y ", p" OPTIONS "; }"

namespace tilewright {

TW_DEVICE void begin_wgmma_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TW_DEVICE void commit_wgmma_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
TW_DEVICE void wait_for_older_wgmma() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

/// The branch is never taken. It ends the basic block, without which ptxas 13.0 moves reads of the accumulators
/// above the wait. It would drop a branch that repeats an earlier test, so each wait in a row has its own `nth`.
TW_DEVICE void wait_for_all_wgmma(u32 nth = 0) {
  asm volatile(
      "{ .reg .pred p; AGAIN: wgmma.wait_group.sync.aligned 0; setp.eq.u32 p, %0, %1; @p bra.uni AGAIN; }" ::"r"(
          gridDim.y),
      "r"(2 * nth)
      : "memory");
}

}  // namespace tilewright
