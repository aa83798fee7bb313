// The enumerations that describe arithmetic. Kernels include this file too, so it includes nothing.
#pragma once

namespace tilewright {

/// The type of a tensor's elements. `s32` is an output type only. Two `u4` share a byte, the even one in its low half.
/// `e4m3` is the 8-bit float that reaches 448 and has no infinity, and is an input type of GEMM only.
enum class Type { f16, bf16, f32, s8, s32, u8, u4, e4m3 };

/// How float inputs are multiplied and summed.
enum class Math {
  native,
  tf32,  ///< Allows rounding f32 inputs to 11 significant bits first.
  ffma,  ///< Keeps f32 inputs off the tensor cores.
  f16,   ///< Allows a GEMM to sum the products of f16 inputs in f16.
};

/// A convolution's input, output and residual: [n][h][w][c], or [n][c/64][h][w][64].
enum class Layout { nhwc, nchw64 };

/// Weights before they are packed. The last two are for sparse convolution only.
enum class WeightLayout {
  krsc,         ///< [k][r][s][c/groups], or [k][d][h][w][c]. spconv's, except for its pointwise layers.
  kcrs,         ///< ONNX's and PyTorch's [k][c/groups][r][s], or [k][c][d][h][w].
  vck,          ///< [volume][c][k], with the last axis fastest. Paddle's, and that of spconv's pointwise layers.
  torchsparse,  ///< The same, but with the first axis fastest if the volume is odd.
};

/// Applied last. `gelu` is the exact form, 0.5 v (1 + erf(v / sqrt(2))).
enum class Activation { none, relu, relu6, gelu, silu };

/// The nodes of an epilogue expression: leaves, then operators, then functions. docs/epilogues.md defines them.
// clang-format off
enum class Operation {
  acc, number, scalar, row, col, full,
  add, subtract, multiply, divide, negate,
  fma, min, max, clamp, abs, exp, tanh, sigmoid, relu, relu6, leaky_relu, gelu, gelu_tanh, silu, hardswish, hardsigmoid,
  quantize, dequantize, lookup
};
// clang-format on

/// The most names that an expression can have.
constexpr int max_expression_operands = 8;

}  // namespace tilewright
