// What CUDA C++ has built in, for the host compiler. It is included ahead of every kernel.
#pragma once

#include "tests/twin/threads.hpp"

// <math.h> would take a third of the time that a kernel needs to build.
extern "C" {
float exp2f(float value);
float fabsf(float value);
float fmaf(float a, float b, float c);
float fmaxf(float a, float b);
float fminf(float a, float b);
int ilogbf(float value);
float ldexpf(float value, int exponent);
float rintf(float value);
float sqrtf(float value);
double erfc(double value);
double exp(double value);
double fabs(double value);
double fmax(double a, double b);
double fmin(double a, double b);
double rint(double value);
double sqrt(double value);
}

// NOLINTBEGIN(bugprone-reserved-identifier,modernize-macro-to-enum,readability-identifier-naming)
#define __CUDA_ARCH__ 800
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define threadIdx twin::thread_index
#define blockIdx twin::block_index
#define gridDim twin::block_count

inline void __syncthreads() { twin::sync_block(); }
inline void __syncwarp() { twin::sync_warp(); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __fdividef(float a, float b) { return a / b; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= unsigned(bytes >> (selectors >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long long>(high) << 32 | low) >> shift % 32;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned __shfl_sync(unsigned /*lanes*/, unsigned value, int lane) {
  return twin::exchange_in_warp({value})[lane & 31][0];
}

inline unsigned __match_any_sync(unsigned /*lanes*/, unsigned value) {
  const twin::Registers* lanes = twin::exchange_in_warp({value});
  unsigned alike = 0;
  for (int lane = 0; lane < 32; ++lane) alike |= unsigned(lanes[lane][0] == value) << lane;
  return alike;
}

inline unsigned __ballot_sync(unsigned lanes, bool vote) {
  const unsigned alike = __match_any_sync(lanes, unsigned(vote));
  return vote ? alike : ~alike;
}

inline bool __any_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }

template <class T>
T atomicAdd(T* address, T value) {
  *address += value;
  return *address - value;
}
// NOLINTEND(bugprone-reserved-identifier,modernize-macro-to-enum,readability-identifier-naming)

/// These call a kernel with the addresses of its arguments.
template <class Parameters>
void call_kernel(void (*kernel)(Parameters), const void* const* arguments) {
  kernel(*static_cast<const Parameters*>(arguments[0]));
}

template <class Parameters, class Maps>
void call_kernel(void (*kernel)(Parameters, Maps), const void* const* arguments) {
  kernel(*static_cast<const Parameters*>(arguments[0]), *static_cast<const Maps*>(arguments[1]));
}
