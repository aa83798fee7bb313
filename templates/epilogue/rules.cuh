// The arithmetic that turns one sum into one output. Kernels are compiled without contraction, so the only
// fused multiply-adds are those written here.
//
// A rule has column(), which reads what it needs per output column, and apply().
#pragma once

#include "templates/parts/element.cuh"
#include "templates/spec/epilogue.cuh"

namespace tilewright {

/// NaN passes through.
template <Activation Kind, class T>
TW_DEVICE T activate(T v) {
  if constexpr (Kind == Activation::none) return v;
  if constexpr (Kind == Activation::relu) return v < 0 ? 0 : v;
  if constexpr (Kind == Activation::relu6) return v < 0 ? 0 : v > 6 ? 6 : v;
  if constexpr (Kind == Activation::gelu) return fmaf(0.5F * v, erff(v * 0.70710678F), 0.5F * v);
  if constexpr (Kind == Activation::silu) return __fdividef(v, 1 + __expf(-v));
}

/// `E::value` is an EpilogueSpec.
template <class E, Rule = E::value.rule>
struct EpilogueRule {
  static constexpr Type out = E::value.out;
  static constexpr int out_bytes = bytes_of(out);
  using Column = Bits<4>;

  static TW_DEVICE Column column(const EpilogueArguments& arguments, u32 /*batch*/, u32 col) {
    if constexpr (!E::value.bias) return {};
    const Number<out> bias[] = {unpack<out>(load_global<out_bytes>(arguments.bias + u64{col} * out_bytes))};
    return pack<sum_type(out)>(bias);
  }

  static TW_DEVICE Number<out> apply(Number<out> sum, Column column, Number<out> residual, const Scalars& s) {
    const Number<out> bias = unpack<sum_type(out)>(column);
    if constexpr (E::value.rule == Rule::linear) {
      sum = E::value.bias ? fmaf(s.alpha, sum, bias) : s.alpha * sum;
      // As in BLAS, a residual that is multiplied by zero may hold anything.
      if (E::value.residual && s.beta != 0) sum = fmaf(s.beta, residual, sum);
    } else if constexpr (out == Type::s32) {
      sum = int(u32(sum) + u32(bias) + u32(residual));
    }
    return activate<E::value.activation>(sum);
  }
};

template <class E>
struct EpilogueRule<E, Rule::requantize> {
  static constexpr Type out = E::value.out;
  using Column = Word;  // A Channel, with the input's zero point folded into its integer bias.

  static TW_DEVICE Column column(const EpilogueArguments& arguments, u32 batch, u32 col) {
    Column channel = load_global<word_bytes>(arguments.channels + u64{col} * sizeof(Channel));
    const int input_zero = arguments.scalars.input_zero;
    if (input_zero != 0) channel.reg[0] -= u32(input_zero) * weight_sum(arguments.weight_sums, batch, col);
    return channel;
  }

  static TW_DEVICE Number<out> apply(int sum, Column channel, Number<out> residual, const Scalars& s) {
    const float exact = float(int(u32(sum) + channel.reg[0]));
    float v = fmaf(exact, unpack<Type::f32>(channel, 1), unpack<Type::f32>(channel, 2));
    if constexpr (E::value.intermediate) {
      v = float(steps_from_zero(v, s.intermediate_zero, -128, 127)) * s.intermediate_ratio;
    }
    if constexpr (E::value.residual) v = fmaf(s.beta, float(residual - s.residual_zero), v);
    if constexpr (is_float(out)) {
      return activate<E::value.activation>(v);
    } else {
      return steps_from_zero(v, s.output_zero, s.low, s.high) + s.output_zero;
    }
  }

 private:
  // Clamps before the zero point is added, because the rounded value may be the largest int.
  static TW_DEVICE int steps_from_zero(float v, int zero, int low, int high) {
    return clamp_to(__float2int_rn(v), low - zero, high - zero);
  }

  static TW_DEVICE u32 weight_sum(const WeightSums& source, u32 batch, u32 col) {
    if (source.sums != 0) return load_global<4>(source.sums + (u64{batch} * source.batch_columns + col) * 4).reg[0];
    const u64 first = source.weights + batch * source.batch_bytes + col * source.column_bytes;
    int sum = 0;
#pragma unroll 4
    for (int k = 0; k < source.depth; ++k) sum += unpack<Type::s8>(load_global<1>(first + k * source.depth_bytes));
    return sum;
  }
};

}  // namespace tilewright
