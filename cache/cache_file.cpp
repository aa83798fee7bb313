#include "cache/cache_file.hpp"

#include <algorithm>
#include <cmath>

#include "cache/files.hpp"
#include "cache/json_file.hpp"
#include "generator/json_fields.hpp"
#include "generator/problem.hpp"

namespace tilewright {

template <class Visit>
void for_each_field(DeviceKey& device, Visit visit) {
  visit("name", device.name);
  visit("architecture", device.architecture);
  visit("sm_count", device.sm_count);
}

template <class Visit>
void for_each_field(Provenance& made_by, Visit visit) {
  visit("tilewright", made_by.tilewright);
  visit("templates", made_by.templates);
  visit("nvrtc", made_by.nvrtc);
  visit("driver", made_by.driver);
}

namespace {

/// Null if there is no such key, in any letter case.
const Json& member(const Json& object, std::string_view key) {
  static const Json missing;
  if (!object.is_object()) return missing;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (name.size() == key.size() && lower_case(name) == key) return value;
  }
  return missing;
}

template <class Read>
auto read_member(const Json& entry, const char* key, Read read) {
  try {
    return read(member(entry, key));
  } catch (const InputError& error) {
    refuse("{}: {}", key, error.what());
  }
}

template <class Struct>
Struct struct_from_json(const Json& json) {
  Json object = object_to_read(json);
  Struct value;
  take_fields(object, value);
  return value;
}

Entry entry_from_json(const Json& json) {
  Entry entry{.device = read_member(json, "device", struct_from_json<DeviceKey>),
              .problem = read_member(json, "problem", problem_from_json),
              .config = read_member(json, "config", config_from_json),
              .made_by = read_member(json, "made_by", struct_from_json<Provenance>)};
  read_member(json, "measured", [&](const Json& value) { read_value(value, entry.measured); });
  const Json& time = member(json, "us");
  if (!time.is_number() || time < 0) refuse("us: expected a time, not {}", quoted(time));
  entry.time_us = time.get<double>();
  return entry;
}

Json entry_to_json(const Entry& entry) {
  Json json{{"device", Json::object()},
            {"problem", problem_to_json(entry.problem)},
            {"config", config_to_json(entry.config)},
            {"measured", entry.measured},
            {"us", rounded_us(entry.time_us)},
            {"made_by", Json::object()}};
  put_fields(json["device"], entry.device);
  put_fields(json["made_by"], entry.made_by);
  return json;
}

Json read_document(const std::filesystem::path& path) {
  Json document = read_json_file(path);
  const Json& format = member(document, "format");
  if (format.is_number() && format > cache_format) {
    refuse("{} has format {}, but this version reads up to format {}", path.string(), format.dump(), cache_format);
  }
  if (format != cache_format || !member(document, "entries").is_array()) {
    refuse(R"({} is not a cache file: expected {{"format": {}, "entries": [...]}})", path.string(), cache_format);
  }
  return document;
}

/// A file with nothing in it, as mktemp makes them, has nothing to lose.
Json document_to_update(const std::filesystem::path& path) {
  require_writable(path);
  std::error_code missing;
  const bool fresh = std::filesystem::file_size(path, missing) == 0 || missing == std::errc::no_such_file_or_directory;
  return fresh ? Json{{"format", cache_format}, {"entries", Json::array()}} : read_document(path);
}

}  // namespace

double rounded_us(double time_us) { return std::round(time_us * 1000) / 1000; }

std::vector<Entry> read_cache(const std::filesystem::path& path, const WarningHandler& warn) {
  std::error_code unknown;
  if (std::filesystem::file_size(path, unknown) == 0) return {};
  const Json document = read_document(path);
  std::vector<Entry> entries;
  std::size_t number = 0;
  for (const Json& json : member(document, "entries")) {
    ++number;
    try {
      entries.push_back(entry_from_json(json));
    } catch (const InputError& error) {
      warn(fmt::format("{}: skipping entry {}: {}", path.string(), number, error.what()));
    }
  }
  return entries;
}

void require_updatable(const std::filesystem::path& path) {
  const Descriptor lock = lock_folder_of(path);
  document_to_update(path);
}

void add_to_cache(const std::filesystem::path& path, const Entry& entry) {
  const Descriptor lock = lock_folder_of(path);
  Json document = object_to_read(document_to_update(path));
  auto& entries = document["entries"].get_ref<Json::array_t&>();
  bool outranked = false;
  std::erase_if(entries, [&](const Json& json) {
    try {
      const Entry old = entry_from_json(json);
      if (old.device != entry.device || old.problem != entry.problem) return false;
      outranked = outranked || (old.measured && !entry.measured);
      return true;
    } catch (const InputError&) {
      return false;  // Another version may be able to use it.
    }
  });
  if (outranked) return;
  entries.push_back(entry_to_json(entry));
  std::sort(entries.begin(), entries.end());
  replace_file(path, document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n", /*durable=*/true);
}

}  // namespace tilewright
