#include "cache/choice.hpp"

#include <algorithm>
#include <ranges>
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
  bool outranked = false;

  [[nodiscard]] bool is_exact() const { return !borrowed && !other_problem; }
  /// The user's own entries come before the shipped ones, and fresh ones before stale ones.
  [[nodiscard]] auto standing() const { return std::pair(entry->built_in, source_of(*entry)); }
  [[nodiscard]] auto order() const {
    return std::tuple(!entry->measured, borrowed, other_problem, distance, outranked, entry->time_us);
  }
};

/// Measurements of the problem itself compete by their time, except with one of a higher standing that covers the
/// limit.
void mark_outranked(std::vector<Match>& found, i64 workspace_limit_bytes) {
  auto rivals = found | std::views::filter([](const Match& each) { return each.is_exact() && each.entry->measured; });
  for (Match& match : rivals) {
    match.outranked = std::ranges::any_of(rivals, [&](const Match& other) {
      return other.standing() < match.standing() && covers(*other.entry, workspace_limit_bytes);
    });
  }
}

std::vector<Match> matches_among(std::span<const Entry> entries, const Problem& problem, const Target& target) {
  const DeviceKey key = key_of(target.device);
  std::vector<Match> found;
  for (const Entry& entry : entries) {
    if (entry.device.architecture != target.device.architecture) continue;
    const std::optional<double> distance = size_distance(entry.problem, problem);
    if (!distance) continue;
    const Match match{&entry, key_of(entry.device) != key, entry.problem != problem, *distance};
    // An estimate for something else, or under a lower limit, is worth less than the cost model's own answer.
    if (entry.measured || (match.is_exact() && entry.workspace_limit_bytes >= target.workspace_limit_bytes))
      found.push_back(match);
  }
  mark_outranked(found, target.workspace_limit_bytes);
  std::ranges::stable_sort(found, {}, &Match::order);
  return found;
}

/// How much slower than its own favourite the cost model may think an entry's config, and still take it.
double trust_in(const Match& match) {
  constexpr double in_estimate = 0.03;  // It is compiled already, though the constants may have changed since.
  constexpr double in_measurement = 0.15;
  constexpr double share_if_borrowed = 0.7;
  if (!match.entry->measured) return 1 + in_estimate;
  return 1 + in_measurement * (match.borrowed ? share_if_borrowed : 1) / (1 + match.distance);
}

/// An entry for the same sizes with another epilogue has shown how far the cost model underrates its config there.
double underrating_in(const Entry& entry, const Target& target) {
  if (reject(entry.problem, entry.config, target)) return 1;
  return predicted_us(entry.problem, entry.config, target) / rank(entry.problem, target).front().predicted_us;
}

struct Option {
  Choice choice;
  double weighed_us;
};

/// The legal entries as choices, in the order of their matches. A measurement of this very case needs no weighing.
std::vector<Option> options_from(std::span<const Entry> entries, const Problem& problem, const Target& target,
                                 const WarningHandler& warn) {
  std::vector<Option> options;
  for (const Match& match : matches_among(entries, problem, target)) {
    const Entry& entry = *match.entry;
    Config config = entry.config;
    const bool differs_in_epilogue =
        match.other_problem && without_epilogue(entry.problem) == without_epilogue(problem);
    if (match.other_problem && !differs_in_epilogue) config.specialize = false;
    if (const Rejection reason = reject(problem, config, target)) {
      // The caller's own limit on the workspace is no fault of the entry.
      if (match.is_exact() && reject(problem, config, {target.device}))
        warn(fmt::format("skipping the entry for {}: {} {}", describe(problem), name_of(config), *reason));
    } else if (match.is_exact() && entry.measured) {
      options.push_back({{config, source_of(entry), entry.time_us, problem}, 0});
    } else {
      const double underrating = differs_in_epilogue && !match.borrowed ? underrating_in(entry, target) : 1;
      options.push_back({{config, match.is_exact() ? Source::model : Source::nearest, std::nullopt, problem},
                         predicted_us(problem, config, target) / trust_in(match) / underrating});
    }
  }
  return options;
}

}  // namespace

Choice choose(const Cache& cache, const Problem& problem, const Target& uncalibrated, const WarningHandler& warn,
              const std::function<bool(const Recipe&)>& is_available) {
  const Target target = calibrated(uncalibrated, cache.models);
  const auto can_have = [&](const Choice& choice) {
    return !is_available || is_available(lower(choice.problem, choice.config, target));
  };
  const auto first_available = [&](std::vector<Option> options) -> std::optional<Choice> {
    std::ranges::stable_sort(options, {}, &Option::weighed_us);
    for (auto& [choice, weighed_us] : options) {
      if (choice.config.specialize && !can_have(choice)) choice.config.specialize = false;
      if (can_have(choice)) return choice;
    }
    return std::nullopt;
  };
  const auto with_ranking = [&](std::vector<Option> options, const Problem& lowered) {
    for (const Candidate& each : rank(lowered, target))
      options.push_back({{each.config, Source::model, std::nullopt, lowered}, each.predicted_us});
    return options;
  };

  const std::vector<Option> known = options_from(cache.entries, problem, target, warn);
  std::vector<Option> measured = known;
  std::erase_if(measured, [](const Option& each) { return !each.choice.measured_us; });
  if (const auto choice = first_available(measured)) return *choice;
  if (const auto choice = first_available(with_ranking(known, problem))) return *choice;
  if (const auto choice = first_available(with_ranking({}, least_aligned(problem)))) return *choice;
  return choose(cache, problem, target, ignore_warning);
}

}  // namespace tilewright
