// The names of enumerators, as files, the command line and generated source spell them.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <string_view>

#include "common/errors.hpp"
#include "templates/spec/gemm.cuh"
#include "templates/spec/map.cuh"
#include "templates/spec/warp.cuh"
#include "templates/spec/warpgroup.cuh"
#include "tilewright/tensor.hpp"
#include "tilewright/tune.hpp"

namespace tilewright {

/// In the order of declaration.
template <class Enum>
inline constexpr std::array<std::string_view, 0> names{};

template <class... Names>
constexpr std::array<std::string_view, sizeof...(Names)> name_list(Names... list) {
  return {list...};
}

template <>
inline constexpr auto names<Type> = name_list("f16", "bf16", "f32", "s8", "s32", "u8", "u4", "e4m3");
template <>
inline constexpr auto names<Layout> = name_list("nhwc", "nchw64");
template <>
inline constexpr auto names<WeightLayout> = name_list("krsc", "kcrs", "vck", "torchsparse");
template <>
inline constexpr auto names<MapKind> = name_list("submanifold", "downsample", "transposed", "table");
template <>
inline constexpr auto names<Math> = name_list("native", "tf32", "ffma", "f16");
template <>
inline constexpr auto names<Activation> = name_list("none", "relu", "relu6", "gelu", "silu");
template <>
inline constexpr auto names<Gradient> = name_list("none", "input", "weight");
template <>
inline constexpr auto names<Source> = name_list("tuned", "stale", "nearest", "model");
template <>
inline constexpr auto names<Effort> = name_list("quick", "normal", "exhaustive");
template <>
inline constexpr auto names<Operand> = name_list("input", "weights", "output", "bias", "residual", "workspace",
                                                 "quantization", "map", "row_count", "epilogue");
template <>
inline constexpr auto names<Rule> = name_list("linear", "exact", "requantize", "expression");
template <>
inline constexpr auto names<Operation> =
    name_list("acc", "number", "scalar", "row", "col", "full", "add", "subtract", "multiply", "divide", "negate", "fma",
              "min", "max", "clamp", "abs", "exp", "tanh", "sigmoid", "relu", "relu6", "leaky_relu", "gelu",
              "gelu_tanh", "silu", "hardswish", "hardsigmoid", "quantize", "dequantize", "lookup");
template <>
inline constexpr auto names<LeafKind> = name_list("scalar", "row", "col", "full", "residual", "table");
template <>
inline constexpr auto names<Repack> = name_list("none", "pad", "transpose", "slice");
template <>
inline constexpr auto names<Multicast> = name_list("none", "x", "y");
template <>
inline constexpr auto names<Instruction> =
    name_list("ffma", "dp4a", "mma_m16n8k8", "mma_m16n8k16", "mma_tf32", "mma_m8n8k16", "mma_m16n8k32", "mma_m8n8k32",
              "mma_m16n8k64", "mma_m16n8k8_f16", "mma_m16n8k16_f16");

template <class Enum>
std::string_view name_of(Enum value) {
  const auto index = static_cast<std::size_t>(value);
  if (index >= names<Enum>.size()) refuse("{} is none of {}", int(value), fmt::join(names<Enum>, ", "));
  return names<Enum>[index];
}

inline std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

/// Letter case does not matter.
template <class Enum>
Enum named(const std::string& name) {
  const auto found = std::find(names<Enum>.begin(), names<Enum>.end(), lower_case(name));
  if (found == names<Enum>.end()) refuse("'{}' is none of {}", name, fmt::join(names<Enum>, ", "));
  return static_cast<Enum>(found - names<Enum>.begin());
}

}  // namespace tilewright
