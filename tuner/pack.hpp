// Writing a pack: a cache file with the compiled kernels that it needs, so that it runs without NVRTC.
#pragma once

#include <filesystem>
#include <functional>

#include "cache/cache_file.hpp"
#include "generator/recipe.hpp"

namespace tilewright {

/// All that a pack holds for one entry: its own config, general kernels for other sizes of its problem, and whatever
/// packs its weights and builds its maps.
std::vector<Recipe> recipes_to_pack(const Entry& entry, const Device& device);

struct PackSummary {
  std::size_t entries = 0, kernels = 0, bytes = 0;
};

/// Needs no GPU. `folder` may be a pack already, whose entries are then replaced.
PackSummary write_pack(const std::filesystem::path& cache, const std::filesystem::path& folder,
                       const WarningHandler& warn,
                       const std::function<void(std::size_t done, std::size_t total)>& on_progress);

}  // namespace tilewright
