// Compiled kernels on disk, named by a hash of all that went into them.
//
// A cubin is code that will run, so the store is used only if it belongs to this user and nobody else can
// write to it. It is only a cache: when it cannot be used, kernels are compiled again.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "tilewright/context.hpp"

namespace tilewright {

/// TILEWRIGHT_CACHE_DIR, else `tilewright` in the XDG cache folder. Empty if there is no home.
std::filesystem::path store_folder();

/// What `tilewright tune` writes when no cache is named. Empty if there is no home.
std::filesystem::path default_cache_file();

/// 128 bits, in hexadecimal.
std::string hash_of(std::string_view content);

class CubinStore {
 public:
  CubinStore(const std::filesystem::path& folder, WarningHandler warn);

  /// A file whose checksum is wrong counts as missing.
  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;
  void add(const std::string& key, std::string_view image) const;

 private:
  std::filesystem::path folder_;  // Empty if it cannot be used.
  WarningHandler warn_;
};

}  // namespace tilewright
