// The GEMM operator, as generator.cpp calls on it.
#pragma once

#include "generator/generator.hpp"

namespace tilewright {

Rejection reject_config(const Gemm& gemm, const Config& config, const Target& target);

/// `config` must be legal for these two.
double predict_us(const Gemm& gemm, const Config& config, const Target& target);
Recipe recipe_for(const Gemm& gemm, const Config& config, const Target& target);

/// Unsorted.
std::vector<Candidate> candidates_for(const Gemm& gemm, const Target& target);

}  // namespace tilewright
