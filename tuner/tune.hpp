// Tuning, on a GPU or with none, up to the entry that records it.
#pragma once

#include "cache/cache_file.hpp"
#include "tilewright/tune.hpp"
#include "tuner/station.hpp"

namespace tilewright {

/// The cost model's choice, compiled into the store and marked as not measured.
Entry estimate(const Problem& problem, const Target& target, Compiler& compiler);

struct Tuned {
  Entry entry;
  std::vector<Trial> trials;
  std::vector<std::string> failures;  // `warn` has been told of each.
};

/// `station` holds the problem. Throws Error if no candidate works.
Tuned tune_at(Station& station, const Problem& problem, const Target& target, const TuneOptions& options,
              const WarningHandler& warn);

}  // namespace tilewright
