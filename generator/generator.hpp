// problem -> legal configs -> cost -> recipe, for every operator. Pure: no GPU and no files.
// Problems must be canonical.
#pragma once

#include <string>
#include <vector>

#include "generator/config.hpp"
#include "generator/device.hpp"
#include "generator/recipe.hpp"
#include "tilewright/problem.hpp"

namespace tilewright {

struct Candidate {
  Config config;
  double predicted_us;
};

/// Takes any config, however it was made.
Rejection reject(const Problem& problem, const Config& config, const Target& target);

/// The cost model's time for a legal config.
double predicted_us(const Problem& problem, const Config& config, const Target& target);

/// Whether its configs have specialized twins.
bool can_specialize(const Problem& problem);

/// In the order given.
std::vector<Candidate> legal_among(const std::vector<Config>& configs, const Problem& problem, const Target& target);

/// The legal configs, fastest first by the cost model. Specialized twins are left out.
/// Throws InputError if there are none, which takes a problem beyond any GPU's memory.
std::vector<Candidate> rank(const Problem& problem, const Target& target);

/// Whether the config's name matches a shell pattern.
bool matches(const std::string& pattern, const Config& config);

/// The part of rank() whose names match a pattern, or their specialized twins if it ends in "-fixed".
/// Throws InputError if there are none.
std::vector<Candidate> matching(const std::string& pattern, const Problem& problem, const Target& target);

/// Throws InputError if the config is not legal.
Recipe lower(const Problem& problem, const Config& config, const Target& target);

/// Packs its input into its output. Nothing for an operator that packs no weights. The input has the type `stored`, or
/// else the problem's. Throws InputError.
std::optional<Recipe> packing_recipe(const Problem& problem, WeightLayout layout, std::optional<Type> stored = {});

/// The same for two problems only if one's packed weights serve the other. 0 if there are none.
u64 packed_layout_key(const Problem& problem);

}  // namespace tilewright
