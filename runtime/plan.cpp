#include "common/names.hpp"
#include "generator/generator.hpp"
#include "generator/problem.hpp"
#include "generator/sparse/problem.hpp"
#include "runtime/bindings.hpp"
#include "runtime/sparse_map.hpp"
#include "runtime/tensor/shape.hpp"

namespace tilewright {
namespace {

template <class Operator>
const Operator& problem_as(const Plan::State& state, const char* call) {
  const auto* problem = std::get_if<Operator>(&state.problem);
  if (problem == nullptr) refuse("{} does not apply to a plan for {}", call, describe(state.problem));
  return *problem;
}

void check_layout(const PackedWeights& weights, const Plan::State& state) {
  if (weights.data != nullptr && weights.layout != state.packed_layout) {
    refuse(
        "the weights were not packed for a layer with the type, channels, filter and groups of {}, or by a version "
        "with another layout; pack them again",
        describe(state.problem));
  }
}

void check_input_gradient(const SparseMap::State& map, const SparseConv& conv) {
  if (map.spec.kind == MapKind::table) refuse("an input gradient needs the reverse of its map, which a table lacks");
  if (is_symmetric(conv) && (map.original ? *map.original : map).spec.kind != MapKind::submanifold) {
    refuse("{} is for a submanifold map; for another, run a transposed layer with transposed weights", describe(conv));
  }
}

void check_geometry(const SparseMap& map, const SparseConv& conv) {
  const MapKind kind = map.state().spec.kind;
  const SparseFilter& filter = map.state().spec.filter;
  const SparseFilter wanted = filter_of(conv);
  if (conv.gradient == Gradient::input) check_input_gradient(map.state(), conv);
  const bool reversed = conv.gradient == Gradient::input && !is_symmetric(conv);
  if (kind == MapKind::table ? filter.volume() != wanted.volume()
                             : filter != wanted || (kind == MapKind::transposed) != (conv.transposed != reversed)) {
    refuse("the map was not built for the filter, stride, pad and direction of {}{}", describe(conv),
           reversed ? ", which runs on the transposed() of the layer's map" : "");
  }
}

const SparseConv& sparse_problem(const Plan::State& state, const char* call, bool of_weight_gradient) {
  const auto& conv = problem_as<SparseConv>(state, call);
  if ((conv.gradient == Gradient::weight) != of_weight_gradient)
    refuse("{} does not apply to a plan for {}", call, describe(state.problem));
  return conv;
}

std::optional<Pair> filter_in(const Problem& problem) {
  const auto* conv = std::get_if<Conv2d>(&problem);
  return conv == nullptr ? std::nullopt : std::optional(conv->filter);
}

/// bind() compares the columns, the depth and the epilogue, in which different layers can agree.
void check_filter(const DeviceQuantization& quantization, const Plan::State& state) {
  if (quantization.state() != nullptr && quantization.state()->filter != filter_in(state.problem))
    refuse("quantization was uploaded for another operator or filter than that of {}", describe(state.problem));
}

Bindings bind_to(const Plan::State& state, const auto& operands) {
  return bind(operands, state.epilogue, state.executable.recipe(), state.gpu.ordinal());
}

Recipe packing_of(const Plan::State& state, WeightLayout layout, std::optional<Type> stored = {}) {
  std::optional<Recipe> recipe = packing_recipe(state.problem, layout, stored);
  if (!recipe) refuse("packing does not apply to a plan for {}", describe(state.problem));
  return std::move(*recipe);
}

}  // namespace

Bindings checked_bindings(const Plan::State& state, const GemmOperands& operands) {
  problem_as<Gemm>(state, "run(GemmOperands)");
  check_filter(operands.quantization, state);
  return bind_to(state, operands);
}

Bindings checked_bindings(const Plan::State& state, const ConvOperands& operands) {
  problem_as<Conv2d>(state, "run(ConvOperands)");
  check_filter(operands.quantization, state);
  check_layout(operands.weights, state);
  return bind_to(state, operands);
}

Bindings checked_bindings(const Plan::State& state, const SparseOperands& operands) {
  check_geometry(operands.map, sparse_problem(state, "run(SparseOperands)", false));
  check_layout(operands.weights, state);
  return bind_to(state, operands);
}

Bindings checked_bindings(const Plan::State& state, const WeightGradientOperands& operands) {
  check_geometry(operands.map, sparse_problem(state, "run(WeightGradientOperands)", true));
  return bind(operands, state.executable.recipe(), state.gpu.ordinal());
}

void Plan::run(const GemmOperands& operands, Stream stream) const {
  state_->executable.run(checked_bindings(*state_, operands), stream);
}

void Plan::run(const ConvOperands& operands, Stream stream) const {
  state_->executable.run(checked_bindings(*state_, operands), stream);
}

void Plan::run(const SparseOperands& operands, Stream stream) const {
  state_->executable.run(checked_bindings(*state_, operands), stream);
}

void Plan::run(const WeightGradientOperands& operands, Stream stream) const {
  state_->executable.run(checked_bindings(*state_, operands), stream);
}

PackedWeights Plan::pack(const void* weights, WeightLayout layout, void* packed, Stream stream) const {
  return pack(weights, state_->epilogue.input, layout, packed, stream);
}

PackedWeights Plan::pack(const void* weights, Type stored, WeightLayout layout, void* packed, Stream stream) const {
  const Executable& packer = state_->packers->get(std::string(name_of(layout)).append(name_of(stored)), [&] {
    return Executable(packing_of(*state_, layout, stored), *state_->compiler, state_->gpu, /*dependent_launch=*/false);
  });
  Bindings bindings(packer.recipe().operands);
  bindings.set(Operand::input, reinterpret_cast<u64>(weights));
  bindings.set(Operand::output, reinterpret_cast<u64>(packed));
  check_pointers(bindings, packer.recipe());
  packer.run(bindings, stream);
  return {packed, state_->packed_layout};
}

std::size_t Plan::packed_weights_bytes() const {
  return operand_for(packing_of(*state_, WeightLayout::krsc).operands, Operand::output).bytes;
}

DeviceQuantization Plan::upload(const Quantization& quantization) const {
  const Requantization derived = derive(state_->epilogue, quantization);
  const std::size_t bytes = derived.channels.size() * sizeof(Channel);
  const int ordinal = state_->gpu.ordinal();
  const Buffer channels = upload_to_gpu(derived.channels.data(), bytes, ordinal);
  return DeviceQuantization(std::make_shared<DeviceQuantization::State>(
      DeviceQuantization::State{state_->epilogue, filter_in(state_->problem), ordinal, derived.scalars, channels}));
}

std::vector<OperandInfo> Plan::operands() const {
  std::vector<OperandInfo> infos;
  for (const RecipeOperand& operand : state_->executable.recipe().operands) {
    TensorLayout layout = layout_of(stored_type(operand.type), operand.shape);
    if (operand.per != Per::run) layout.sizes.front() = -1;
    infos.push_back({operand.name, operand.role, std::move(layout), operand.align_bytes});
  }
  return infos;
}

void Plan::check(Operand operand, const TensorLayout& tensor, std::int64_t rows) const {
  check_listed(state_->executable.recipe().operands, state_->epilogue, operand, tensor, rows);
}

void Plan::check(std::string_view name, const TensorLayout& tensor, std::int64_t rows) const {
  const OperandList& operands = state_->executable.recipe().operands;
  check_tensor(operands[index_of_named(operands, name)], tensor, rows);
}

const std::vector<std::string>& Plan::epilogue_names() const { return state_->epilogue_names; }
std::size_t Plan::workspace_bytes() const { return state_->executable.recipe().workspace_bytes; }
int Plan::device() const { return state_->gpu.ordinal(); }
Source Plan::source() const { return state_->source; }
const std::string& Plan::config() const { return state_->config_name; }
const Problem& Plan::problem() const { return state_->problem; }

}  // namespace tilewright
