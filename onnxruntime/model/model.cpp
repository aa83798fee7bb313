#include "onnxruntime/model/model.hpp"

#include <algorithm>

namespace tilewright::onnx {
namespace {

template <class Element>
std::vector<double> numbers_in(const std::string& bytes) {
  std::vector<Element> elements(bytes.size() / sizeof(Element));
  bytes.copy(reinterpret_cast<char*>(elements.data()), bytes.size());
  return {elements.begin(), elements.end()};
}

}  // namespace

std::int64_t count_of(const Sizes& sizes) {
  std::int64_t count = 1;
  for (const std::int64_t size : sizes) {
    if (__builtin_mul_overflow(count, size, &count)) refuse("a tensor has more than 2^63 elements");
  }
  return count;
}

Type type_of(DataType type) {
  if (type == DataType::f32) return Type::f32;
  if (type == DataType::f16) return Type::f16;
  if (type == DataType::u8) return Type::u8;
  if (type == DataType::s8) return Type::s8;
  if (type == DataType::s32) return Type::s32;
  refuse("it has a tensor of ONNX's type number {}, and the provider takes float, float16, int8 and uint8", int(type));
}

std::size_t element_bytes(DataType type) {
  if (type == DataType::u8 || type == DataType::s8) return 1;
  if (type == DataType::f16) return 2;
  if (type == DataType::f32 || type == DataType::s32) return 4;
  return type == DataType::s64 ? 8 : 0;
}

std::shared_ptr<const Constant> Constant::of_floats(Sizes sizes, const std::vector<float>& values) {
  std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return std::make_shared<Constant>(DataType::f32, std::move(sizes), std::move(bytes));
}

std::vector<double> Constant::numbers() const {
  if (type == DataType::u8) return numbers_in<std::uint8_t>(bytes);
  if (type == DataType::s8) return numbers_in<std::int8_t>(bytes);
  if (type == DataType::s32) return numbers_in<std::int32_t>(bytes);
  if (type == DataType::s64) return numbers_in<std::int64_t>(bytes);
  return type == DataType::f16 ? numbers_in<_Float16>(bytes) : numbers_in<float>(bytes);
}

void Model::add(Node node) {
  for (const std::string& name : node.inputs) {
    if (!name.empty()) values[name].readers.push_back(nodes.size());
  }
  for (const std::string& name : node.outputs) {
    if (!name.empty()) values[name].producer = nodes.size();
  }
  nodes.push_back(std::move(node));
}

bool Model::is_dequantized_constant(const std::string& name) const {
  const Value& value = values.at(name);
  if (!value.producer || value.readers.size() != 1 || std::ranges::contains(outputs, name)) return false;
  const Node& node = nodes[*value.producer];
  return node.dequantizes() && values.at(node.inputs.at(0)).constant != nullptr;
}

}  // namespace tilewright::onnx
