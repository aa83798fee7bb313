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

/// Reads the `input` slot and writes the `output` slot.
Recipe packing_recipe(const Conv2d& conv, WeightLayout layout);

/// The same for two problems only if one's packed weights serve the other. Never 0.
u64 packed_layout_key(const Conv2d& conv);

}  // namespace tilewright
