// Sums the columns of an s8 B, which requantization needs when A's zero point is not zero.
#pragma once

#include "templates/parts/word.cuh"
#include "templates/spec/gemm.cuh"

namespace tilewright {

/// `K::b` is B's OperandSpec. The threads of a block divide the depth among them.
template <class K>
TW_DEVICE void sum_columns(const ColumnSumParameters& parameters) {
  constexpr bool k_major = K::b.k_major;
  constexpr int cols = summed_columns(k_major);
  constexpr int depth_per_word = k_major ? word_bytes : 1;
  constexpr int in_flight = 4;
  const u32 batch = parameters.by_blocks_per_matrix.quotient(blockIdx.x);
  const int first_col = int(parameters.by_blocks_per_matrix.remainder(blockIdx.x)) * cols;
  follow_previous_kernel();

  int sums[cols] = {};
  for (int first = 0; first < parameters.depth; first += in_flight * helper_threads * depth_per_word) {
    Word words[in_flight];
    load_words<K::b.align_bytes>(words, [&](int i) {
      const int k = first + (i * helper_threads + int(threadIdx.x)) * depth_per_word;
      const int bytes_left = k_major ? parameters.depth - k : k < parameters.depth ? parameters.cols - first_col : 0;
      const i64 offset = parameters.strides.offset(batch, k_major ? first_col : k) + (k_major ? k : first_col);
      return Span{parameters.weights + offset, bytes_in_word<1>(bytes_left)};
    });
#pragma unroll
    for (const Word& word : words) {
#pragma unroll
      for (int byte = 0; byte < word_bytes; byte += k_major ? 4 : 1) {
        sums[byte % cols] = dot_bytes(word.reg[byte / 4], k_major ? 0x01010101 : 1 << byte % 4 * 8, sums[byte % cols]);
      }
    }
  }

#pragma unroll
  for (int col = 0; col < cols; ++col) {
    store_shared(shared_base() + (col * helper_threads + threadIdx.x) * 4, Bits<4>{u32(sums[col])});
  }
  __syncthreads();
  if (threadIdx.x >= cols || first_col + int(threadIdx.x) >= parameters.cols) return;
  u32 total = 0;
  for (u32 i = 0; i < helper_threads; i += 4) {
    // Each column starts at another word, to keep the threads on different banks.
    const u32 thread = (i + 4 * threadIdx.x) % helper_threads;
    const Word four = load_shared<word_bytes>(shared_base() + (threadIdx.x * helper_threads + thread) * 4);
    total += four.reg[0] + four.reg[1] + four.reg[2] + four.reg[3];
  }
  store_global(parameters.sums + (u64{batch} * parameters.cols + first_col + threadIdx.x) * 4, Bits<4>{total});
}

}  // namespace tilewright
