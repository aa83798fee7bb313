#include "onnxruntime/plugin/read_model.hpp"

#include <algorithm>

namespace tilewright::onnx {
namespace {

Value read_value(Ort::ConstValueInfo info) {
  Value value;
  // A value that has no type is one that the provider does not take.
  const OrtTypeInfo* stated = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(info, &stated)).IsOK() || stated == nullptr) return value;
  const Ort::ConstTypeInfo type(stated);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return value;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  value.type = DataType(tensor.GetElementType());
  if (tensor.HasShape()) value.sizes = tensor.GetShape();
  if (!info.IsConstantInitializer() || element_bytes(value.type) == 0 || is_only_listed(value.type)) return value;

  Ort::ConstValue data;
  Ort::ThrowOnError(info.GetInitializer(data));
  value.sizes = data.GetTensorTypeAndShapeInfo().GetShape();
  const std::string_view bytes(static_cast<const char*>(data.GetTensorRawData()), data.GetTensorSizeInBytes());
  value.constant = std::make_shared<Constant>(value.type, *value.sizes, std::string(bytes));
  return value;
}

template <class Kind>
Attribute attribute_as(Ort::ConstOpAttr attribute) {
  Kind value{};
  if constexpr (std::is_same_v<Kind, Sizes> || std::is_same_v<Kind, std::vector<float>>) {
    Ort::ThrowOnError(attribute.GetValueArray(value));
  } else {
    Ort::ThrowOnError(attribute.GetValue(value));
  }
  return value;
}

Attribute read_attribute(Ort::ConstOpAttr attribute) {
  // It gives no type for some kinds, such as a graph.
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &type)).IsOK()) return {};
  if (type == ORT_OP_ATTR_INT) return attribute_as<std::int64_t>(attribute);
  if (type == ORT_OP_ATTR_INTS) return attribute_as<Sizes>(attribute);
  if (type == ORT_OP_ATTR_FLOAT) return attribute_as<float>(attribute);
  if (type == ORT_OP_ATTR_FLOATS) return attribute_as<std::vector<float>>(attribute);
  return type == ORT_OP_ATTR_STRING ? attribute_as<std::string>(attribute) : Attribute();
}

}  // namespace

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names;
  std::ranges::transform(values, std::back_inserter(names),
                         [](Ort::ConstValueInfo each) { return each == nullptr ? "" : each.GetName(); });
  return names;
}

Model read_model(Ort::ConstGraph graph) {
  Model model{.nodes = {}, .values = {}, .inputs = {}, .outputs = names_of(graph.GetOutputs())};
  const auto read_all = [&](const std::vector<Ort::ConstValueInfo>& values) {
    for (const Ort::ConstValueInfo& each : values) {
      if (each != nullptr && !model.values.contains(each.GetName())) model.values[each.GetName()] = read_value(each);
    }
    return names_of(values);
  };
  for (const Ort::ConstNode& given : graph.GetNodes()) {
    const std::string domain = given.GetDomain();
    Node node{.name = given.GetName(),
              .op = (domain.empty() ? "" : domain + ".") + given.GetOperatorType(),
              .version = given.GetSinceVersion(),
              .inputs = read_all(given.GetInputs()),
              .outputs = read_all(given.GetOutputs())};
    // The body of an If or a Loop reads these.
    std::ranges::move(read_all(given.GetImplicitInputs()), std::back_inserter(node.inputs));
    if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs.front();
    for (const Ort::ConstOpAttr& attribute : given.GetAttributes())
      node.attributes[attribute.GetName()] = read_attribute(attribute);
    if (const std::string owner = given.GetEpName(); !owner.empty() && owner != provider_name)
      node.unavailable = owner + " has taken it";
    if (graph.GetParentNode() != nullptr) node.unavailable = "it is in the body of another node";
    model.add(std::move(node));
  }
  return model;
}

}  // namespace tilewright::onnx
