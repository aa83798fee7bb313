#include "onnxruntime/model/model.hpp"

#include <algorithm>
#include <bit>

namespace tilewright::onnx {
namespace {

template <class Element, class Number = double>
std::vector<Number> numbers_in(const std::string& bytes) {
  std::vector<Element> elements(bytes.size() / sizeof(Element));
  bytes.copy(reinterpret_cast<char*>(elements.data()), bytes.size());
  return {elements.begin(), elements.end()};
}

template <class Element>
std::string bytes_in(const std::vector<Element>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)};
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
  if (type == DataType::bf16) return Type::bf16;
  if (type == DataType::u4) return Type::u4;
  if (type == DataType::s8 || type == DataType::s4) return Type::s8;
  if (type == DataType::s32) return Type::s32;
  const std::map<int, const char*> names{{0, "UNDEFINED"}, {4, "UINT16"}, {5, "INT16"},  {7, "INT64"},
                                         {8, "STRING"},    {9, "BOOL"},   {11, "DOUBLE"}};
  refuse("Tilewright has no type {}",
         names.contains(int(type)) ? names.at(int(type)) : fmt::format("with ONNX's number {}", int(type)));
}

std::size_t element_bytes(DataType type) {
  if (type == DataType::u8 || type == DataType::s8 || type == DataType::u4 || type == DataType::s4) return 1;
  if (type == DataType::f16 || type == DataType::bf16) return 2;
  if (type == DataType::f32 || type == DataType::s32) return 4;
  return type == DataType::s64 ? 8 : 0;
}

std::shared_ptr<const Constant> Constant::of_floats(Sizes sizes, const std::vector<float>& values, Type type) {
  if (type != Type::f16) return std::make_shared<Constant>(DataType::f32, std::move(sizes), bytes_in(values));
  std::vector<_Float16> halves(values.size());
  std::ranges::transform(values, halves.begin(), [](float value) { return _Float16(value); });
  return std::make_shared<Constant>(DataType::f16, std::move(sizes), bytes_in(halves));
}

std::shared_ptr<const Constant> Constant::of_integers(const Sizes& values) {
  return std::make_shared<Constant>(DataType::s64, Sizes{std::ssize(values)}, bytes_in(values));
}

std::vector<double> Constant::numbers() const {
  if (type == DataType::u8 || type == DataType::u4) return numbers_in<std::uint8_t>(bytes);
  if (type == DataType::s8 || type == DataType::s4) return numbers_in<std::int8_t>(bytes);
  if (type == DataType::s32) return numbers_in<std::int32_t>(bytes);
  if (type == DataType::s64) return numbers_in<std::int64_t>(bytes);
  if (type == DataType::bf16) {
    std::vector<double> result;
    for (const std::uint32_t bits : numbers_in<std::uint16_t, std::uint32_t>(bytes))
      result.push_back(std::bit_cast<float>(bits << 16));
    return result;
  }
  return type == DataType::f16 ? numbers_in<_Float16>(bytes) : numbers_in<float>(bytes);
}

Sizes Constant::integers() const {
  return type == DataType::s32 ? numbers_in<std::int32_t, std::int64_t>(bytes)
                               : numbers_in<std::int64_t, std::int64_t>(bytes);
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

std::optional<DataType> Model::cast_of_sums(const std::string& name) const {
  const Value& value = values.at(name);
  if (!value.producer || !value.sizes || value.readers.size() != 1 || std::ranges::contains(outputs, name))
    return std::nullopt;
  const std::string& layer = nodes[*value.producer].op;
  const Node& cast = nodes[value.readers.front()];
  if ((layer != "ConvInteger" && layer != "MatMulInteger") || cast.op != "Cast" || cast.unavailable)
    return std::nullopt;
  const DataType type = values.at(cast.outputs.at(0)).type;
  const bool is_float = type == DataType::f32 || type == DataType::f16 || (type == DataType::bf16 && is_listed);
  return is_float ? std::optional(type) : std::nullopt;
}

}  // namespace tilewright::onnx
