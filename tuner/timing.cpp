#include "tuner/timing.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace tilewright {
namespace {

using Event = Owned<CUevent, &Driver::destroy_event>;

Event record_event(CUstream stream) {
  CUevent event = nullptr;
  driver().create_event(&event, CU_EVENT_DEFAULT);
  Event owner(event);
  driver().record_event(event, stream);
  return owner;
}

/// The median time of `work`, queued `repeats` times without a gap.
double median_us(const std::function<void()>& work, int repeats, CUstream stream) {
  std::vector<Event> events;
  events.push_back(record_event(stream));
  for (int i = 0; i < repeats; ++i) {
    work();
    events.push_back(record_event(stream));
  }
  driver().synchronize(stream);
  std::vector<float> times_ms(repeats);
  for (int i = 0; i < repeats; ++i) driver().get_elapsed_ms(&times_ms[i], events[i].get(), events[i + 1].get());
  std::ranges::sort(times_ms);
  return times_ms[(repeats - 1) / 2] * 1e3;
}

}  // namespace

Schedule schedule_for(double estimate_us, int copies, bool brief) {
  const bool heats = estimate_us > 50;
  if (!brief) return {round_up(estimate_us > 1000 ? 4 : 20, copies), 5, heats ? 40e3 : 0};
  const int launches = round_up(std::clamp(int(600 / std::max(estimate_us, 1.0)), 1, 20), copies);
  const int replays = estimate_us > 1000 ? 1 : 3;
  return {launches, replays, heats ? std::min(1.5 * (replays + 1) * launches * estimate_us, 40e3) : 0};
}

double time_one_launch_us(const std::function<void(int copy)>& launch, CUstream stream) {
  launch(0);  // Keeps the GPU busy while the host queues the call that is timed.
  return median_us([&] { launch(1); }, 1, stream);
}

double time_launches_us(const std::function<void(int copy)>& launch, int copies, CUstream stream, TimingMethod method) {
  const double estimate_us = time_one_launch_us(launch, stream);
  if (method.brief && estimate_us > 5000) return estimate_us;
  const Schedule schedule = schedule_for(estimate_us, copies, method.brief);
  const GraphExec graph = capture(
      [&] {
        for (int i = 0; i < schedule.launches; ++i) launch(i % copies);
      },
      stream);
  const auto replay = [&] { driver().launch_graph(graph.get(), stream); };
  std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(schedule.pause_us));
  for (int i = 0; i < method.warmup; ++i) replay();
  return median_us(replay, schedule.replays, stream) / schedule.launches;
}

double Stopwatch::time_us(const Recipe& recipe, TimingMethod method) {
  if (recipe.launches.empty()) return 0;
  const Executable executable = machine_.load(recipe);
  const std::vector<Bindings>& copies = rotation_.bindings(recipe.workspace_bytes);
  return time_launches_us([&](int copy) { executable.run(copies[copy], machine_.stream()); }, int(copies.size()),
                          machine_.stream(), method);
}

std::optional<double> Stopwatch::map_time_us(TimingMethod method) {
  if (!rotation_.map()) return std::nullopt;
  std::vector<std::pair<Executable, Bindings>> steps;
  for (const SampleMap::Step& step : rotation_.map()->steps())
    steps.emplace_back(machine_.load(step.recipe), step.bindings);
  const auto build = [&](int /*copy*/) {
    for (const auto& [executable, bindings] : steps) executable.run(bindings, machine_.stream());
  };
  return time_launches_us(build, 1, machine_.stream(), method);
}

}  // namespace tilewright
