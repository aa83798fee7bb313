// What stands behind a GluePlan.
#pragma once

#include "runtime/executable.hpp"
#include "tilewright/glue.hpp"

namespace tilewright {

struct GluePlan::State {
  Executable executable;
  int ordinal;
  Buffer taps;  // Of a window.
};

/// Throws InputError.
Bindings checked_bindings(const GluePlan::State& state, const GlueOperands& operands);

}  // namespace tilewright
