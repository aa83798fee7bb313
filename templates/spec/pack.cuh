// What the kernels that pack weights have in common.
#pragma once

#include "templates/spec/base.cuh"

namespace tilewright {

struct PackParameters {
  u64 from, to;
};

constexpr int pack_threads = 128;

}  // namespace tilewright
