// For tests/gpu/kernels_test.cpp, which includes it by this name.
#pragma once

#include "runtime/precompiler.hpp"
