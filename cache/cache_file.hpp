// The JSON file of tuned choices. docs/cache.md has its format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "generator/config.hpp"
#include "generator/device.hpp"
#include "tilewright/context.hpp"

namespace tilewright {

constexpr int cache_format = 1;

struct DeviceKey {
  std::string name;
  int architecture = 0;
  int sm_count = 0;
  bool operator==(const DeviceKey&) const = default;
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

/// Entries that this version cannot read are skipped with a warning.
/// Throws InputError if the file is missing, corrupt or of a newer format.
std::vector<Entry> read_cache(const std::filesystem::path& path, const WarningHandler& warn);

/// Throws InputError if add_to_cache() would refuse the file, so that no tuning is wasted.
void require_updatable(const std::filesystem::path& path);

/// Puts `entry` in place of the one for its device and problem; an estimate never replaces a measurement.
/// Everything else in the file is kept, including what other processes add meanwhile.
void add_to_cache(const std::filesystem::path& path, const Entry& entry);

/// To the nanosecond, as times are written in files and printed.
double rounded_us(double time_us);

}  // namespace tilewright
