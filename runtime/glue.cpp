#include "runtime/glue.hpp"

#include "generator/glue/glue.hpp"
#include "runtime/bindings.hpp"
#include "runtime/precompiler.hpp"
#include "runtime/state.hpp"
#include "templates/spec/glue.cuh"

namespace tilewright {
namespace {

Buffer upload_taps(const ImageWindow& window, int ordinal) {
  static_assert(sizeof(WindowTap) == window_tap_bytes);
  std::vector<WindowTap> taps = window.rows;
  taps.insert(taps.end(), window.cols.begin(), window.cols.end());
  return upload_to_gpu(taps.data(), taps.size() * sizeof(WindowTap), ordinal);
}

}  // namespace

std::vector<GluePlan> Context::plan_glue(std::span<const Glue> glues) const {
  std::vector<Recipe> recipes;
  std::ranges::transform(glues, std::back_inserter(recipes), glue_recipe);
  const Precompiler precompiler(*state_->compiler, recipes, Urgency::now);
  std::vector<GluePlan> plans;
  for (std::size_t index = 0; index < glues.size(); ++index) {
    const std::optional<ImageWindow>& window = glues[index].window;
    plans.emplace_back(std::make_shared<GluePlan::State>(
        Executable(recipes[index], *state_->compiler, state_->gpu, state_->dependent_launch), device(),
        window ? upload_taps(*window, device()) : Buffer()));
  }
  return plans;
}

GluePlan Context::plan_glue(const Glue& glue) const { return plan_glue(std::span(&glue, 1)).front(); }

Bindings checked_bindings(const GluePlan::State& state, const GlueOperands& operands) {
  const Recipe& recipe = state.executable.recipe();
  Bindings bindings(recipe.operands);
  bindings.set(Operand::input, reinterpret_cast<u64>(operands.input));
  bindings.set(Operand::output, reinterpret_cast<u64>(operands.output));
  bindings.set(Operand::weights, state.taps.address);
  bind_named(bindings, operands.epilogue.list(), recipe.operands);
  check_pointers(bindings, recipe);
  return bindings;
}

void GluePlan::run(const GlueOperands& operands, Stream stream) const {
  state_->executable.run(checked_bindings(*state_, operands), stream);
}

int GluePlan::device() const { return state_->ordinal; }

}  // namespace tilewright
