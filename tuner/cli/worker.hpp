// The program runs kernels in a second process. An illegal address poisons a process for good, and only killing it
// stops a kernel that hangs; so a candidate that does either costs a worker, and nothing else.
#pragma once

#include <sys/types.h>

#include "tuner/cli/channel.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/station.hpp"

namespace tilewright::cli {

/// Starts its process when it first needs one, and again after it has lost one.
class Worker final : public Station {
 public:
  explicit Worker(const Options& options);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() override;

  /// The problem that the calls below are about.
  void take_up(const Problem& problem);

  void prepare(const std::vector<Config>& configs) override;
  std::optional<std::string> check(const Config& config) override;
  double time_us(const Config& config, TimingMethod method) override;
  std::optional<double> map_time_us(TimingMethod method) override;

 private:
  void start();
  /// Returns how the process ended.
  std::string stop();
  Json call(const Json& request);

  // What a new process is told, in this order.
  Json settings_, problem_, configs_;
  pid_t process_ = 0;
  std::optional<Channel> channel_;
};

}  // namespace tilewright::cli
