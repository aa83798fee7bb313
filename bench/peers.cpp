// Times Tilewright and the vendor's library side by side, in one run and by the same method.
#include <CLI/CLI.hpp>

#include <cmath>

#include "bench/peer.hpp"
#include "generator/json_fields.hpp"
#include "tuner/timing.hpp"
#include "tuner/workload.hpp"

namespace tilewright::bench {
namespace {

/// Screens all of the peer's ways, then times the best two properly.
std::optional<double> peer_time_us(const Peer& peer, GpuMachine& machine) {
  if (peer.runs.empty()) return std::nullopt;
  Rotation rotation(machine, peer.problem);
  Stream stream = machine.stream();
  const std::vector<Bindings>& copies = rotation.bindings(peer_workspace_bytes);
  const auto time_us = [&](const PeerRun& run, bool brief) {
    return time_launches_us([&](int copy) { run(copies[copy], stream); }, int(copies.size()), stream, {.brief = brief});
  };
  std::vector<std::pair<double, PeerRun>> screened;
  for (const PeerRun& run : peer.runs) {
    try {
      screened.emplace_back(time_us(run, true), run);
    } catch (const Error&) {
      continue;  // A library may list a way that it then refuses.
    }
  }
  if (screened.empty()) return std::nullopt;
  std::sort(screened.begin(), screened.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  return std::min(time_us(screened[0].second, false), time_us(screened[1 % screened.size()].second, false));
}

void compare(const std::vector<NamedProblem>& problems, const Context& context, bool json) {
  GpuMachine machine(context);
  double log_sum = 0;
  int compared = 0;
  if (!json) fmt::print("{:<28} {:>10} {:>10} {:>8}  source   peer\n", "problem", "us", "peer us", "speed-up");
  for (const auto& [workload, name, problem] : problems) {
    const Plan plan = context.plan(problem);
    const double ours_us = Stopwatch(machine, problem).time_us(plan.state().executable.recipe(), {});
    std::optional<double> peer_us;
    std::string peer_name;
    Json peers = Json::object();
    for (const Peer& peer :
         std::visit([&](const auto& each) { return peers_for(each, context.state().gpu.ordinal()); }, problem)) {
      const std::optional<double> time_us = peer_time_us(peer, machine);
      peers[peer.name] = value_to_json(time_us);
      if (time_us && (!peer_us || time_us < peer_us)) std::tie(peer_us, peer_name) = std::pair(time_us, peer.name);
    }
    if (peer_us) {
      log_sum += std::log(*peer_us / ours_us);
      ++compared;
    }
    if (json) {
      const Json row{{"workload", workload},    {"name", name},
                     {"config", plan.config()}, {"source", name_of(plan.source())},
                     {"us", ours_us},           {"peer_us", value_to_json(peer_us)},
                     {"peers", peers}};
      fmt::print("{}\n", row.dump());
    } else {
      fmt::print("{:<28} {:>10.2f} {:>19}  {:<7}  {}\n", name, ours_us,
                 peer_us ? fmt::format("{:.2f} {:>8.2f}", *peer_us, *peer_us / ours_us) : "refused",
                 name_of(plan.source()), peer_name);
    }
    std::fflush(stdout);
  }
  if (compared != 0)
    fmt::print(stderr, "geometric mean of {} speed-ups: {:.2f}\n", compared, std::exp(log_sum / compared));
}

}  // namespace
}  // namespace tilewright::bench

int main(int count, char** arguments) try {
  std::vector<std::string> workloads;
  std::string cache;
  bool json = false;
  CLI::App app("Times Tilewright beside the best that cuBLASLt or cuDNN offers.");
  app.add_option("WORKLOAD", workloads, "Workload files, or a problem written out")->required();
  app.add_option("--cache", cache, "The cache file")->check(CLI::ExistingFile);
  app.add_flag("--json", json, "Print one JSON object per line");
  CLI11_PARSE(app, count, arguments);
  const auto problems = tilewright::read_workloads(workloads);
  tilewright::bench::compare(problems, tilewright::Context({.cache = cache}), json);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_peers: %s\n", error.what());
  return 1;
}
