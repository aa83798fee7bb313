// fp8 as the tensor cores take it, for `mma.sync` and for wgmma.
#pragma once

namespace twin {

/// The low byte of `bits` has a sign, four bits of exponent and three of fraction.
inline float from_e4m3(unsigned bits) {
  const unsigned exponent = bits >> 3 & 15;
  const unsigned fraction = bits & 7;
  if (exponent == 15 && fraction == 7) return __builtin_nanf("");
  const float magnitude = exponent == 0 ? float(fraction) * 0x1p-9F : float((8 + fraction) << exponent) * 0x1p-10F;
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

/// An instruction keeps 14 significant bits of its sum, so a kernel that does not promote is as far off as on a GPU.
inline float truncated_fp8_sum(float sum) {
  return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, sum) & ~0x3ffU);
}

}  // namespace twin
