// What a Conv2d means: its rules, its canonical form, and the GEMM that it amounts to.
#pragma once

#include <optional>

#include "generator/epilogue.hpp"
#include "templates/spec/conv.cuh"
#include "tilewright/problem.hpp"

namespace tilewright {

/// Throws InputError.
Conv2d canonical_form(const Conv2d& conv);

Geometry geometry_of(const Conv2d& conv);

EpilogueProblem epilogue_problem(const Conv2d& conv);
EpilogueSpec epilogue_spec(const Conv2d& conv);

struct ConvBytes {
  i64 input, weights, output;  // The weights are as the caller has them, before packing.
};
ConvBytes bytes_of(const Conv2d& conv);

double operation_count(const Conv2d& conv);
std::optional<double> distance_between(const Conv2d& a, const Conv2d& b);

}  // namespace tilewright
