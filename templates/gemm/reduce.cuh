// The second launch of a split GEMM: a thread per word of sums.
#pragma once

#include "templates/epilogue/split_sum.cuh"
#include "templates/spec/gemm.cuh"

namespace tilewright {

/// `K::value` is the EpilogueSpec, and `K::sum` the type of the parts.
template <class K>
TW_DEVICE void reduce_split_gemm(const ReduceParameters& parameters) {
  const u32 word = blockIdx.x * helper_threads + threadIdx.x;
  const u32 row = parameters.by_row_words.quotient(word);
  const Origin at{parameters.by_rows.quotient(row), parameters.by_rows.remainder(row),
                  4 * parameters.by_row_words.remainder(word)};
  const Strides strides = parameters.partial_strides;
  const u64 first = parameters.partials + strides.offset(at.batch * parameters.splits, at.row) + u64{at.col} * 4;
  follow_previous_kernel();
  if (word >= parameters.words) return;
  finish_split_sum<K, K::sum>(parameters.epilogue, parameters.c, at, parameters.splits,
                              [&](u32 part) { return load_global<word_bytes>(first + part * strides.batch_bytes); });
}

}  // namespace tilewright
