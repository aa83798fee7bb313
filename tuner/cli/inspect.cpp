// tilewright emit, tilewright show and tilewright devices
#include "cache/choice.hpp"
#include "cache/files.hpp"
#include "generator/problem.hpp"
#include "runtime/gpu.hpp"
#include "runtime/nvrtc.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/cli/report.hpp"

namespace tilewright::cli {
namespace {

void emit_list(const Options& options, const std::vector<NamedProblem>& problems, const Target& target) {
  Results results(options.json,
                  {name_column(problems), {"predicted_us", "predicted us", 12}, {"config", "config", -1}});
  for (const NamedProblem& named : problems) {
    for (const Candidate& candidate : selected_candidates(options, named.problem, target)) {
      Json row = row_for(named);
      row.update({{"config", name_of(candidate.config)}, {"predicted_us", rounded_us(candidate.predicted_us)}});
      results.print(row);
    }
  }
}

void emit_code(const Options& options, const NamedProblem& named, const Config& config, const Target& target) {
  Json row = row_for(named);
  row.update({{"config", name_of(config)}, {"kernels", Json::array()}});
  for (const Launch& launch : lower(named.problem, config, target).launches) {
    const std::string code =
        options.form == "ptx" ? compile(launch.kernel, target.device.architecture).ptx : launch.kernel.source;
    row["kernels"].push_back({{"entry", launch.kernel.entry},
                              {"blocks", launch.blocks},
                              {"threads", launch.threads},
                              {"shared_bytes", launch.shared_bytes},
                              {"code", code}});
    if (options.json) continue;
    fmt::print("// {}\n// {} on sm_{}: {} blocks of {} threads, {} bytes of shared memory\n{}\n",
               describe(named.problem), name_of(config), target.device.architecture, launch.blocks, launch.threads,
               launch.shared_bytes, code);
  }
  if (options.json) Results(true, {}).print(row);
}

}  // namespace

bool run_emit(const Options& options) {
  const std::vector<NamedProblem> problems = read_workloads(options.workloads);
  if (options.form != "list") require_readable_cache(options);
  const Cache cache = read_cache_or_defaults(options.cache, warn);
  const Target target = calibrated(target_of(options), cache.models);
  if (options.form == "list") {
    emit_list(options, problems, target);
    return true;
  }
  for (const NamedProblem& named : problems) {
    emit_code(options, named,
              options.config.empty() ? choose(cache, named.problem, target, warn).config
                                     : selected_candidates(options, named.problem, target).front().config,
              target);
  }
  return true;
}

bool run_show(const Options& options) {
  const std::filesystem::path cache = cache_file_of(options.cache);
  const std::vector<Entry> entries = read_cache(cache, warn);
  if (entries.empty()) warn(fmt::format("{} has no entries", cache.string()));
  if (!options.output.empty()) {
    const std::string page = html_report(cache.filename().string(), entries, read_workloads(options.workloads));
    replace_file(options.output, page, /*durable=*/false);
    return true;
  }
  std::vector<NamedProblem> problems;
  std::size_t device_width = 3;
  for (const Entry& entry : entries) {
    problems.push_back({cache.stem().string(), describe(entry.problem), entry.problem});
    device_width = std::max(device_width, entry.device.name.size());
  }
  Results results(options.json, {{"device", "GPU", -int(device_width)},
                                 name_column(problems),
                                 {"us", "us", 10},
                                 {"tops", "TOP/s", 8},
                                 {"source", "source", -6},
                                 {"config", "config", -1}});
  for (std::size_t i = 0; i < entries.size(); ++i) {
    Json row = row_for(problems[i], entries[i]);
    row["device"] = entries[i].device.name;
    results.print(row);
  }
  return true;
}

bool run_devices(const Options& options) {
  Results results(options.json, {{"device", "device", 6},
                                 {"name", "name", -28},
                                 {"architecture", "sm", 3},
                                 {"sm_count", "SMs", 4},
                                 {"shared_kib", "shared KiB", 10},
                                 {"l2_mib", "L2 MiB", 6},
                                 {"memory_gb_per_s", "GB/s", 6},
                                 {"driver", "driver", -1}});
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    const Device device = describe_gpu(ordinal);
    results.print({{"device", ordinal},
                   {"name", device.name},
                   {"architecture", device.architecture},
                   {"sm_count", device.sm_count},
                   {"shared_kib", device.shared_bytes_per_block >> 10},
                   {"l2_mib", device.l2_bytes >> 20},
                   {"memory_gb_per_s", int(device.memory_gb_per_s)},
                   {"driver", driver_version()}});
  }
  return true;
}

}  // namespace tilewright::cli
