#include "cache/cache_file.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "cache/cubin_store.hpp"
#include "cache/files.hpp"
#include "cache/json_file.hpp"
#include "common/embedded.hpp"
#include "common/json_fields.hpp"
#include "generator/generator.hpp"
#include "generator/problem.hpp"
#include "generator/version.hpp"

namespace tilewright {

template <class Visit>
void for_each_field(Device& device, Visit visit) {
  visit("name", device.name);
  visit("architecture", device.architecture);
  visit("sm_count", device.sm_count);
  visit("shared_bytes_per_block", device.shared_bytes_per_block);
  visit("shared_bytes_per_sm", device.shared_bytes_per_sm);
  visit("threads_per_sm", device.threads_per_sm);
  visit("l2_bytes", device.l2_bytes);
  visit("clock_ghz", device.clock_ghz);
  visit("memory_gb_per_s", device.memory_gb_per_s);
  visit("max_cluster_blocks", device.max_cluster_blocks);
}

TW_FIELDS(Provenance, tilewright, kernels, nvrtc, driver)

namespace {

namespace fs = std::filesystem;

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
  return with_subject(key, [&] { return read(member(entry, key)); });
}

template <class Struct>
Struct struct_from_json(const Json& json) {
  Struct value;
  Fields(json).take_members(value);
  return value;
}

i64 workspace_limit_from_json(const Json& json) {
  i64 bytes = no_workspace_limit;
  if (!json.is_null()) read_value(json, bytes);
  if (bytes < 0) refuse("{} is negative", bytes);
  return bytes;
}

Entry entry_from_json(const Json& json) {
  Entry entry{.device = read_member(json, "device", device_from_json),
              .problem = read_member(json, "problem", problem_from_json),
              .config = read_member(json, "config", config_from_json),
              .made_by = read_member(json, "made_by", struct_from_json<Provenance>),
              .workspace_limit_bytes = read_member(json, "workspace_limit_bytes", workspace_limit_from_json)};
  read_member(json, "measured", [&](const Json& value) { read_value(value, entry.measured); });
  const Json& time = member(json, "us");
  if (!time.is_number() || time < 0) refuse("us: expected a time, not {}", quoted(time));
  entry.time_us = time.get<double>();
  entry.made_by.kernels = lower_case(entry.made_by.kernels);
  return entry;
}

Json entry_to_json(const Entry& entry) {
  Json json{{"device", device_to_json(entry.device)}, {"problem", problem_to_json(entry.problem)},
            {"config", config_to_json(entry.config)}, {"measured", entry.measured},
            {"us", rounded_us(entry.time_us)},        {"made_by", Json::object()}};
  put_fields(json["made_by"], entry.made_by);
  // JSON has no larger whole number, and no GPU as much memory.
  if (entry.workspace_limit_bytes <= i64{1} << 53) json["workspace_limit_bytes"] = entry.workspace_limit_bytes;
  return json;
}

Json read_document(const std::filesystem::path& path) {
  Json document = read_json_file(path);
  const Json& format = member(document, "format");
  if (format.is_number() && format > cache_format) {
    refuse("{} has format {}, but this version reads up to format {}", path.string(), format.dump(), cache_format);
  }
  if ((format != 1 && format != cache_format) || !member(document, "entries").is_array()) {
    refuse(R"({} is not a cache file: expected {{"format": {}, "entries": [...]}})", path.string(), cache_format);
  }
  return document;
}

/// What cannot be read is skipped with a warning.
template <class Item>
std::vector<Item> read_list(const Json& list, Item (*read)(const Json&), const std::string& skipping,
                            const WarningHandler& warn) {
  std::vector<Item> items;
  std::size_t number = 0;
  for (const Json& json : list) {
    ++number;
    try {
      items.push_back(read(json));
    } catch (const InputError& error) {
      warn(fmt::format("{} {}: {}", skipping, number, error.what()));
    }
  }
  return items;
}

Cache cache_in(const Json& document, const std::string& name, const WarningHandler& warn) {
  return {read_list(member(document, "entries"), entry_from_json, name + ": skipping entry", warn),
          read_list(member(document, "models"), model_from_json, name + ": skipping model", warn)};
}

bool is_empty_file(const fs::path& path) {
  std::error_code unknown;
  return fs::file_size(path, unknown) == 0;
}

Cache read_whole_cache(const fs::path& name, const WarningHandler& warn) {
  const fs::path path = cache_file_of(name);
  return is_empty_file(path) ? Cache() : cache_in(read_document(path), path.string(), warn);
}

/// Whether every caller that `other` was chosen for could use `entry`, which was chosen from no fewer configs.
bool stands_in_for(const Entry& entry, const Entry& other) {
  // An estimate is no use to callers with a lower limit: the cost model can choose for them.
  const i64 room_bytes = other.measured ? workspace_bytes_of(other) : other.workspace_limit_bytes;
  return entry.workspace_limit_bytes >= other.workspace_limit_bytes && workspace_bytes_of(entry) <= room_bytes;
}

/// A cache file while it is rewritten, under its lock. It keeps whatever this version cannot read.
class Update {
 public:
  explicit Update(const fs::path& name) : path_(cache_file_of(name)), lock_(lock_for_update(path_)) {
    if (!is_blank(path_)) merge(read_document(path_));
  }

  void merge(const Json& document) {
    for (const auto& [key, value] : document.items()) {
      if (lower_case(key) == "format" || lower_case(key) == "entries" || lower_case(key) == "models") continue;
      Json& kept = others_.try_emplace(key, value).first->second;
      if (value.dump() < kept.dump()) kept = value;
    }
    for (const Json& json : member(document, "entries")) {
      try {
        const Entry entry = entry_from_json(json);
        rivals_of(entry).push_back({entry, json});
      } catch (const InputError&) {
        unread_.emplace(json.dump(), json);
      }
    }
    for (const Json& json : member(document, "models")) merge_model(json);
  }

  void put(const CostModel& model) { models_[key_of(model.device)] = {model.date, model_to_json(model)}; }

  void put(const Entry& entry) {
    std::vector<Stored>& rivals = rivals_of(entry);
    std::erase_if(rivals, [&](const Stored& old) {
      return (entry.measured || !old.entry.measured) && stands_in_for(entry, old.entry);
    });
    rivals.push_back({entry, entry_to_json(entry)});
  }

  /// The file as it is to be.
  Json take_document() {
    Json::array_t entries;
    for (auto& [text, json] : unread_) entries.push_back(std::move(json));
    for (auto& [key, rivals] : entries_) {
      for (Stored& each : best_for_each_limit(std::move(rivals))) entries.push_back(std::move(each.json));
    }
    std::ranges::stable_sort(entries);
    Json document{{"format", cache_format}, {"entries", std::move(entries)}};
    for (const auto& [key, model] : models_) document["models"].push_back(model.json);
    for (const auto& [text, json] : unread_models_) document["models"].push_back(json);
    for (const auto& [key, value] : others_) document[key] = value;
    return document;
  }

  void write(const Json& document) const {
    const std::string text = document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
    if (text.size() > max_json_bytes)
      refuse("{} would be larger than the limit of {} MiB", path_.string(), max_json_bytes >> 20);
    replace_file(path_, text, /*durable=*/true);
  }

 private:
  struct Stored {
    Entry entry;
    Json json;  // As it was written, with any keys of the user's.
  };

  struct StoredModel {
    std::string date;
    Json json;
  };

  void merge_model(const Json& json) try {
    const CostModel model = model_from_json(json);
    StoredModel& kept = models_.try_emplace(key_of(model.device), model.date, json).first->second;
    if (std::pair(model.date, json.dump()) > std::pair(kept.date, kept.json.dump())) kept = {model.date, json};
  } catch (const InputError&) {
    unread_models_.emplace(json.dump(), json);
  }

  std::vector<Stored>& rivals_of(const Entry& entry) {
    return entries_[{describe(entry.problem), key_of(entry.device)}];
  }

  static std::vector<Stored> best_for_each_limit(std::vector<Stored> rivals) {
    std::ranges::sort(rivals, {}, [](const Stored& each) {
      return std::tuple(source_of(each.entry), each.entry.time_us, -each.entry.workspace_limit_bytes,
                        workspace_bytes_of(each.entry), each.json.dump(-1, ' ', false, Json::error_handler_t::replace));
    });
    std::vector<Stored> kept;
    for (Stored& each : rivals) {
      if (std::ranges::none_of(kept, [&](const Stored& better) { return stands_in_for(better.entry, each.entry); }))
        kept.push_back(std::move(each));
    }
    return kept;
  }

  fs::path path_;
  Descriptor lock_;
  std::map<std::pair<std::string, DeviceKey>, std::vector<Stored>> entries_;  // By problem and device.
  std::map<DeviceKey, StoredModel> models_;
  std::map<std::string, Json> unread_, unread_models_;  // By their text, so that only a copy replaces one.
  std::map<std::string, Json> others_;                  // The top-level keys that this version does not know.
};

}  // namespace

EmbeddedFiles embedded_cache();
EmbeddedFiles embedded_model();

/// Format 1 has only the key, so what is missing comes from a typical GPU of that kind.
Device device_from_json(const Json& json) {
  const auto key = struct_from_json<Device>(json);
  check_range("architecture", {key.architecture}, oldest_architecture, 999);
  check_range("sm_count", {key.sm_count}, 1, 4096);
  Device device = typical_device(key.name, key.architecture, key.sm_count);
  Fields(json).take_members(device);
  check_range("shared_bytes_per_sm", {device.shared_bytes_per_sm}, 1 << 14, 1 << 24);
  check_range("shared_bytes_per_block", {device.shared_bytes_per_block}, 1 << 14, device.shared_bytes_per_sm);
  check_range("threads_per_sm", {device.threads_per_sm}, 1024, 1 << 16);
  check_range("l2_bytes", {device.l2_bytes}, 1, std::numeric_limits<int>::max());
  check_range("max_cluster_blocks", {device.max_cluster_blocks}, 1, device.sm_count);
  if (device.clock_ghz <= 0 || device.memory_gb_per_s <= 0) refuse("clock_ghz and memory_gb_per_s must be positive");
  return device;
}

DeviceKey key_of(const Device& device) { return {device.architecture, lower_case(device.name), device.sm_count}; }

Json device_to_json(const Device& device) {
  Json json = Json::object();
  put_fields(json, device);
  return json;
}

double rounded_us(double time_us) { return std::round(time_us * 1000) / 1000; }

i64 workspace_bytes_of(const Entry& entry) {
  const Target target{entry.device, entry.workspace_limit_bytes};
  if (reject(entry.problem, entry.config, target)) return no_workspace_limit;
  return lower(entry.problem, entry.config, target).workspace_bytes;
}

bool covers(const Entry& entry, i64 workspace_limit_bytes) {
  return workspace_limit_bytes <= entry.workspace_limit_bytes && workspace_bytes_of(entry) <= workspace_limit_bytes;
}

std::string kernels_version(const Entry& entry) {
  const Problem stored = problem_from_json(problem_to_json(entry.problem));  // A file keeps less of a sparse layer.
  const Target target{entry.device, entry.workspace_limit_bytes};
  return reject(stored, entry.config, target) ? "" : version_of(lower(stored, entry.config, target));
}

Source source_of(const Entry& entry) {
  if (!entry.measured) return Source::model;
  const std::string& version = entry.made_by.kernels;
  return !version.empty() && version == kernels_version(entry) ? Source::tuned : Source::stale;
}

fs::path cache_file_of(const fs::path& name) {
  const fs::path folder = name.empty() ? store_folder() : name;
  std::error_code unknown;
  return !folder.empty() && (name.empty() || is_directory(name, unknown)) ? folder / pack_cache_name : name;
}

std::vector<Entry> read_cache(const fs::path& name, const WarningHandler& warn) {
  return read_whole_cache(name, warn).entries;
}

std::vector<Entry> shipped_entries(const WarningHandler& warn) {
  std::vector<Entry> entries =
      cache_in(Json::parse(embedded_cache().files.front().text), "the shipped cache", warn).entries;
  for (Entry& entry : entries) entry.built_in = true;
  return entries;
}

std::vector<CostModel> shipped_models() {
  return {model_from_json(Json::parse(embedded_model().files.front().text)["models"].front())};
}

Cache read_cache_or_defaults(const fs::path& name, const WarningHandler& warn) {
  Cache cache;
  try {
    if (std::error_code unknown; !name.empty() || exists(cache_file_of(name), unknown))
      cache = read_whole_cache(name, warn);
  } catch (const InputError& error) {
    warn(fmt::format("{}; going on without it", error.what()));
  }
  std::ranges::move(shipped_entries(warn), std::back_inserter(cache.entries));
  std::ranges::move(shipped_models(), std::back_inserter(cache.models));
  return cache;
}

void require_updatable(const fs::path& path) { const Update unwritten(path); }

void add_to_cache(const fs::path& path, std::span<const Entry> entries) {
  Update update(path);
  for (const Entry& entry : entries) update.put(entry);
  update.write(update.take_document());
}

void add_to_cache(const fs::path& path, const CostModel& model) {
  Update update(path);
  update.put(model);
  update.write(update.take_document());
}

std::size_t merge_caches(const std::vector<fs::path>& inputs, const fs::path& output, const WarningHandler& warn,
                         const std::function<void(const Cache&)>& before_writing) {
  Update update(output);
  for (const fs::path& input : inputs) {
    if (!is_empty_file(cache_file_of(input))) update.merge(read_document(cache_file_of(input)));
  }
  const Json document = update.take_document();
  if (before_writing) before_writing(cache_in(document, cache_file_of(output).string(), warn));
  update.write(document);
  return document["entries"].size();
}

}  // namespace tilewright
