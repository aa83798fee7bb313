// Lets clang-tidy read the templates as CUDA without the toolkit's headers: it declares what NVRTC has built in.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Index3 {
  unsigned x, y, z;
};
extern const __device__ Index3 threadIdx, blockIdx, gridDim;

__device__ void __syncwarp();
template <class T>
__device__ T __shfl_sync(unsigned lanes, T value, int lane);
__device__ unsigned __ballot_sync(unsigned lanes, bool vote);
__device__ bool __any_sync(unsigned lanes, bool vote);
__device__ unsigned __match_any_sync(unsigned lanes, unsigned value);
__device__ int __popc(unsigned bits);
__device__ unsigned long __cvta_generic_to_shared(const void* pointer);
__device__ unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors);
__device__ unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift);
__device__ float __uint_as_float(unsigned bits);
__device__ unsigned __float_as_uint(float value);
__device__ int __float2int_rn(float value);
__device__ float __fdividef(float a, float b);
__device__ float fmaf(float a, float b, float c);
__device__ float fminf(float a, float b);
__device__ float fmaxf(float a, float b);
__device__ float sqrtf(float value);
__device__ float fabsf(float value);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

// These include all the others.
#include "templates/conv/depthwise.cuh"
#include "templates/conv/pack.cuh"
#include "templates/conv/warp.cuh"
#include "templates/conv/warpgroup.cuh"
#include "templates/gemm/column_sums.cuh"
#include "templates/gemm/reduce.cuh"
#include "templates/gemm/repack.cuh"
#include "templates/gemm/warp.cuh"
#include "templates/gemm/warpgroup.cuh"
#include "templates/glue/glue.cuh"
#include "templates/gradient/add_parts.cuh"
#include "templates/gradient/warp.cuh"
#include "templates/gradient/warpgroup.cuh"
#include "templates/map/sort.cuh"
#include "templates/map/start.cuh"
#include "templates/map/table.cuh"
#include "templates/map/tiles.cuh"
#include "templates/sparse/pack.cuh"
#include "templates/sparse/warp.cuh"
#include "templates/sparse/warpgroup.cuh"
