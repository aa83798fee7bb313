// The JSON file of tuned choices. docs/cache.md has its format.
#pragma once

#include <strings.h>

#include <filesystem>
#include <string>
#include <vector>

#include "generator/config.hpp"
#include "generator/device.hpp"
#include "tilewright/context.hpp"

namespace tilewright {

constexpr int cache_format = 1;
constexpr const char* pack_cache_name = "cache.json";

struct DeviceKey {
  std::string name;
  int architecture = 0;
  int sm_count = 0;
  /// Letter case does not matter.
  bool operator==(const DeviceKey& other) const {
    return architecture == other.architecture && sm_count == other.sm_count &&
           strcasecmp(name.c_str(), other.name.c_str()) == 0;
  }
};

inline DeviceKey key_of(const Device& device) { return {device.name, device.architecture, device.sm_count}; }

/// The versions that made an entry.
struct Provenance {
  std::string tilewright, templates, nvrtc, driver;
};

struct Entry {
  DeviceKey device;
  Problem problem;
  Config config;
  bool measured = false;
  double time_us = 0;  // The cost model's estimate, unless measured.
  Provenance made_by;
};

/// The file that a user means by a name: a pack's own for a folder, and for no name the one in the store's folder.
/// Empty if there is no home either.
std::filesystem::path cache_file_of(const std::filesystem::path& name);

/// Entries that this version cannot read are skipped with a warning.
/// Throws InputError if the file is missing, corrupt or of a newer format.
std::vector<Entry> read_cache(const std::filesystem::path& name, const WarningHandler& warn);

/// The entries of the named cache. Without a name: those of the default file, if there is one, and the shipped ones.
/// A file that cannot be read is a warning.
std::vector<Entry> read_cache_or_defaults(const std::filesystem::path& name, const WarningHandler& warn);

/// What ships in the library: cache/h100.json.
std::vector<Entry> shipped_entries(const WarningHandler& warn);

/// Throws InputError if add_to_cache() would refuse the file, so that no tuning is wasted.
void require_updatable(const std::filesystem::path& path);

/// Puts `entry` in place of the one for its device and problem; an estimate never replaces a measurement.
/// Everything else in the file is kept, including what other processes add meanwhile.
void add_to_cache(const std::filesystem::path& path, const Entry& entry);

/// Adds the entries of `inputs` to those of `output`, and returns how many there are then. For one device and problem
/// it keeps a measurement before an estimate, a fresh one before a stale one, and then the faster, so order does not
/// matter.
std::size_t merge_caches(const std::vector<std::filesystem::path>& inputs, const std::filesystem::path& output);

/// What an entry is worth for its own problem and GPU: tuned, stale, or only the model's choice.
Source source_of(const Entry& entry);

/// To the nanosecond, as times are written in files and printed.
double rounded_us(double time_us);

}  // namespace tilewright
