// The parameters of a glue kernel.
#pragma once

#include "templates/spec/base.cuh"

namespace tilewright {

constexpr int glue_threads = 256;
constexpr int max_glue_axes = 6;

// A kernel numbers its tensors: the epilogue's operands by their positions, and then these two.
constexpr int glue_input = max_expression_operands;
constexpr int glue_output = glue_input + 1;
constexpr int glue_tensors = glue_output + 1;

constexpr int window_tap_bytes = 8;  // An index and a weight.

/// One direction of a window.
struct WindowAxis {
  u64 taps;    // [output][count]
  u32 count;   // Of taps for each output.
  u32 stride;  // Of the input, in elements.
};

/// Axes are listed from the innermost, along which a thread takes a run of elements. With a window they are c, w, h, n.
struct GlueParameters {
  u64 addresses[glue_tensors];
  u32 strides[glue_tensors][max_glue_axes];  // In elements.
  Divisor by_size[max_glue_axes];            // The innermost size counts runs.
  int axes;
  u32 runs;

  WindowAxis rows, cols;
  Divisor by_col_taps;
  u32 parts;  // So many threads of a block share one window. It is a power of two.
  u32 block_runs;
  u32 part_shift, run_shift;  // Where a thread's number has the bits of its part, and those of its run.
  float zero_point;
};

}  // namespace tilewright
