#include "cache/cubin_store.hpp"

#define XXH_INLINE_ALL
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <cstdlib>

#include "cache/files.hpp"
#include "generator/errors.hpp"

namespace tilewright {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t hash_length = 32;
constexpr std::size_t max_image_bytes = std::size_t{64} << 20;

fs::path path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? fs::path() : fs::path(value);
}

}  // namespace

fs::path store_folder() {
  if (fs::path folder = path_from_environment("TILEWRIGHT_CACHE_DIR"); !folder.empty()) return folder;
  if (const fs::path cache = path_from_environment("XDG_CACHE_HOME"); cache.is_absolute()) return cache / "tilewright";
  const fs::path home = path_from_environment("HOME");
  return home.empty() ? home : home / ".cache" / "tilewright";
}

fs::path default_cache_file() {
  const fs::path folder = store_folder();
  return folder.empty() ? folder : folder / "cache.json";
}

std::string hash_of(std::string_view content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

CubinStore::CubinStore(const fs::path& folder, WarningHandler warn) : warn_(std::move(warn)) {
  if (folder.empty()) return;
  const fs::path cubins = folder / "cubins";
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  mkdir(cubins.c_str(), S_IRWXU);
  struct stat status {};
  if (stat(cubins.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
    warn_(fmt::format("cannot make {}; compiled kernels are kept in memory only", cubins.string()));
  } else if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    warn_(fmt::format("others can write to {}, so it is not used; compiled kernels are kept in memory only",
                      cubins.string()));
  } else {
    folder_ = cubins;
  }
}

// A file is the image followed by its checksum, so that cuobjdump can still read it.
std::optional<std::string> CubinStore::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    std::string content = read_file(folder_ / (key + ".cubin"), max_image_bytes);
    if (content.size() <= hash_length) return std::nullopt;
    const std::string checksum = content.substr(content.size() - hash_length);
    content.resize(content.size() - hash_length);
    if (hash_of(key + content) != checksum) return std::nullopt;
    return content;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void CubinStore::add(const std::string& key, std::string_view image) const {
  if (folder_.empty()) return;
  try {
    const std::string content(image);
    replace_file(folder_ / (key + ".cubin"), content + hash_of(key + content), /*durable=*/false);
  } catch (const Error& error) {
    warn_(fmt::format("{}; the kernel is kept in memory only", error.what()));
  }
}

}  // namespace tilewright
