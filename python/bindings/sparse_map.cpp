// SparseMap, and the methods of Context that make one.
#include "bindings.hpp"

namespace tilewright::python {
namespace {

Axes to_axes(const char* name, nb::handle value) {
  if (std::int64_t all = 0; nb::try_cast(value, all)) return all;
  if (std::array<std::int64_t, 2> two{}; nb::try_cast(value, two)) return {two[0], two[1]};
  if (std::array<std::int64_t, 3> three{}; nb::try_cast(value, three)) return {three[0], three[1], three[2]};
  throw InputError(std::string(name) + " must be a whole number, or one for each of 2 or 3 axes");
}

std::optional<Axes> optional_axes(const char* name, nb::handle value) {
  return value.is_none() ? std::nullopt : std::optional(to_axes(name, value));
}

/// An address and the tensor that owns it. It is taken on trust, which is many times quicker than through DLPack.
std::shared_ptr<void> owned_address(nb::handle tuple) {
  return {shared(nb::borrow(tuple)), reinterpret_cast<void*>(nb::cast<std::uintptr_t>(tuple[0]))};
}

std::shared_ptr<void> owned_array(const Array& array) {
  return {std::make_shared<Array>(array), const_cast<void*>(array.data())};
}

/// The tensors that a map is built from: int32 rows, and perhaps their number.
struct Origin : Place {
  Origin(const Context& context, const char* name, nb::handle tensor, nb::handle counter, nb::handle stream)
      : Place(context.device(), stream) {
    if (nb::isinstance<nb::tuple>(tensor)) {
      table = owned_address(tensor);
      shape = nb::cast<std::array<std::int64_t, 2>>(tensor[1].attr("shape"));
    } else {
      const Array matrix = memory(name, tensor, 0);
      if (matrix.dtype() != nb::dtype<std::int32_t>() || matrix.ndim() != 2)
        throw InputError(std::string(name) + " must be a matrix of int32");
      table = owned_array(matrix);
      shape = {std::int64_t(matrix.shape(0)), std::int64_t(matrix.shape(1))};
    }
    if (counter.is_none()) return;
    const Array number = array("count", counter);
    if (number.dtype() != nb::dtype<std::int32_t>() || number.size() != 1) throw InputError("count must be one int32");
    count = owned_array(number);
  }

  static const std::int32_t* numbers(const std::shared_ptr<void>& data) {
    return static_cast<const std::int32_t*>(data.get());
  }

  [[nodiscard]] Coordinates cloud() const {
    if (shape[1] != 3 && shape[1] != 4) throw InputError("coords must have rows of (batch, x, y, z) or (batch, x, y)");
    return {numbers(table), shape[0], numbers(count), int(shape[1]) - 1};
  }

  /// `allocate` is None, or gives a tensor of so many bytes.
  [[nodiscard]] Allocator allocator(nb::handle allocate) const {
    if (allocate.is_none()) return {};
    return [place = Place(*this), function = shared(nb::borrow(allocate))](std::size_t bytes) {
      const nb::gil_scoped_acquire gil;
      const nb::object given = (*function)(bytes);
      return nb::isinstance<nb::tuple>(given) ? owned_address(given)
                                              : owned_array(place.memory("the result of allocate", given, bytes));
    };
  }

  HeldMap hold(auto build) const { return {without_gil(build), device, {table, count}}; }

  std::shared_ptr<void> table, count;
  std::array<std::int64_t, 2> shape{};
};

HeldMap submanifold(const Context& context, nb::handle coords, nb::handle filter, nb::handle pad, nb::handle count,
                    nb::handle allocate, nb::handle allocate_scratch, bool wait, bool allow_duplicates,
                    nb::handle stream) {
  const Origin origin(context, "coords", coords, count, stream);
  const MapOptions options{.filter = to_axes("filter", filter),
                           .pad = optional_axes("pad", pad),
                           .allocate = origin.allocator(allocate),
                           .allocate_scratch = origin.allocator(allocate_scratch),
                           .wait = wait,
                           .allow_duplicates = allow_duplicates};
  return origin.hold([&] { return context.submanifold(origin.cloud(), options, origin.stream); });
}

HeldMap downsample(const Context& context, nb::handle coords, nb::handle filter, nb::handle stride, nb::handle pad,
                   nb::handle grid, nb::handle count, std::optional<std::int64_t> capacity, nb::handle allocate,
                   nb::handle allocate_scratch, bool wait, bool allow_duplicates, nb::handle stream) {
  const Origin origin(context, "coords", coords, count, stream);
  Coordinates cloud = origin.cloud();
  cloud.grid = optional_axes("grid", grid);
  const MapOptions options{.filter = to_axes("filter", filter),
                           .stride = to_axes("stride", stride),
                           .pad = optional_axes("pad", pad),
                           .capacity = capacity,
                           .allocate = origin.allocator(allocate),
                           .allocate_scratch = origin.allocator(allocate_scratch),
                           .wait = wait,
                           .allow_duplicates = allow_duplicates};
  return origin.hold([&] { return context.downsample(cloud, options, origin.stream); });
}

HeldMap map_from_table(const Context& context, nb::handle table, std::int64_t input_rows, nb::handle filter,
                       bool torchsparse_order, nb::handle count, nb::handle allocate, nb::handle stream) {
  const Origin origin(context, "table", table, count, stream);
  const MapOptions options{.filter = to_axes("filter", filter), .allocate = origin.allocator(allocate)};
  const Axes& sizes = options.filter;
  if (double(origin.shape[1]) != double(sizes[0]) * double(sizes[1]) * double(sizes.count == 2 ? 1 : sizes[2]))
    throw InputError("table must have one column for each offset of the filter");
  const NeighbourTable rows{Origin::numbers(origin.table), origin.shape[0], Origin::numbers(origin.count), input_rows,
                            torchsparse_order};
  return origin.hold([&] { return context.map_from_table(rows, options, origin.stream); });
}

void write_table(const HeldMap& self, nb::handle table, nb::handle stream) {
  const Place place(self.device, stream);
  const Array memory =
      place.memory("table", table, sizeof(std::int32_t) * self.map.output_capacity() * self.map.volume());
  if (memory.dtype() != nb::dtype<std::int32_t>()) throw InputError("table must be of int32");
  without_gil(
      [&] { self.map.write_table(static_cast<std::int32_t*>(const_cast<void*>(memory.data())), place.stream); });
}

using View = nb::ndarray<nb::array_api, std::int32_t, nb::device::cuda>;

View view_of(const HeldMap& owner, const std::int32_t* data, std::initializer_list<std::size_t> shape) {
  return {const_cast<std::int32_t*>(data), shape,       nb::find(owner), {}, nb::dtype<std::int32_t>(),
          nb::device::cuda::value,         owner.device};
}

}  // namespace

void define_sparse_map(nb::module_& module, nb::class_<Context>& context) {
  const auto on_stream = [](auto method) {
    return [method](const HeldMap& self, nb::handle stream) {
      const Place place(self.device, stream);
      return without_gil([&] { return (self.map.*method)(place.stream); });
    };
  };
  nb::class_<CloudSummary>(module, "CloudSummary", "What a map found in the coordinates that it was made from.")
      .def_ro("has_duplicates", &CloudSummary::has_duplicates)
      .def_ro("batches_ascend", &CloudSummary::batches_ascend);

  nb::class_<HeldMap>(module, "SparseMap", "Keep it as long as runs and CUDA graphs use it.")
      .def(
          "transposed",
          [make = on_stream(&SparseMap::transposed)](const HeldMap& self, nb::handle stream) {
            return HeldMap{make(self, stream), self.device, self.sources};
          },
          optional("stream"), "The map from this one's outputs back to its inputs.")
      .def("rebuild", on_stream(&SparseMap::rebuild), optional("stream"),
           "Builds the map again from what its source and count hold by then. Never allocates or waits.")
      .def("rows", on_stream(&SparseMap::rows), optional("stream"),
           "Waits for the stream, and gives the number of output rows. Raises InputError after a fault.")
      .def("summary", on_stream(&SparseMap::summary), optional("stream"),
           "Waits as rows() does, unless making the map has waited and it cannot be rebuilt.")
      .def("write_table", write_table, "table"_a, optional("stream"),
           "Queues the writing of int32 [rows, volume] input rows, with -1 for an absent one.")
      .def_prop_ro("volume", [](const HeldMap& self) { return self.map.volume(); })
      .def_prop_ro("input_capacity", [](const HeldMap& self) { return self.map.input_capacity(); })
      .def_prop_ro("output_capacity", [](const HeldMap& self) { return self.map.output_capacity(); })
      .def_prop_ro(
          "coords",
          [](const HeldMap& self) {
            const Coordinates cloud = self.map.output_coordinates();
            return view_of(self, cloud.data, {std::size_t(cloud.rows), std::size_t(1 + cloud.axes)});
          },
          nb::rv_policy::reference, "The output rows' coordinates, as a DLPack tensor.")
      .def_prop_ro(
          "count",
          [](const HeldMap& self) {
            const std::int32_t* count = self.map.output_coordinates().count;
            return count == nullptr ? std::nullopt : std::optional(view_of(self, count, {1}));
          },
          nb::rv_policy::reference, "Their number as a DLPack tensor, or None if it is output_capacity for good.");

  context
      .def("submanifold", submanifold, "coords"_a, nb::kw_only(), "filter"_a = 3, optional("pad"), optional("count"),
           optional("allocate"), optional("allocate_scratch"), "wait"_a = true, "allow_duplicates"_a = false,
           optional("stream"), "A map whose outputs are its inputs.")
      .def("downsample", downsample, "coords"_a, nb::kw_only(), "filter"_a, "stride"_a, optional("pad"),
           optional("grid"), optional("count"), optional("capacity"), optional("allocate"),
           optional("allocate_scratch"), "wait"_a = true, "allow_duplicates"_a = false, optional("stream"),
           "A map with an output wherever output * stride - pad + offset is an input.")
      .def("map_from_table", map_from_table, "table"_a, "input_rows"_a, nb::kw_only(), "filter"_a = 3,
           "torchsparse_order"_a = false, optional("count"), optional("allocate"), optional("stream"),
           "A map from int32 [rows, volume] input rows, with -1 for an absent one.");
}

}  // namespace tilewright::python
