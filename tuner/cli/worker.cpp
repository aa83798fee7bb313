// The worker answers each `check`, `time` or `map` with a `result` or an `error`, and ends after an error. Before that
// it may send warnings, and a deadline, which says that a candidate's kernels are about to run.
#include "tuner/cli/worker.hpp"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "generator/problem.hpp"

namespace tilewright::cli {
namespace {

/// With what the JSON form of a problem leaves out.
Json message_of(const Problem& problem) {
  Json message{{"problem", problem_to_json(problem)}};
  if (const auto* sparse = std::get_if<SparseConv>(&problem)) {
    message["problem"].update({{"rows", sparse->rows}, {"neighbours", sparse->neighbours}});
    if (sparse->coords) {
      const auto* first = reinterpret_cast<const std::uint8_t*>(sparse->coords->coords.data());
      message["coords"] = Json::binary({first, first + 4 * sparse->coords->coords.size()});
    }
  }
  return message;
}

Problem problem_in(const Json& message) {
  Problem problem = problem_from_json(message["problem"]);
  if (message.contains("coords")) {
    const Json::binary_t& bytes = message["coords"].get_binary();
    auto& sparse = std::get<SparseConv>(problem);
    Cloud cloud{sparse.filter.count == 2 ? 2 : 3, std::vector<std::int32_t>(bytes.size() / 4)};
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<std::uint8_t*>(cloud.coords.data()));
    sparse.coords = std::make_shared<Cloud>(std::move(cloud));
  }
  return problem;
}

void serve(const Channel& channel) {
  std::mutex sending;  // Threads that compile may warn.
  const auto send = [&](const char* key, const Json& value) {
    const std::lock_guard lock(sending);
    channel.send({{key, value}});
  };
  std::optional<Context> context;
  std::optional<LocalStation> station;
  try {
    while (const std::optional<Json> received = channel.receive()) {
      const Json& message = *received;
      const TimingMethod method{message.value("warmup", 0), message.value("brief", false)};
      if (message.contains("device")) {
        context.emplace(ContextOptions{message["cache"].get<std::string>(), message["device"],
                                       message["workspace_limit_bytes"], message["dependent_launch"],
                                       [&](const std::string& text) { send("warning", text); }});
      } else if (message.contains("problem")) {
        station.emplace(context.value(), problem_in(message), [&](double seconds) { send("deadline_s", seconds); });
      } else if (message.contains("configs")) {
        std::vector<Config> configs;
        for (const Json& each : message["configs"]) configs.push_back(config_from_json(each));
        station.value().prepare(configs);
      } else if (message.contains("check")) {
        send("result", value_to_json(station.value().check(config_from_json(message["check"]))));
      } else if (message.contains("time")) {
        send("result", station.value().time_us(config_from_json(message["time"]), method));
      } else {
        send("result", value_to_json(station.value().map_time_us(method)));
      }
    }
  } catch (const std::exception& error) {
    send("error", error.what());
  }
}

}  // namespace

bool run_worker(const Options& /*options*/) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  serve(Channel(Descriptor(STDIN_FILENO)));
  return true;
}

Worker::Worker(const Options& options)
    : settings_{{"cache", options.cache},
                {"device", options.device.value_or(0)},
                {"workspace_limit_bytes", options.workspace_limit_bytes.value_or(SIZE_MAX)},
                {"dependent_launch", !options.no_dependent_launch}} {}

// Left to end by itself, so that a profiler or sanitizer around it can finish its report.
Worker::~Worker() {
  if (!channel_) return;
  channel_.reset();
  waitpid(process_, nullptr, 0);
}

void Worker::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot make a socket: {}", last_error());
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.number(), STDIN_FILENO);
  std::array<std::string, 2> words{"tilewright", "worker"};
  const std::array<char*, 3> arguments{words[0].data(), words[1].data(), nullptr};
  errno = posix_spawn(&process_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  if (errno != 0) fail("cannot start a worker process: {}", last_error());
  posix_spawn_file_actions_destroy(&actions);
  channel_.emplace(std::move(ours));
  for (const Json* message : {&settings_, &problem_, &configs_}) {
    if (!message->is_null()) channel_->send(*message);
  }
}

std::string Worker::stop() {
  if (!channel_) return "";
  int status = 0;
  kill(process_, SIGKILL);
  waitpid(process_, &status, 0);
  channel_.reset();
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : fmt::format("status {}", WEXITSTATUS(status));
}

Json Worker::call(const Json& request) {
  if (!channel_) start();
  channel_->send(request);
  std::optional<double> deadline_s;
  std::string trouble;
  while (trouble.empty()) {
    if (deadline_s && !channel_->answers_within(*deadline_s)) {
      trouble = fmt::format("it did not finish within {:.0f} s", *deadline_s);
    } else if (const std::optional<Json> reply = channel_->receive(); !reply) {
      trouble = fmt::format("the worker process ended ({})", stop());
    } else if (reply->contains("result")) {
      return reply->front();
    } else if (reply->contains("warning")) {
      warn(reply->front());
    } else if (reply->contains("deadline_s")) {
      deadline_s = reply->front();
    } else {
      trouble = reply->front();
    }
  }
  stop();
  if (deadline_s) throw CandidateError(trouble);
  throw Error(trouble);
}

void Worker::take_up(const Problem& problem) {
  problem_ = message_of(problem);
  configs_ = nullptr;
  if (channel_) channel_->send(problem_);
}

void Worker::prepare(const std::vector<Config>& configs) {
  configs_ = {{"configs", Json::array()}};
  for (const Config& config : configs) configs_["configs"].push_back(config_to_json(config));
  if (channel_) channel_->send(configs_);
}

std::optional<std::string> Worker::check(const Config& config) try {
  const Json fault = call({{"check", config_to_json(config)}});
  return fault.is_null() ? std::nullopt : std::optional(fault.get<std::string>());
} catch (const CandidateError& error) {
  return error.what();
}

double Worker::time_us(const Config& config, TimingMethod method) {
  return call({{"time", config_to_json(config)}, {"warmup", method.warmup}, {"brief", method.brief}});
}

std::optional<double> Worker::map_time_us(TimingMethod method) {
  const Json time_us = call({{"map", true}, {"warmup", method.warmup}, {"brief", method.brief}});
  return time_us.is_null() ? std::nullopt : std::optional(time_us.get<double>());
}

}  // namespace tilewright::cli
