// The configs worth listing for a GEMM: every tile of both families, with the repackings that could help it
// and the splits that fill the GPU better.
#include <algorithm>
#include <cmath>

#include "generator/gemm/families.hpp"
#include "generator/gemm/gemm.hpp"

namespace tilewright {
namespace {

/// `wants_k_major` is the orientation that a kernel reads best, if it has one.
std::vector<Repack> useful_repacks(const Matrix& matrix, std::optional<bool> wants_k_major) {
  std::vector<Repack> repacks{Repack::none};
  const bool splits_sectors = matrix.row_bytes() > 128 && matrix.strides.row_bytes % 32 != 0;
  if (matrix.align_bytes() < word_bytes || splits_sectors) repacks.push_back(Repack::pad);
  if (wants_k_major == !matrix.k_major) repacks.push_back(Repack::transpose);
  return repacks;
}

/// Splits that keep clearly more of `slots` places for blocks busy than any smaller one does.
std::vector<int> useful_splits(double tiles, i64 stages, int slots) {
  const auto busy_share = [&](int split) { return tiles * split / (std::ceil(tiles * split / slots) * slots); };
  std::vector<int> tried{2, 3, 4, 6, 8, 16, 32, 64, int(slots / tiles / 2), int(slots / tiles)};
  std::sort(tried.begin(), tried.end());
  std::vector<int> splits;
  double best_share = busy_share(1);
  for (const int split : tried) {
    if (split < 2 || split > stages / 2 || tiles * split > 4 * slots || busy_share(split) < 1.1 * best_share) continue;
    best_share = busy_share(split);
    if (best_share > 0.2 || split <= max_cluster_blocks || split > stages / 4) splits.push_back(split);
  }
  return splits;
}

class Space {
 public:
  Space(const Gemm& gemm, const Target& target) : gemm_(gemm), target_(target) {}

  std::vector<Candidate> list() && {
    for (const WarpConfig& kernel : warp_configs()) {
      if (!serves(kernel.instruction, gemm_.type, gemm_.math, target_.device)) continue;
      // Scalar float kernels read four neighbours along the extent at once, if their tile divides like that.
      const bool by_ffma = kernel.instruction == Instruction::ffma && kernel.tile.n % 16 == 0;
      const std::optional<bool> wants_k_major = bytes_of(gemm_.type) == 2 ? std::nullopt : std::optional(!by_ffma);
      for (const Config& config : with_repacks({kernel}, wants_k_major)) add_warp(config);
    }
    for (const bool swap : {false, true}) {
      const std::optional<bool> wants_k_major = bytes_of(gemm_.type) == 2 ? std::nullopt : std::optional(true);
      for (const Config& config : with_repacks({WarpgroupConfig{}}, wants_k_major)) {
        if (reject_operands(swap, case_of(config))) continue;
        for (const WarpgroupTile& tile : warpgroup_tiles()) add_warpgroup(config, {.tile = tile, .swap = swap});
      }
    }
    return std::move(candidates_);
  }

 private:
  [[nodiscard]] GemmCase case_of(const Config& config) const {
    return {gemm_, config, target_.device, lay_out(gemm_, config, target_)};
  }

  [[nodiscard]] std::vector<Config> with_repacks(Config config, std::optional<bool> wants_k_major) const {
    std::vector<Config> configs;
    for (const Repack a : useful_repacks(matrix_a(gemm_), wants_k_major)) {
      for (const Repack b : useful_repacks(matrix_b(gemm_), wants_k_major)) {
        config.repack_a = a;
        config.repack_b = b;
        configs.push_back(config);
      }
    }
    return configs;
  }

  bool add(const Config& config) {
    if (reject_config(gemm_, config, target_)) return false;
    candidates_.push_back({config, predict_us(gemm_, config, target_)});
    return true;
  }

  [[nodiscard]] std::vector<int> splits_for(const Tiling& tiling, int slots) const {
    if (is_empty(gemm_)) return {};
    const double tiles = double(tiling.tiles_x()) * double(tiling.tiles_y()) * double(gemm_.batch);
    return useful_splits(tiles, ceil_div(gemm_.k, tiling.depth), slots);
  }

  void add_warp(Config config) {
    if (!add(config)) return;
    const WarpConfig kernel = std::get<WarpConfig>(config.kernel);
    const int resident = std::min(block_cost(kernel, case_of(config)).resident, 4);
    for (const int split : splits_for(tiling_of(kernel, gemm_), target_.device.sm_count * resident)) {
      config.split_k = split;
      add(config);
    }
  }

  void add_warpgroup(Config config, WarpgroupConfig kernel) {
    for (const Multicast multicast : {Multicast::none, Multicast::x, Multicast::y}) {
      kernel.multicast = multicast;
      const int slots = target_.device.sm_count * kernel.tile.blocks_per_sm / (multicast == Multicast::none ? 1 : 2);
      std::vector<int> splits = splits_for(tiling_of(kernel, gemm_), slots);
      splits.insert(splits.begin(), 1);
      for (const int split : splits) {
        config.split_k = split;
        add_with_passes(config, kernel);
        if (split == 1 || split > max_cluster_blocks || multicast != Multicast::none) continue;
        WarpgroupConfig in_cluster = kernel;
        in_cluster.cluster_split = true;
        add_with_passes(config, in_cluster);
      }
    }
  }

  void add_with_passes(Config config, WarpgroupConfig kernel) {
    config.kernel = kernel;
    for (const int passes : useful_passes(kernel, case_of(config))) {
      kernel.passes = passes;
      config.kernel = kernel;
      add(config);
    }
  }

  const Gemm& gemm_;
  const Target& target_;
  std::vector<Candidate> candidates_;
};

}  // namespace

std::vector<Candidate> candidates_for(const Gemm& gemm, const Target& target) { return Space(gemm, target).list(); }

}  // namespace tilewright
