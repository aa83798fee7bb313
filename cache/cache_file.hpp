// The JSON file of tuned choices. docs/cache.md has its format.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "cache/cost_models.hpp"
#include "generator/config.hpp"
#include "generator/device.hpp"
#include "tilewright/context.hpp"

namespace tilewright {

constexpr int cache_format = 2;
constexpr const char* pack_cache_name = "cache.json";

/// What tells one kind of GPU from another: its architecture, its name in lower case, and its number of SMs.
using DeviceKey = std::tuple<int, std::string, int>;
DeviceKey key_of(const Device& device);

/// The versions that made an entry.
struct Provenance {
  std::string tilewright, kernels, nvrtc, driver;
};

struct Entry {
  Device device;
  Problem problem;
  Config config;
  bool measured = false;
  double time_us = 0;  // The cost model's estimate, unless measured.
  Provenance made_by;
  i64 workspace_limit_bytes = no_workspace_limit;  // The limit that the config was chosen under.
  bool built_in = false;                           // It ships in the library.
};

struct Cache {
  std::vector<Entry> entries;
  std::vector<CostModel> models;
};

/// Without its `costs`. Reading throws InputError.
nlohmann::ordered_json device_to_json(const Device& device);
Device device_from_json(const nlohmann::ordered_json& json);

/// The workspace that the entry's time was had with. More than any limit if its config is no longer legal.
i64 workspace_bytes_of(const Entry& entry);

/// Whether a search under this limit has nothing to add: the entry fits, and was chosen from all that do.
bool covers(const Entry& entry, i64 workspace_limit_bytes);

/// The file that a user means by a name: a pack's own for a folder, and for no name the one in the store's folder.
/// Empty if there is no home either.
std::filesystem::path cache_file_of(const std::filesystem::path& name);

/// Entries that this version cannot read are skipped with a warning.
/// Throws InputError if the file is missing, corrupt or of a newer format.
std::vector<Entry> read_cache(const std::filesystem::path& name, const WarningHandler& warn);

/// What is in the named cache, or in the default file if there is one, and then what is shipped.
/// A file that cannot be read is a warning.
Cache read_cache_or_defaults(const std::filesystem::path& name, const WarningHandler& warn);

/// What ships in the library: cache/h100.json and cache/h100_model.json.
std::vector<Entry> shipped_entries(const WarningHandler& warn);
std::vector<CostModel> shipped_models();

/// Throws InputError if add_to_cache() would refuse the file, so that no tuning is wasted.
void require_updatable(const std::filesystem::path& path);

// A device and problem can have several entries: each one that is the best for some workspace limit. An entry goes only
// if another fits wherever it does, was chosen under a limit as high, and is as good. A measurement is better than an
// estimate, a fresh one than a stale one, and then the faster.

/// Adds the entries in turn. Being newer counts as being as good, except that no estimate replaces a measurement.
/// Everything else in the file is kept, including what other processes add meanwhile.
void add_to_cache(const std::filesystem::path& path, std::span<const Entry> entries);
inline void add_to_cache(const std::filesystem::path& path, const Entry& entry) { add_to_cache(path, {&entry, 1}); }

/// Puts the model in place of the one for its GPU.
void add_to_cache(const std::filesystem::path& path, const CostModel& model);

/// Adds the entries of `inputs` to those of `output`, and returns how many there are then. Of each GPU's models it
/// keeps the latest. Order does not matter.
/// `before_writing` is shown the result while `output` is locked. If it throws, nothing is written.
std::size_t merge_caches(const std::vector<std::filesystem::path>& inputs, const std::filesystem::path& output,
                         const WarningHandler& warn = {}, const std::function<void(const Cache&)>& before_writing = {});

/// The version of the kernels that the entry's config has in this build, for `made_by`. Empty if it is not legal.
std::string kernels_version(const Entry& entry);

/// What an entry is worth for its own problem and GPU: tuned, stale, or only the model's choice.
Source source_of(const Entry& entry);

/// To the nanosecond, as times are written in files and printed.
double rounded_us(double time_us);

}  // namespace tilewright
