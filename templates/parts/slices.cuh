// Cuts an f32 into bf16 slices. See spec/slices.cuh.
#pragma once

#include "templates/parts/element.cuh"
#include "templates/spec/slices.cuh"

namespace tilewright {

/// The pairs (x2, x0), (x1, x1) and (x0, x0): the smallest products come first, before the sum has grown.
TW_DEVICE Bits<4 * slice_passes> slice_pairs(u32 bits) {
  const float value = __uint_as_float(bits) * slice_scale;
  const u32 first = round_pair<Type::bf16>(value, value);
  const float rest = value - __uint_as_float(first << 16);
  const u32 second = round_pair<Type::bf16>(rest, rest);
  return {round_pair<Type::bf16>(rest - __uint_as_float(second << 16), value), second, first};
}

/// What a plane holds of an element of Y.
TW_DEVICE u32 sliced_for_plane(u32 bits, int plane) {
  const auto pairs = slice_pairs(bits);
  return __byte_perm(pairs.reg[2], plane == 0 ? pairs.reg[1] : pairs.reg[0], 0x5410);
}

}  // namespace tilewright
