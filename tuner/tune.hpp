// Tuning with no GPU, and what both kinds of tuning share.
#pragma once

#include "cache/cache_file.hpp"
#include "generator/generator.hpp"
#include "runtime/compiler.hpp"

namespace tilewright {

/// The cost model's choice, compiled into the store and marked as not measured.
Entry estimate(const Problem& problem, const Target& target, Compiler& compiler);

std::vector<Recipe> lower_all(const Problem& problem, const std::vector<Config>& configs, const Target& target);

}  // namespace tilewright
