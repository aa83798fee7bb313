// An ONNX graph as plain data. Only plugin/ knows ONNX Runtime's own types.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/errors.hpp"
#include "tilewright/types.hpp"

namespace tilewright::onnx {

using Sizes = std::vector<std::int64_t>;

std::int64_t count_of(const Sizes& sizes);

/// ONNX's numbers for the types that the provider reads. A value may have any other.
enum class DataType { unknown = 0, f32 = 1, u8 = 2, s8 = 3, s32 = 6, s64 = 7, f16 = 10, bf16 = 16, u4 = 21, s4 = 22 };

/// Throws InputError for one that no kernel has. s4 counts as s8, as problems state no type for their weights.
Type type_of(DataType type);

/// In a Constant, where a 4-bit code has a byte to itself. 0 for a type that the provider does not read.
std::size_t element_bytes(DataType type);

/// Whether only a listing takes it.
inline bool is_only_listed(DataType type) {
  return type == DataType::bf16 || type == DataType::u4 || type == DataType::s4;
}

/// A dense tensor on the host.
struct Constant {
  DataType type;
  Sizes sizes;
  std::string bytes;

  static std::shared_ptr<const Constant> of_floats(Sizes sizes, const std::vector<float>& values,
                                                   Type type = Type::f32);
  static std::shared_ptr<const Constant> of_integers(const Sizes& values);
  [[nodiscard]] std::vector<double> numbers() const;
  /// Of int32 or int64.
  [[nodiscard]] Sizes integers() const;
};

struct Value {
  DataType type = DataType::unknown;
  std::optional<Sizes> sizes{};  // If the rank is known. A size that is open is negative.
  std::shared_ptr<const Constant> constant{};
  std::optional<std::size_t> producer{};
  std::vector<std::size_t> readers{};  // A node is listed once for each input that it is.
};

/// Any other kind is `std::monostate`.
using Attribute = std::variant<std::monostate, std::int64_t, float, std::string, Sizes, std::vector<float>>;

struct Node {
  std::string name;
  std::string op;  // With its domain and a dot in front, unless it is a standard one.
  int version = 0;
  std::vector<std::string> inputs{};  // One that is left out has no name.
  std::vector<std::string> outputs{};
  std::map<std::string, Attribute> attributes{};
  Rejection unavailable{};  // Why it cannot be taken, whatever it computes.

  [[nodiscard]] bool quantizes() const { return op == "QuantizeLinear" || op == "com.microsoft.QuantizeLinear"; }
  [[nodiscard]] bool dequantizes() const { return op == "DequantizeLinear" || op == "com.microsoft.DequantizeLinear"; }
};

struct Model {
  std::vector<Node> nodes;  // Each after those that it reads.
  std::map<std::string, Value> values;
  std::vector<std::string> inputs, outputs;
  /// It will not run, so it may have layers that the library has problems for, but that the provider leaves.
  bool is_listed = false;

  /// Notes the node as the producer and the reader of its values.
  void add(Node node);

  /// Whether a DequantizeLinear makes it from a constant, for one reader alone.
  [[nodiscard]] bool is_dequantized_constant(const std::string& name) const;

  /// Whether its result is int64.
  [[nodiscard]] bool gives_integers(const Node& node) const {
    const auto result = node.outputs.empty() ? values.end() : values.find(node.outputs.front());
    return result != values.end() && result->second.type == DataType::s64;
  }

  /// The float type that a Cast gives the sums of a ConvInteger or a MatMulInteger, if nothing else reads them.
  [[nodiscard]] std::optional<DataType> cast_of_sums(const std::string& name) const;
};

}  // namespace tilewright::onnx
