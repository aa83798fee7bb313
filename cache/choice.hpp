// Which config a problem gets, given a cache's entries.
#pragma once

#include <optional>
#include <span>

#include "cache/cache_file.hpp"

namespace tilewright {

struct Choice {
  Config config;
  Source source = Source::model;
  std::optional<double> measured_us;  // Of this very problem, on this kind of GPU.
};

/// What an entry is worth for its own problem and GPU: tuned, stale, or only the model's choice.
Source source_of(const Entry& entry);

/// The exact entry, else the nearest, else the cost model's favourite. Entries of the GPU itself come before
/// those borrowed from another of its architecture. Each is checked like any candidate first.
Choice choose(std::span<const Entry> entries, const Problem& problem, const Target& target, const WarningHandler& warn);

}  // namespace tilewright
