#include "tuner/pack.hpp"

#include <map>
#include <set>

#include "generator/generator.hpp"
#include "generator/problem.hpp"
#include "generator/sparse/map.hpp"
#include "generator/sparse/problem.hpp"
#include "runtime/nvrtc.hpp"
#include "runtime/precompiler.hpp"
#include "tuner/known_device.hpp"
#include "tuner/operands.hpp"

namespace tilewright {
namespace {

namespace fs = std::filesystem;

// The sizes of a problem for which a pack also holds the cost model's choice, and the weights that it can pack.

std::vector<Problem> other_sizes(const Gemm& gemm) {
  std::vector<Problem> others;
  for (const i64 m : {8, 64, 512, 4096}) {
    Gemm other = gemm;
    other.m = m;
    if (gemm.trans_a) other.lda.reset();
    other.ldc = other.stride_a = other.stride_c = std::nullopt;
    others.emplace_back(other);
  }
  // A single row or column is read the other way round, and with k = 0 nothing sums the weights.
  for (const auto& [m, n, k] : {std::tuple(1, 1, 512), {1, 512, 512}, {512, 1, 512}, {512, 512, 512}, {16, 512, 512}}) {
    Gemm other = gemm;
    std::tie(other.m, other.n, other.k, other.batch) = std::tuple(m, n, k, 1);
    other.lda = other.ldb = other.ldc = std::nullopt;
    others.push_back(least_aligned(other));
    // The entry itself may have been turned so.
    if (gemm.m == 1) other.trans_a = true;
    if (gemm.n == 1) other.trans_b = false;
    others.push_back(least_aligned(other));
  }
  return others;
}

template <class Layer>
std::vector<Problem> with_each(Layer layer, std::int64_t Layer::* size, std::initializer_list<i64> values) {
  std::vector<Problem> others;
  for (const i64 value : values) {
    layer.*size = value;
    others.emplace_back(layer);
  }
  return others;
}

std::vector<Problem> other_sizes(const Conv2d& conv) { return with_each(conv, &Conv2d::n, {1, 8, 64}); }
std::vector<Problem> other_sizes(const SparseConv& conv) {
  return with_each(conv, &SparseConv::rows, {4000, 32000, 250000});
}

void add_maps(std::vector<Recipe>& recipes, SparseConv conv) {
  conv.transposed = true;
  for (const MapSpec& spec : maps_for(conv)) recipes.push_back(map_recipe(spec));
  for (const bool torchsparse_order : {false, true})
    recipes.push_back(map_recipe(table_spec(filter_of(conv), torchsparse_order)));
}

/// The kernels of each architecture.
std::map<int, std::vector<Recipe>> recipes_for(Cache cache, const WarningHandler& warn, PackSummary& summary) {
  std::map<int, std::vector<Recipe>> recipes;
  std::set<std::pair<int, std::string>> seen;
  std::ranges::move(shipped_models(), std::back_inserter(cache.models));
  for (Entry& entry : cache.entries) {
    const Target target = calibrated({device_for(entry.device), entry.workspace_limit_bytes}, cache.models);
    try {
      if (const Rejection reason = reject(entry.problem, entry.config, target)) {
        warn(fmt::format("the entry for {} on {} cannot be used, so the cost model's choice is packed: {} {}",
                         describe(entry.problem), entry.device.name, name_of(entry.config), *reason));
        entry.config = rank(entry.problem, target).front().config;
      } else {
        ++summary.entries;
      }
      for (const Recipe& recipe : recipes_to_pack(entry, target.device)) {
        for (const Launch& launch : recipe.launches) {
          if (seen.emplace(entry.device.architecture, launch.kernel.source).second)
            recipes[entry.device.architecture].push_back({.operands = {}, .launches = {launch}});
        }
      }
    } catch (const InputError& error) {
      warn(fmt::format("skipping the entry for {}: {}", describe(entry.problem), error.what()));
    }
  }
  summary.skipped = cache.entries.size() - summary.entries;
  summary.kernels = seen.size();
  return recipes;
}

}  // namespace

std::vector<Recipe> preparing_recipes(const Problem& problem) {
  std::vector<Recipe> recipes;
  const auto* sparse = std::get_if<SparseConv>(&problem);
  for (const WeightLayout layout : info_of(problem).weight_layouts) {
    if (const auto packer = packing_recipe(problem, layout)) recipes.push_back(*packer);
    if (sparse == nullptr || sparse->type == Type::f32) continue;
    if (const auto packer = packing_recipe(problem, layout, Type::f32)) recipes.push_back(*packer);
  }
  if (sparse != nullptr) add_maps(recipes, *sparse);
  return recipes;
}

std::vector<Recipe> recipes_to_pack(const Entry& entry, const Device& device) {
  std::vector<Recipe> recipes = preparing_recipes(entry.problem);
  recipes.push_back(reference_recipe());  // So that `bench` and `verify` run from a pack.
  Config general = entry.config;
  general.specialize = false;
  // A config's kernels can depend on the room that it is given.
  for (const Target& target : {Target{device}, Target{device, entry.workspace_limit_bytes}, Target{device, 0}}) {
    if (reject(entry.problem, entry.config, target)) continue;
    for (const Config& config : {entry.config, general}) recipes.push_back(lower(entry.problem, config, target));
  }
  for (const Problem& other : std::visit([](const auto& each) { return other_sizes(each); }, entry.problem)) {
    try {
      const Problem problem = canonical(other);
      // What is not split and needs no workspace serves every size under every limit.
      const std::vector<Candidate> ranked = rank(problem, {device, 0});
      const Config frugal =
          std::ranges::find(ranked, 1, [](const Candidate& each) { return each.config.split_k; })->config;
      for (const Target& target : {Target{device}, Target{device, 0}})
        recipes.push_back(lower(problem, frugal, target));
      if (problem != least_aligned(problem))
        recipes.push_back(lower(problem, rank(problem, {device}).front().config, {device}));
    } catch (const InputError&) {
      continue;  // The problem cannot be that large.
    }
  }
  return recipes;
}

PackSummary write_pack(const fs::path& cache, const fs::path& folder, const WarningHandler& warn,
                       const std::function<void(std::size_t done, std::size_t total)>& on_progress) {
  const fs::path from = cache_file_of(cache);
  const fs::path to = folder / pack_cache_name;
  read_cache(from, ignore_warning);  // A bad input leaves no folder behind.
  if (std::error_code unknown; exists(to, unknown) && !is_pack(folder) && !equivalent(from, to, unknown))
    refuse("{} is no pack, and its {} would be lost; name a new folder", folder.string(), pack_cache_name);

  PackSummary summary;
  // The kernels come first, so that no reader finds an entry without them.
  merge_caches({from}, to, warn, [&](const Cache& merged) {
    const CubinFolder kernels = make_pack_folder(folder);
    std::size_t done = 0;
    for (const auto& [architecture, recipes] : recipes_for(merged, warn, summary)) {
      Compiler compiler(architecture, store_folder(), warn);
      const Precompiler precompiler(compiler, recipes);
      for (const Recipe& recipe : recipes) {
        const Kernel& kernel = recipe.launches.front().kernel;
        const std::string& image = compiler.image_of(kernel).bytes;
        kernels.add(pack_key(kernel, architecture), image);
        summary.bytes += image.size();
        on_progress(++done, summary.kernels);
      }
    }
    if (summary.kernels == 0) return;
    summary.cuda_version = nvrtc_major_version();
    kernels.set_cuda_version(summary.cuda_version);
  });
  return summary;
}

}  // namespace tilewright
