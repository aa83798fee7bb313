// The twin of templates/ptx/wgmma.cuh.
#pragma once

#include "templates/ptx/core.cuh"

#define TW_DEFINE_WGMMA(WIDTH, ACCUMULATOR, CONSTRAINT, TYPES, OPTIONS) \
  constexpr twin::WgmmaForm wgmma_form{WIDTH, TYPES, OPTIONS};          \
  using Wgmma = tilewright::TwinWgmma<ACCUMULATOR, (WIDTH) / 2, wgmma_form>

namespace tilewright {

template <class Accumulator, int Count, const twin::WgmmaForm& Form>
struct TwinWgmma {
  static void multiply(Accumulator (&acc)[Count], u64 x, u64 y, bool add) {
    twin::start_wgmma(Form, acc, nullptr, x, y, add);
  }
  static void multiply(Accumulator (&acc)[Count], Vector x, u64 y, bool add) {
    twin::start_wgmma(Form, acc, x.reg, 0, y, add);
  }
  static void pin(Accumulator (& /*acc*/)[Count]) {}
};

using twin::commit_wgmma_group;

inline void begin_wgmma_group() {}
inline void wait_for_older_wgmma() { twin::wait_for_wgmma(1); }
inline void wait_for_all_wgmma(u32 /*nth*/ = 0) { twin::wait_for_wgmma(0); }

}  // namespace tilewright
