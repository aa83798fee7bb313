#include "cache/choice.hpp"

#include <algorithm>
#include <tuple>

#include "generator/generator.hpp"
#include "generator/problem.hpp"

namespace tilewright {
namespace {

struct Match {
  const Entry* entry;
  bool borrowed;
  bool other_problem;
  double distance;

  [[nodiscard]] auto order() const { return std::tuple(!entry->measured, borrowed, other_problem, distance); }
};

std::vector<Match> matches(std::span<const Entry> entries, const Problem& problem, const Device& device) {
  const DeviceKey key = key_of(device);
  std::vector<Match> found;
  for (const Entry& entry : entries) {
    if (entry.device.architecture != key.architecture) continue;
    const std::optional<double> distance = size_distance(entry.problem, problem);
    if (!distance) continue;
    const Match match{&entry, entry.device != key, entry.problem != problem, *distance};
    // An estimate for something else is worth less than the cost model's own answer.
    if (entry.measured || !(match.borrowed || match.other_problem)) found.push_back(match);
  }
  std::stable_sort(found.begin(), found.end(), [](const Match& a, const Match& b) { return a.order() < b.order(); });
  return found;
}

}  // namespace

Choice choose(std::span<const Entry> entries, const Problem& problem, const Target& target, const WarningHandler& warn,
              const std::function<bool(const Recipe&)>& is_available) {
  const auto can_have = [&](const Problem& lowered, const Config& config) {
    return !is_available || is_available(lower(lowered, config, target));
  };
  for (const Match& match : matches(entries, problem, target.device)) {
    const Entry& entry = *match.entry;
    const bool exact = !match.borrowed && !match.other_problem;
    Config config = entry.config;
    if (match.other_problem) config.specialize = false;
    if (const Rejection reason = reject(problem, config, target)) {
      // The caller's own limit on the workspace is no fault of the entry.
      if (exact && reject(problem, config, {target.device})) {
        warn(fmt::format("skipping the entry for {}: {} {}", describe(problem), name_of(config), *reason));
      }
      continue;
    }
    if (!can_have(problem, config)) config.specialize = false;
    if (!can_have(problem, config)) continue;
    if (!exact) return {config, Source::nearest, std::nullopt, problem};
    return {config, source_of(entry), entry.measured ? std::optional(entry.time_us) : std::nullopt, problem};
  }
  for (const Problem& lowered : {problem, least_aligned(problem)}) {
    for (const Candidate& candidate : rank(lowered, target)) {
      if (can_have(lowered, candidate.config)) return {candidate.config, Source::model, std::nullopt, lowered};
    }
  }
  return choose(entries, problem, target, [](const std::string& /*said already*/) {});
}

}  // namespace tilewright
