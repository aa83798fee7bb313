#include "runtime/sparse_map.hpp"

#include <fmt/ranges.h>

#include <cstddef>

#include "common/names.hpp"
#include "generator/problem.hpp"
#include "generator/sparse/problem.hpp"
#include "runtime/bindings.hpp"

namespace tilewright {
namespace {

using MapState = SparseMap::State;

u32 checked_rows(const char* name, i64 rows) {
  check_range(name, {rows}, 0, max_map_rows);
  return u32(rows);
}

const std::int32_t* in_map(const MapState& state, u64 offset) {
  return reinterpret_cast<const std::int32_t*>(state.bindings[Operand::output] + offset);
}

/// Waits, and throws after a fault.
MapHeader read_header(const MapState& state, Stream stream) {
  const ContextScope scope(state.context.state().gpu.ordinal());
  if (is_capturing(stream)) refuse("a map's rows have to be waited for, which a stream under capture cannot");
  const RelaxedCaptureScope relaxed;
  MapHeader header{};
  driver().copy_to_host(&header, state.bindings[Operand::output], sizeof(header), stream);
  driver().synchronize(stream);
  if (const auto fault = fault_in(header, state.bindings.extents)) refuse("cannot build the map: {}", *fault);
  return header;
}

CloudSummary summary_of(const MapHeader& header) {
  return {.has_duplicates = header.has_duplicates != 0, .batches_ascend = header.batches_fall == 0};
}

std::string key_of(const MapSpec& spec, MapPart part) {
  const auto& [axes, x, y, z] = spec.filter;
  return fmt::to_string(fmt::join({int(spec.kind), int(part), int(spec.torchsparse_order), int(spec.allows_duplicates),
                                   axes, x.size, x.stride, x.pad, y.size, y.stride, y.pad, z.size, z.stride, z.pad},
                                  " "));
}

/// The context keeps it.
const Executable* executable_for(const Context& context, const std::string& key, const auto& make_recipe) {
  Context::State& state = context.state();
  return &state.map_builders.get(
      key, [&] { return Executable(make_recipe(), *state.compiler, state.gpu, state.dependent_launch); });
}

/// Gives a buffer of the driver's if there is no allocator.
Buffer allocate_with(const Allocator& allocate, u64 bytes) {
  if (!allocate) {
    const RelaxedCaptureScope relaxed;
    return allocate_on_gpu(bytes);
  }
  std::shared_ptr<void> memory = allocate(bytes);
  const auto address = reinterpret_cast<u64>(memory.get());
  if (address == 0 || address % vector_bytes != 0)
    refuse("the allocator's memory ({:#x}) is null, or not aligned to {} bytes", address, vector_bytes);
  return {address, std::move(memory)};
}

/// Queues the kernels of a state that has all but its memory, its builder, and the pointers in its bindings and in a
/// downsampling's outputs.
class MapBuild {
 public:
  MapBuild(MapState& state, const void* source, const std::int32_t* count, Stream stream)
      : state_(state), source_(source), count_(count), stream_(stream) {}

  void with_scratch_behind() {
    const ScratchLayout layout = current_layout();
    run(MapPart::whole, allocate_with(state_.options.allocate, layout.bytes), 0, 0);
    if (state_.spec.kind != MapKind::downsample) return;
    state_.outputs.data = in_map(state_, layout.coordinates);
    state_.outputs.count = in_map(state_, offsetof(MapHeader, rows));
  }

  void with_scratch_apart() {
    const ScratchLayout layout = current_layout();
    const Buffer scratch = allocate_with(state_.options.allocate_scratch, layout.cloud.bytes + layout.sorting.bytes);
    run(MapPart::whole, allocate_with(state_.options.allocate, layout.end), scratch.address,
        scratch.address + layout.cloud.bytes);
  }

  void outputs_first() {
    const Buffer cloud = allocate_with(state_.options.allocate_scratch, current_layout().cloud.bytes);
    run(MapPart::outputs, cloud, cloud.address, 0);
    const MapHeader header = read_header(state_, stream_);
    state_.summary = summary_of(header);
    state_.outputs.rows = state_.bindings.extents.rows = header.rows;

    const ScratchLayout layout = current_layout();
    const u64 coordinate_bytes = round_up(u64{layout.extents.rows} * state_.spec.filter.coordinate_bytes(), 256);
    const Buffer sorting = allocate_with(state_.options.allocate_scratch, layout.sorting.bytes);
    run(MapPart::rest, allocate_with(state_.options.allocate, layout.end + coordinate_bytes), cloud.address,
        sorting.address);
    state_.outputs.data = in_map(state_, layout.end);
  }

 private:
  [[nodiscard]] ScratchLayout current_layout() const { return layout_of(state_.spec, state_.bindings.extents); }

  void run(MapPart part, const Buffer& memory, u64 cloud, u64 sorting) {
    const MapSpec& spec = state_.spec;
    state_.builder = executable_for(state_.context, key_of(spec, part), [&] { return map_recipe(spec, part); });
    state_.memory = memory.owner;
    Bindings& bindings = state_.bindings;
    bindings = Bindings(state_.builder->recipe().operands, bindings.extents);
    bindings.set(Operand::output, memory.address);
    bindings.set(Operand::input, reinterpret_cast<u64>(source_));
    bindings.set(Operand::row_count, reinterpret_cast<u64>(count_));
    bindings.set(cloud_scratch, cloud);
    bindings.set(sort_scratch, sorting);
    check_pointers(bindings, state_.builder->recipe());
    state_.builder->run(bindings, stream_);
  }

  MapState& state_;
  const void* source_;
  const std::int32_t* count_;
  Stream stream_;
};

SparseMap build(MapState state, const void* source, const std::int32_t* count, Stream stream) {
  const ContextScope scope(state.context.state().gpu.ordinal());
  if (reinterpret_cast<u64>(count) % 4 != 0) refuse("count ({}) is not aligned to 4 bytes", fmt::ptr(count));
  const bool downsamples = state.spec.kind == MapKind::downsample;
  MapBuild steps(state, source, count, stream);
  if (!state.options.allocate_scratch) {
    steps.with_scratch_behind();
  } else if (count != nullptr) {
    refuse("a map with a count keeps its scratch to be rebuilt with, so it takes no allocate_scratch");
  } else if (downsamples) {
    steps.outputs_first();
  } else {
    steps.with_scratch_apart();
  }

  if (state.outputs.count != nullptr) state.outputs.count = in_map(state, offsetof(MapHeader, rows));
  const bool lacks_rows = downsamples && count == nullptr && state.outputs.count != nullptr;
  if ((state.options.wait || lacks_rows) && !is_capturing(stream)) {
    const MapHeader header = read_header(state, stream);
    if (lacks_rows) std::tie(state.outputs.rows, state.outputs.count) = std::pair(header.rows, nullptr);
    if (count == nullptr && !state.summary) state.summary = summary_of(header);
  }
  return SparseMap(std::make_shared<MapState>(std::move(state)));
}

MapState state_for(const Context& context, MapKind kind, const Coordinates& coords, const MapOptions& options) {
  MapState state{.context = context,
                 .spec = {kind, filter_of(options.filter, options.stride, options.pad, coords.axes), false,
                          options.allow_duplicates},
                 .bindings = {},
                 .options = options,
                 .inputs = coords,
                 .outputs = coords};
  state.bindings.extents.rows = state.bindings.extents.input_rows = checked_rows("rows", coords.rows);
  if (kind != MapKind::downsample && options.capacity) refuse("capacity applies to downsample() only");
  return state;
}

/// Sets the grid of the outputs: that of a dense convolution.
void clip_to_grid(MapState& state, const Axes& grid) {
  const SparseFilter& filter = state.spec.filter;
  const std::array<int, 3> sizes = values_along(grid, filter.axes, "grid", 1, 1, coordinate_limit);
  const std::array<FilterAxis, 3> axes{filter.x, filter.y, filter.z};
  auto& outputs = state.bindings.extents.grid;
  for (int i = 0; i < 3; ++i) {
    const int room = sizes.at(i) + 2 * axes.at(i).pad - axes.at(i).size;
    if (room < 0)
      refuse("the filter spans {} cells, but the padded grid has only {}", axes.at(i).size, room + axes.at(i).size);
    outputs[i] = room / axes.at(i).stride + 1;
  }
  state.outputs.grid = filter.axes == 2 ? Axes(outputs[1], outputs[2]) : Axes(outputs[0], outputs[1], outputs[2]);
}

}  // namespace

SparseMap Context::submanifold(const Coordinates& coords, const MapOptions& options, Stream stream) const {
  MapState state = state_for(*this, MapKind::submanifold, coords, options);
  if (is_strided(state.spec.filter)) refuse("a submanifold map has a stride of 1; downsample() takes others");
  return build(std::move(state), coords.data, coords.count, stream);
}

SparseMap Context::downsample(const Coordinates& coords, const MapOptions& options, Stream stream) const {
  MapState state = state_for(*this, MapKind::downsample, coords, options);
  const i64 likely =
      coords.count != nullptr ? coords.rows : std::min<i64>(coords.rows * state.spec.filter.reach(), max_map_rows);
  state.outputs.rows = state.bindings.extents.rows = checked_rows("capacity", options.capacity.value_or(likely));
  if (coords.grid) clip_to_grid(state, *coords.grid);
  return build(std::move(state), coords.data, coords.count, stream);
}

SparseMap Context::map_from_table(const NeighbourTable& table, const MapOptions& options, Stream stream) const {
  const Coordinates rows{.rows = table.rows, .count = table.count, .axes = options.filter.count == 2 ? 2 : 3};
  MapState state = state_for(*this, MapKind::table, rows, options);
  state.spec = table_spec(state.spec.filter, table.torchsparse_order);
  state.inputs = {.rows = state.bindings.extents.input_rows = checked_rows("input_rows", table.input_rows)};
  return build(std::move(state), table.data, table.count, stream);
}

SparseMap SparseMap::transposed(Stream stream) const {
  const MapState& own = *state_;
  if (own.spec.kind == MapKind::table)
    refuse("a map from a table has no transpose: an input may serve several rows at one offset");
  if (own.original) return SparseMap(own.original);
  MapState state{own.context, {MapKind::transposed, own.spec.filter}, {}, own.options, own.outputs, own.inputs, state_};
  state.bindings.extents = {.rows = own.bindings.extents.input_rows, .input_rows = own.bindings.extents.rows};
  return build(std::move(state), in_map(own, 0), nullptr, stream);
}

void SparseMap::rebuild(Stream stream) const {
  const MapState& own = *state_;
  if ((own.original ? *own.original : own).bindings[Operand::row_count] == 0)
    refuse("only a map whose source has a count in device memory can be rebuilt");
  own.builder->run(own.bindings, stream);
}

std::int64_t SparseMap::rows(Stream stream) const { return read_header(*state_, stream).rows; }

CloudSummary SparseMap::summary(Stream stream) const {
  const MapState& own = state_->original ? *state_->original : *state_;
  return own.summary ? *own.summary : summary_of(read_header(own, stream));
}

void SparseMap::write_table(std::int32_t* table, Stream stream) const {
  const MapState& own = *state_;
  const Executable* writer =
      executable_for(own.context, fmt::format("export {}", volume()), [&] { return export_recipe(own.spec.filter); });
  Bindings bindings(writer->recipe().operands, {.rows = u32(own.outputs.rows)});
  bindings.set(Operand::input, own.bindings[Operand::output]);
  bindings.set(Operand::output, reinterpret_cast<u64>(table));
  check_pointers(bindings, writer->recipe());
  bindings.extents = own.bindings.extents;
  writer->run(bindings, stream);
}

int SparseMap::volume() const { return state_->spec.filter.volume(); }

std::int64_t SparseMap::input_capacity() const { return state_->inputs.rows; }
std::int64_t SparseMap::output_capacity() const { return state_->outputs.rows; }

Coordinates SparseMap::output_coordinates() const {
  const MapState& own = *state_;
  if (own.spec.kind == MapKind::table) refuse("a map from a table has no coordinates");
  return own.outputs;
}

}  // namespace tilewright
