// GEMM in the `warp` family: a block per tile, loading from strided matrices of any alignment.
#pragma once

#include "templates/parts/prefetch.cuh"
#include "templates/spec/gemm.cuh"
#include "templates/warp/mainloop.cuh"

namespace tilewright {

/// The tile of one matrix that starts at `first` along its extent and covers [first_k, end_k) in depth.
struct MatrixWindow {
  u64 address;
  Strides strides;
  u32 batch, first;
  int extent, first_k, end_k;
};

/// A TileCopy's loader. `T::value` is a StageTile.
template <class T>
class MatrixLoader {
  static constexpr bool k_major = T::value.operand.k_major;
  static constexpr int element_bytes = T::value.element_bytes;
  static constexpr int depth = T::value.depth_bytes / element_bytes;

 public:
  TW_DEVICE MatrixLoader(u32 row, u32 byte, const MatrixWindow& window) : pitch_bytes_(window.strides.row_bytes) {
    row += k_major ? window.first : window.first_k;
    const u32 col = (k_major ? window.first_k : window.first) + byte / element_bytes;
    address_ = window.address + window.strides.offset(window.batch, row) + u64{col} * element_bytes;
    first_skip_ = u32(address_);
    rows_left_ = int((k_major ? window.extent : window.end_k) - row);
    cols_left_ = int((k_major ? window.end_k : window.extent) - col);
  }

  TW_DEVICE Span span(int rows) const {
    return {address_ + rows * pitch_bytes_, bytes_in_word<element_bytes>(cols_left_), rows < rows_left_,
 first_skip_ + rows % (word_bytes / T::value.operand.align_bytes) * u32(pitch_bytes_)};
  }

  TW_DEVICE void advance() {
    address_ += depth * (k_major ? element_bytes : pitch_bytes_);
    (k_major ? cols_left_ : rows_left_) -= depth;
  }

 private:
  u64 address_;
  i64 pitch_bytes_;
  u32 first_skip_;  // Advancing moves by whole words.
  int rows_left_, cols_left_;
};

template <class K>
TW_DEVICE void warp_gemm(const GemmParameters& parameters, const GemmShape& shape) {
  constexpr WarpSpec spec = K::spec;
  using A = typename WarpParts<K>::A;
  using B = typename WarpParts<K>::B;
  prefetch_share(parameters.a, shape.prefetch.a_bytes, spec.threads);
  prefetch_share(parameters.b, shape.prefetch.b_bytes, spec.threads);
  const Work work = shape.order[blockIdx.x];
  const Origin tile{work.batch * shape.order.basis.splits + work.split, work.x * spec.tile_m, work.y * spec.tile_n};
  const int first_k = work.first_stage * spec.depth;
  const int end_k = int(min_of(u32(shape.k), first_k + u32(work.stages) * spec.depth));
  TileCopy<A, MatrixLoader<A>> a(MatrixWindow{parameters.a, shape.a, work.batch, tile.row, shape.m, first_k, end_k});
  TileCopy<B, MatrixLoader<B>> b(MatrixWindow{parameters.b, shape.b, work.batch, tile.col, shape.n, first_k, end_k});
  run_warp_tile<K>(a, b, work.stages, parameters.epilogue, shape.c, tile);
}

}  // namespace tilewright
