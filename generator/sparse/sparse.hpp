// The sparse convolution operator, as generator.cpp calls on it.
#pragma once

#include "generator/generator.hpp"

namespace tilewright {

Rejection reject_config(const SparseConv& conv, const Config& config, const Target& target);

/// `config` must be legal for these two.
double predict_us(const SparseConv& conv, const Config& config, const Target& target);
Recipe recipe_for(const SparseConv& conv, const Config& config, const Target& target);

/// Unsorted.
std::vector<Candidate> candidates_for(const SparseConv& conv, const Target& target);

Recipe packing_for(const SparseConv& conv, WeightLayout layout);

}  // namespace tilewright
