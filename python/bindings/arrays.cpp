// Python's tensors and streams, as the library takes them.
#include <array>
#include <cstdint>

#include "bindings.hpp"

namespace tilewright::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct ElementType {
  Code code;
  int bits;
  Type type;
};

constexpr std::array<ElementType, 7> element_types{{{Code::Float, 16, Type::f16},
                                                    {Code::Bfloat, 16, Type::bf16},
                                                    {Code::Float, 32, Type::f32},
                                                    {Code::Float8_E4M3FN, 8, Type::e4m3},
                                                    {Code::Int, 8, Type::s8},
                                                    {Code::Int, 32, Type::s32},
                                                    {Code::UInt, 8, Type::u8}}};

/// DLPack's name for the stream that the driver calls 0.
constexpr std::uintptr_t default_stream = 1;

[[noreturn]] void refuse(const char* name, const std::string& reason) { throw InputError(name + (" " + reason)); }

}  // namespace

Place::Place(int device, nb::handle stream) : device(device) {
  if (stream.is_none()) return;
  nb::object number = nb::borrow(stream);
  if (!nb::isinstance<nb::int_>(stream) && nb::hasattr(stream, "__cuda_stream__"))
    number = stream.attr("__cuda_stream__")()[1];
  std::uintptr_t handle = 0;
  if (!nb::try_cast(number, handle, /*convert=*/false))
    throw nb::type_error("stream must be a stream's handle, or an object with __cuda_stream__");
  this->stream = reinterpret_cast<Stream>(handle);
}

Array Place::array(const char* name, nb::handle tensor) const {
  if (!nb::hasattr(tensor, "__dlpack__")) {
    throw nb::type_error(nb::str("{} must be a DLPack tensor, not {}").format(name, nb::inst_name(tensor)).c_str());
  }
  const auto [kind, ordinal] = nb::cast<std::pair<int, int>>(tensor.attr("__dlpack_device__")());
  if (kind != nb::device::cuda::value && kind != nb::device::cuda_managed::value)
    refuse(name, "is not in the memory of an NVIDIA GPU");
  if (kind == nb::device::cuda::value && ordinal != device)
    refuse(name, "is on GPU " + std::to_string(ordinal) + ", but this call is for GPU " + std::to_string(device));
  const std::uintptr_t consumer = stream == nullptr ? default_stream : reinterpret_cast<std::uintptr_t>(stream);
  return nb::cast<Array>(nb::module_::import_("tilewright._dlpack").attr("export")(tensor, consumer));
}

Array Place::memory(const char* name, nb::handle tensor, std::size_t bytes) const {
  Array result = array(name, tensor);
  std::int64_t stride = 1;
  for (std::size_t i = result.ndim(); i-- > 0 && result.size() != 0; stride *= std::int64_t(result.shape(i))) {
    if (result.shape(i) != 1 && result.stride(i) != stride) refuse(name, "is not contiguous");
  }
  if (result.nbytes() < bytes)
    refuse(name, "has " + std::to_string(result.nbytes()) + " bytes, but needs " + std::to_string(bytes));
  return result;
}

TensorLayout layout_of(const char* name, const Array& array) {
  for (const auto& [code, bits, type] : element_types) {
    if (array.dtype() == nb::dlpack::dtype{std::uint8_t(code), std::uint8_t(bits), 1}) {
      return {type,
              {array.shape_ptr(), array.shape_ptr() + array.ndim()},
              {array.stride_ptr(), array.stride_ptr() + array.ndim()}};
    }
  }
  refuse(name, "has a dtype that is none of float16, bfloat16, float32, float8_e4m3fn, int8, uint8 and int32");
}

}  // namespace tilewright::python
