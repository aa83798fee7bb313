// What the parts of the Python module share. They see only the library's public headers, and the provider's listing.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <string>

#include "tilewright/tilewright.hpp"

namespace tilewright::python {

namespace nb = nanobind;
using namespace nb::literals;

/// It keeps its memory alive, and may be copied and destroyed without the GIL.
using Array = nb::ndarray<nb::ro>;

/// A GPU, and the stream that is about to use its memory.
struct Place {
  /// `stream` is None, a handle, or an object with `__cuda_stream__`.
  Place(int device, nb::handle stream);

  /// Takes a DLPack tensor, whose library orders its own pending work before the stream's.
  [[nodiscard]] Array array(const char* name, nb::handle tensor) const;

  /// The same for memory of any type, which must be dense and have `bytes` bytes or more.
  [[nodiscard]] Array memory(const char* name, nb::handle tensor, std::size_t bytes) const;

  int device;
  Stream stream = nullptr;
};

TensorLayout layout_of(const char* name, const Array& array);

/// From one of the dataclasses in problems.py, and back.
Problem to_problem(nb::handle problem);
nb::object from_problem(const Problem& problem);

/// A Python object that C++ may copy and destroy without the GIL.
std::shared_ptr<nb::object> shared(nb::object object);

struct HeldWeights {
  PackedWeights weights;
  int device;
  Array memory;
};

/// With the tensors that it reads when it is rebuilt, or that are its output coordinates.
struct HeldMap {
  SparseMap map;
  int device;
  std::vector<std::shared_ptr<void>> sources;
};

template <class Enum>
std::optional<Enum> parse_optional(const std::optional<std::string>& name) {
  return name ? std::optional(parse_name<Enum>(*name)) : std::nullopt;
}

/// An argument whose default is None.
inline auto optional(const char* name) { return nb::arg(name) = nb::none(); }

void define_expression(nb::module_& module);
void define_fusion(nb::module_& module);
void define_onnx(nb::module_& module);
void define_plan(nb::module_& module);
void define_sequence(nb::module_& module);
void define_sparse_map(nb::module_& module, nb::class_<Context>& context);

/// Whatever may wait runs like this: another thread may hold a lock of the library while it needs the GIL to warn.
auto without_gil(auto action) {
  const nb::gil_scoped_release released;
  return action();
}

}  // namespace tilewright::python
