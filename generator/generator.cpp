#include "generator/generator.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "common/names.hpp"
#include "generator/catalog.hpp"

namespace tilewright {
namespace {

template <KernelKind Kind>
using CaseOf = OperatorOf<typename Kind::ProblemType>::Case;

/// The kind of kernel that takes both, if there is one.
std::optional<AnyKernelKind> kind_for(const Problem& problem, const Config& config) {
  std::optional<AnyKernelKind> found;
  for_each_alternative<AnyKernelKind>([&]<class Kind>(Kind kind) {
    if (std::holds_alternative<typename Kind::ProblemType>(problem) &&
        std::holds_alternative<typename Kind::Knobs>(config.kernel)) {
      found = kind;
    }
  });
  return found;
}

/// Calls `visit(operator, kind, knobs, case)`, for a config that has a kind and that its operator does not reject.
auto with_kind(const Problem& problem, const Config& config, const Target& target, auto visit) {
  return std::visit(
      [&]<class Kind>(Kind kind) {
        const CaseOf<Kind> in(std::get<typename Kind::ProblemType>(problem), config, target);
        return visit(OperatorOf<typename Kind::ProblemType>{}, kind, std::get<typename Kind::Knobs>(config.kernel), in);
      },
      kind_for(problem, config).value());
}

std::vector<Config> configs_to_try(const Problem& problem, const Target& target) {
  std::vector<Config> configs;
  for_each_alternative<AnyKernelKind>([&]<class Kind>(Kind /*kind*/) {
    if (const auto* each = std::get_if<typename Kind::ProblemType>(&problem))
      std::ranges::copy(Kind::configs(CaseOf<Kind>(*each, Config{}, target)), std::back_inserter(configs));
  });
  return configs;
}

}  // namespace

Rejection reject(const Problem& problem, const Config& config, const Target& target) {
  if (!kind_for(problem, config)) return "is another operator's";
  if (config.specialize && !can_specialize(problem)) return "has no sizes to compile in";
  if (Rejection reason = with_operator(problem, [&](auto op, const auto& each) { return op.reject(each, config); }))
    return reason;
  return with_kind(problem, config, target,
                   [](auto /*op*/, auto kind, const auto& knobs, const auto& in) { return kind.reject(knobs, in); });
}

double predicted_us(const Problem& problem, const Config& config, const Target& target) {
  if (launches_nothing(problem)) return 0;
  return with_kind(problem, config, target,
                   [](auto /*op*/, auto kind, const auto& knobs, const auto& in) { return kind.time_us(knobs, in); });
}

bool can_specialize(const Problem& problem) {
  return with_operator(problem, [](auto op, const auto& /*each*/) { return op.specializes; });
}

std::vector<Candidate> legal_among(const std::vector<Config>& configs, const Problem& problem, const Target& target) {
  std::vector<Candidate> candidates;
  for (const Config& config : configs) {
    if (!reject(problem, config, target)) candidates.push_back({config, predicted_us(problem, config, target)});
  }
  return candidates;
}

std::vector<Candidate> rank(const Problem& problem, const Target& target) {
  if (const Type type = epilogue_of(problem).input; is_fp8(type) && !target.device.has().fp8) {
    refuse("type={} needs sm_89 or later, but {} is sm_{}", name_of(type), target.device.name,
           target.device.architecture);
  }
  std::vector<Candidate> candidates = legal_among(configs_to_try(problem, target), problem, target);
  if (candidates.empty()) refuse("{} is too large for any kernel on {}", describe(problem), target.device.name);
  std::ranges::stable_sort(candidates,
                           [](const Candidate& a, const Candidate& b) { return a.predicted_us < b.predicted_us; });
  return candidates;
}

bool matches(const std::string& pattern, const Config& config) {
  return fnmatch(pattern.c_str(), name_of(config).c_str(), 0) == 0;
}

std::vector<Candidate> matching(const std::string& pattern, const Problem& problem, const Target& target) {
  std::vector<Candidate> candidates = rank(problem, target);
  for (Candidate& candidate : candidates)
    candidate.config.specialize = pattern.ends_with("-fixed") && can_specialize(problem);
  std::erase_if(candidates, [&](const Candidate& each) { return !matches(pattern, each.config); });
  if (candidates.empty()) {
    refuse("no config named '{}' is legal for {} on {}; `tilewright emit --as list` names those that are", pattern,
           describe(problem), target.device.name);
  }
  return candidates;
}

Recipe lower(const Problem& problem, const Config& config, const Target& target) {
  if (const Rejection reason = reject(problem, config, target)) {
    refuse("{} cannot run {}: it {}", name_of(config), describe(problem), *reason);
  }
  return with_kind(problem, config, target, [&](auto op, auto kind, const auto& knobs, const auto& in) {
    Recipe recipe{.operands = operands_of(problem), .workspace_bytes = op.workspace_bytes(in), .launches = {}};
    *std::ranges::find(recipe.operands, Operand::workspace, &RecipeOperand::role) =
        opaque_operand("workspace", Operand::workspace, recipe.workspace_bytes);
    if (!launches_nothing(problem)) recipe.launches = op.launches(in, kind.launch(knobs, in));
    return recipe;
  });
}

std::optional<Recipe> packing_recipe(const Problem& problem, WeightLayout layout, std::optional<Type> stored) {
  return with_operator(problem, [&](auto op, const auto& each) -> std::optional<Recipe> {
    if constexpr (requires { op.packing(each, layout, stored); }) {
      return op.packing(each, layout, stored);
    } else {
      if (stored && stored != each.type) refuse("only a sparse layer packs weights of another type than its own");
      return op.packing(each, layout);
    }
  });
}

u64 packed_layout_key(const Problem& problem) {
  const std::optional<Recipe> recipe = packing_recipe(problem, WeightLayout::krsc);
  return recipe ? recipe->layout_key : 0;
}

}  // namespace tilewright
