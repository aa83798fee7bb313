// The convolution operator, as generator.cpp calls on it, and the packing of its weights.
#pragma once

#include "generator/generator.hpp"

namespace tilewright {

Rejection reject_config(const Conv2d& conv, const Config& config, const Target& target);

/// `config` must be legal for these two.
double predict_us(const Conv2d& conv, const Config& config, const Target& target);
Recipe recipe_for(const Conv2d& conv, const Config& config, const Target& target);

/// Unsorted.
std::vector<Candidate> candidates_for(const Conv2d& conv, const Target& target);

Recipe packing_for(const Conv2d& conv, WeightLayout layout);

}  // namespace tilewright
