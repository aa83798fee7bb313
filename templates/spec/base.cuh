// Integer helpers for host and device. Everything under spec/ compiles as both, so that a size or a
// layout has one definition.
//
// A `Config` holds a kernel's knobs, a `Basis` what the host worked out, and the struct that extends them what follows
// from those. They cannot be one aggregate: NVRTC 13.0 fails to evaluate an aggregate's default initializers once one
// has called a function.
#pragma once

#include "tilewright/types.hpp"

namespace tilewright {

using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

constexpr int warp_threads = 32;
constexpr int vector_bytes = 16;  // The widest access of one thread, which is called a vector.

constexpr int async_align_bytes = 4;  // cp.async moves 4, 8 or 16 aligned bytes.

/// NVRTC has no <type_traits>.
template <bool First, class A, class B>
struct Choose {
  using Chosen = A;
};
template <class A, class B>
struct Choose<false, A, B> {
  using Chosen = B;
};
template <bool First, class A, class B>
using Either = typename Choose<First, A, B>::Chosen;

/// Raw data in registers.
template <int Bytes>
struct Bits {
  u32 reg[(Bytes + 3) / 4];
};
using Vector = Bits<vector_bytes>;

constexpr auto ceil_div(auto value, auto divisor) { return (value + divisor - 1) / divisor; }
constexpr auto round_up(auto value, auto step) { return ceil_div(value, step) * step; }

template <class T>
constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}
template <class T>
constexpr T clamp_to(T value, T low, T high) {
  return min_of(max_of(value, low), high);
}

template <int To, int From>
constexpr Bits<To> resized(Bits<From> bits) {
  Bits<To> result{};
  for (int i = 0; 4 * i < min_of(To, From); ++i) result.reg[i] = bits.reg[i];
  return result;
}

/// The largest power of two, up to `limit`, that divides `value`.
constexpr int power_of_two_in(i64 value, int limit) { return int((value | limit) & -(value | limit)); }

enum class Encoding { floating, quantized, integer };

struct TypeTraits {
  int bits;
  Encoding encoding;
  Type weights;         // What multiplies an input of this type. Integer weights are signed, even those stored as u4.
  Type accumulator;     // What the products are summed in.
  Type widened;         // What wgmma takes in its place.
  int lowest, highest;  // The range of a quantized type.
};

/// All that sizes and rules need to know about a type. Only conversions and instructions should name one.
constexpr TypeTraits traits_of(Type type) {
  // clang-format off
  switch (type) {
    //                       bits encoding             weights     accumulator widened     range
    case Type::f16:  return {16,  Encoding::floating,  Type::f16,  Type::f32,  Type::f16,  0, 0};
    case Type::bf16: return {16,  Encoding::floating,  Type::bf16, Type::f32,  Type::bf16, 0, 0};
    case Type::f32:  return {32,  Encoding::floating,  Type::f32,  Type::f32,  Type::f32,  0, 0};
    case Type::s32:  return {32,  Encoding::integer,   Type::s32,  Type::s32,  Type::s32,  0, 0};
    case Type::s8:   return {8,   Encoding::quantized, Type::s8,   Type::s32,  Type::s8,   -128, 127};
    case Type::u8:   return {8,   Encoding::quantized, Type::s8,   Type::s32,  Type::u8,   0, 255};
    case Type::u4:   return {4,   Encoding::quantized, Type::u4,   Type::s32,  Type::u8,   0, 15};
    case Type::e4m3: return {8,   Encoding::floating,  Type::e4m3, Type::f32,  Type::e4m3, 0, 0};
  }
  // clang-format on
  return {};
}

constexpr int bits_of(Type type) { return traits_of(type).bits; }
constexpr bool is_float(Type type) { return traits_of(type).encoding == Encoding::floating; }
constexpr bool is_quantized(Type type) { return traits_of(type).encoding == Encoding::quantized; }
constexpr Type accumulator_type(Type input) { return traits_of(input).accumulator; }
constexpr int quantized_min(Type type) { return traits_of(type).lowest; }
constexpr int quantized_max(Type type) { return traits_of(type).highest; }

/// Tensor cores keep about 14 bits of a sum of such products, so a kernel has them make short sums only, and adds those
/// up in f32 itself. That is called promotion.
constexpr bool is_fp8(Type type) { return is_float(type) && bits_of(type) == 8; }

/// Whether two elements share a byte.
constexpr bool is_nibble(Type type) { return bits_of(type) == 4; }
/// What a tensor of them is made of.
constexpr Type stored_type(Type type) { return is_nibble(type) ? Type::u8 : type; }

/// The bytes that `count` neighbouring elements take.
constexpr auto packed_bytes(Type type, auto count) {
  return is_nibble(type) ? (count + 1) / 2 : count * (bits_of(type) / 8);
}
constexpr int bytes_of(Type type) { return packed_bytes(type, 1); }

/// How many times wider an element is when wgmma takes it.
constexpr int widening_of(Type type) { return bits_of(traits_of(type).widened) / bits_of(type); }
/// wgmma's accumulators then come out shifted left by so many bits.
constexpr int widened_shift(Type type) { return bits_of(traits_of(type).widened) - bits_of(type); }

/// A register full of one value of a quantized type.
constexpr u32 repeated(Type type, int value) {
  return is_nibble(type) ? u32(value) * 0x11111111 : u32(value & 255) * 0x01010101;
}

/// Rounds the bits of an f32 to those of a bf16, ties to even, for hardware that cannot.
constexpr u32 bf16_bits(u32 f32) {
  const bool nan = (f32 & 0x7fffffff) > 0x7f800000;
  return nan ? 0x7fff : (f32 + 0x7fff + (f32 >> 16 & 1)) >> 16;
}

/// The same for tf32, with ties away from zero.
constexpr u32 tf32_bits(u32 f32) { return (f32 & 0x7f800000) == 0x7f800000 ? f32 : (f32 + 0x1000) & ~0x1fffU; }

/// Where a lane's `index`-th element lies when `lanes` lanes take turns to hold `run` neighbours each.
constexpr u32 spread(u32 lanes, u32 run, u32 index, u32 lane) {
  return index / run * lanes * run + lane * run + index % run;
}

/// Lanes hold `from` neighbouring accumulators. If column `col` of a tile is given the weights of this other column,
/// they hold `to` neighbouring outputs instead. It only moves bits, so it distributes over accumulators that have none
/// in common.
constexpr u32 permuted_column(u32 col, u32 from, u32 to) {
  return spread(4, to, col / (4 * from) * from + col % from, col / from % 4);
}

/// The longest such run that a thread of a tile `cols` wide can store at once.
constexpr int longest_run(Type out, int cols) { return power_of_two_in(cols / 4, vector_bytes / bytes_of(out)); }

/// Division of values below 2^31 by a run-time constant, as a multiplication and a shift.
class Divisor {
 public:
  constexpr Divisor() : Divisor(1) {}
  constexpr explicit Divisor(u32 value) : value_(value) {
    while ((u64{1} << (shift_ - 31)) < value) ++shift_;
    multiplier_ = u32(ceil_div(u64{1} << shift_, value));
  }
  constexpr u32 quotient(u32 dividend) const { return u32(u64{dividend} * multiplier_ >> shift_); }
  constexpr u32 remainder(u32 dividend) const { return dividend - quotient(dividend) * value_; }

 private:
  u32 value_;
  u32 shift_ = 31;
  u32 multiplier_ = 0;
};

/// Distances between the rows of a matrix as it is stored, and between the matrices of a batch.
struct Strides {
  i64 row_bytes;
  i64 batch_bytes;

  constexpr i64 offset(u32 batch, u32 row) const { return batch * batch_bytes + row * row_bytes; }
};

/// What a kernel knows about an input when it is compiled.
struct OperandSpec {
  bool k_major;     // Stored with the summed dimension contiguous.
  int align_bytes;  // Every row starts on a multiple of this, at most 16.
};

/// Rows of a tile in shared memory are cut into panels this wide, each swizzled by itself.
constexpr int panel_bytes_of(int row_bytes) { return power_of_two_in(row_bytes, 128); }

}  // namespace tilewright
