// A CUDA stream, without CUDA's headers.
#pragma once

struct CUstream_st;

namespace tilewright {

/// A cudaStream_t or CUstream.
using Stream = CUstream_st*;

}  // namespace tilewright
