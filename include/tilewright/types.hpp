// The enumerations that describe arithmetic. Kernels include this file too, so it includes nothing.
#pragma once

namespace tilewright {

/// The type of a tensor's elements. `s32` is an output type only.
enum class Type { f16, bf16, f32, s8, s32 };

/// How f32 inputs are multiplied. `tf32` allows rounding them to 11 significant bits first.
enum class Math { native, tf32 };

/// Applied last. `gelu` is the exact form, 0.5 v (1 + erf(v / sqrt(2))).
enum class Activation { none, relu, relu6, gelu, silu };

}  // namespace tilewright
