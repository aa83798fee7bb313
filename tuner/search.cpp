#include "tuner/search.hpp"

#include <algorithm>
#include <span>

namespace tilewright {
namespace {

struct Budget {
  std::size_t shortlist;
  std::size_t neighbours;  // Per round.
  int rounds;
  std::size_t finalists;
  int turns;
};

Budget budget_for(Effort effort) {
  if (effort == Effort::quick) return {6, 0, 0, 2, 1};
  if (effort == Effort::normal) return {28, 14, 2, 4, 2};
  return {SIZE_MAX, 32, 1, 8, 5};
}

constexpr double hopeless_factor = 3;      // Of the best predicted time.
constexpr double finalist_factor = 1.06;   // Of the best screened time.
constexpr double worthwhile_gain = 0.98;   // Another round needs the last to have gained this much.
constexpr double specialized_gain = 0.99;  // A kernel for one size must earn its place in the store.

bool same_approach(const Config& a, const Config& b) {
  return a.kernel.index() == b.kernel.index() && a.repack_a == b.repack_a && a.repack_b == b.repack_b;
}

class Search {
 public:
  Search(const std::vector<Candidate>& ranked, Effort effort, const Laboratory& laboratory)
      : ranked_(ranked), budget_(budget_for(effort)), laboratory_(laboratory) {}

  std::optional<Timed> run() {
    screen(shortlist());
    for (int round = 0; round < budget_.rounds && !board_.empty(); ++round) {
      const double before_us = board_.front().time_us;
      screen(neighbours());
      if (board_.front().time_us > before_us * worthwhile_gain) break;
    }
    if (board_.empty()) return std::nullopt;
    return final_round();
  }

 private:
  template <class Wanted>
  void pick(std::vector<Config>& picked, std::size_t up_to, Wanted wanted) {
    for (const Candidate& candidate : ranked_) {
      if (picked.size() >= up_to) return;
      if (wanted(candidate) && is_new(candidate.config, picked)) picked.push_back(candidate.config);
    }
  }

  [[nodiscard]] bool is_new(const Config& config, const std::vector<Config>& picked) const {
    return std::find(tried_.begin(), tried_.end(), config) == tried_.end() &&
           std::find(picked.begin(), picked.end(), config) == picked.end();
  }

  std::vector<Config> shortlist() {
    std::vector<Config> picked;
    const auto unlike_those_picked = [&](auto alike) {
      return [&, alike](const Candidate& candidate) {
        return candidate.predicted_us <= ranked_.front().predicted_us * hopeless_factor &&
               std::none_of(picked.begin(), picked.end(),
                            [&](const Config& each) { return alike(each, candidate.config); });
      };
    };
    pick(picked, budget_.shortlist / 5, unlike_those_picked(same_approach));
    pick(picked, budget_.shortlist / 3 * 2, unlike_those_picked(same_outline));
    pick(picked, budget_.shortlist, [](const Candidate& /*candidate*/) { return true; });
    return picked;
  }

  std::vector<Config> neighbours() {
    std::vector<Config> picked;
    const std::span leaders = std::span(board_).first(std::min<std::size_t>(board_.size(), 2));
    for (const Timed& leader : leaders) {
      Config twin = leader.config;
      twin.specialize = true;
      if (laboratory_.specializes && is_new(twin, picked)) picked.push_back(twin);
    }
    // Details of the leading tiles first, then other tiles with the leaders' details.
    for (const bool same_tile : {true, false}) {
      pick(picked, same_tile ? budget_.neighbours * 2 / 3 : budget_.neighbours, [&](const Candidate& candidate) {
        return std::any_of(leaders.begin(), leaders.end(), [&](Timed leader) {
          leader.config.specialize = false;
          return distance(leader.config, candidate.config) == 1 &&
                 (!same_tile || same_outline(leader.config, candidate.config));
        });
      });
    }
    return picked;
  }

  void screen(const std::vector<Config>& configs) {
    const std::vector<std::optional<double>> times = laboratory_.screen(configs);
    for (std::size_t i = 0; i < configs.size(); ++i) {
      tried_.push_back(configs[i]);
      if (times[i]) board_.push_back({configs[i], *times[i]});
    }
    std::stable_sort(board_.begin(), board_.end(),
                     [](const Timed& a, const Timed& b) { return a.time_us < b.time_us; });
  }

  Timed final_round() {
    std::vector<Timed> finalists;
    for (const Timed& each : board_) {
      if (finalists.size() < budget_.finalists && each.time_us <= board_.front().time_us * finalist_factor) {
        finalists.push_back({each.config, 0});
      }
    }
    const int turns = finalists.size() == 1 ? 1 : budget_.turns;
    for (int turn = 0; turn < turns; ++turn) {
      for (Timed& each : finalists) each.time_us += laboratory_.measure(each.config) / turns;
      std::reverse(finalists.begin(), finalists.end());
    }
    const auto score = [](const Timed& each) { return each.time_us / (each.config.specialize ? specialized_gain : 1); };
    return *std::min_element(finalists.begin(), finalists.end(),
                             [&](const Timed& a, const Timed& b) { return score(a) < score(b); });
  }

  const std::vector<Candidate>& ranked_;
  Budget budget_;
  const Laboratory& laboratory_;
  std::vector<Config> tried_;
  std::vector<Timed> board_;  // Fastest first.
};

}  // namespace

std::optional<Timed> search(const std::vector<Candidate>& ranked, Effort effort, const Laboratory& laboratory) {
  return Search(ranked, effort, laboratory).run();
}

}  // namespace tilewright
