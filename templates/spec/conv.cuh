// A convolution as its kernels see it: a GEMM whose rows are output pixels and whose columns are output channels.
// All of its geometry is compiled in; only the batch size is an argument.
#pragma once

#include "templates/spec/epilogue.cuh"
#include "templates/spec/slices.cuh"

namespace tilewright {

/// One direction of the image.
struct Axis {
  int size, filter, stride, dilation, pad, outputs;  // `pad` is the padding in front.
};

struct GeometryBasis {
  Type type;
  Layout layout;
  Axis y, x;
  int c, k;
  int stated_groups;
  int groups;  // Small groups are fused into larger ones, whose weights are mostly zero.
  bool depthwise;
  bool sliced;  // wgmma multiplies f32 as bf16 slices.
  int pointer_align_bytes;
};

/// Where an output pixel's window starts. `pixel` counts input pixels across rows and images, and is negative if
/// the window starts in front of the first.
struct Corner {
  int y, x, pixel;
};

constexpr int channel_block = 64;        // Of the nchw64 layout,
constexpr int channel_block_bytes = 32;  // which is u4.

struct Geometry : GeometryBasis {
  constexpr explicit Geometry(GeometryBasis basis) : GeometryBasis(basis) {}

  int in_area = y.size * x.size;
  int out_area = y.outputs * x.outputs;
  int taps = y.filter * x.filter;
  int group_c = c / groups;
  int group_k = k / groups;
  int pixel_bytes = packed_bytes(type, c);
  int pixel_step_bytes = layout == Layout::nhwc ? pixel_bytes : channel_block_bytes;  // Within an image.
  int group_bytes = packed_bytes(type, group_c);
  int align_bytes = power_of_two_in(depthwise ? pixel_bytes : group_bytes, pointer_align_bytes);
  bool padded = y.pad != 0 || x.pad != 0 || (y.outputs - 1) * y.stride + (y.filter - 1) * y.dilation >= y.size ||
                (x.outputs - 1) * x.stride + (x.filter - 1) * x.dilation >= x.size;

  // The summed dimension is a series of segments, each contiguous in the input and padded with zero weights. A
  // segment is a tap's channels or, where those are few, a whole row of the filter.
  bool merges_taps = pixel_bytes < 32 && x.filter > 1 && x.dilation == 1 && groups == 1;
  int segments = merges_taps ? y.filter : taps;
  int segment_bytes = merges_taps ? x.filter * pixel_bytes : group_bytes;
  int segment_pitch = round_up(segment_bytes, segment_bytes > vector_bytes ? 32 : vector_bytes);
  int depth_bytes = segments * segment_pitch;

  // Packed weights: each column's sum, as int32; a matrix [column][depth], or [tap][column] if depthwise; and for
  // u4 the same matrix widened to s8 for wgmma. There, each 32 bytes have become 16 times their even channels, then
  // their odd ones, which matches the input's nibbles once they are masked. For sliced f32, the matrix's planes
  // take that place, one below the other.
  int packed_cols = round_up(k, 64);
  i64 matrix_offset = i64{packed_cols} * 4;
  i64 matrix_bytes = i64{packed_cols} * (depthwise ? taps * bytes_of(type) : depth_bytes);
  i64 widened_offset = matrix_offset + matrix_bytes;
  bool has_widened = widening_of(type) > 1 && segment_pitch % 32 == 0;
  int weight_planes = sliced ? slice_planes : 1;
  i64 packed_weights_bytes = widened_offset + (has_widened ? 2 : sliced ? slice_planes : 0) * matrix_bytes;

  constexpr Corner corner(u32 row) const {
    const int top = int(row / x.outputs % y.outputs) * y.stride - y.pad;
    const int left = int(row % x.outputs) * x.stride - x.pad;
    // Under "same" padding each window starts one pixel after the last, whatever the row or the image.
    const bool same = y.stride == 1 && x.stride == 1 && y.outputs == y.size && x.outputs == x.size;
    return {top, left, same ? int(row) - y.pad * x.size - x.pad : int(row / out_area) * in_area + top * x.size + left};
  }

  constexpr bool inside(int row, int col) const {
    return !padded || (u32(row) < u32(y.size) && u32(col) < u32(x.size));
  }

  // The bytes of a merged segment that lie inside the image, for a window that starts at column `left`.
  constexpr int window_start(int left) const { return padded ? clamp_to(-left, 0, x.filter) * pixel_bytes : 0; }
  constexpr int window_end(int left) const {
    return padded ? clamp_to(x.size - left, 0, x.filter) * pixel_bytes : segment_bytes;
  }

  // A byte of a tensor is at pixel_offset() + channel_offset(). Its images have `area` pixels of `bytes` bytes.
  constexpr i64 pixel_offset(int pixel, int area, int bytes) const {
    if (layout == Layout::nhwc) return i64{pixel} * bytes;
    return i64{pixel} * channel_block_bytes + u32(pixel) / area * (i64{area} * (bytes - channel_block_bytes));
  }
  constexpr i64 channel_offset(u32 byte, int area) const {
    return layout == Layout::nhwc
               ? byte
               : byte / channel_block_bytes * (i64{area} * channel_block_bytes) + byte % channel_block_bytes;
  }
};

/// Everything that depends on the batch size.
struct ConvShape {
  int rows, pixels;
  u32 row_blocks;  // Of a persistent kernel, for each tile of columns.
  u32 prefetch_input_bytes, prefetch_residual_bytes, prefetch_weight_bytes;
};

struct ConvParameters {
  u64 input, weights;
  ConvShape shape;
  EpilogueArguments epilogue;
};

/// A thread of the depthwise kernel computes `rows` x `cols` pixels of four channels.
struct DepthwiseTile {
  int rows = 0, cols = 0;
  constexpr bool operator==(const DepthwiseTile&) const = default;
};

struct DepthwiseConfig {
  DepthwiseTile tile;
  constexpr bool operator==(const DepthwiseConfig&) const = default;
};

struct DepthwiseBasis {
  EpilogueSpec epilogue;
};

struct DepthwiseSpec : DepthwiseConfig, DepthwiseBasis {
  constexpr DepthwiseSpec(DepthwiseConfig config, DepthwiseBasis basis)
      : DepthwiseConfig(config), DepthwiseBasis(basis) {}

  int rows = tile.rows, cols = tile.cols;
};

constexpr int depthwise_threads = 128;

/// The input positions along one axis that `outputs` neighbouring outputs read through `taps` taps.
struct Reach {
  int outputs, taps, stride, dilation;

  constexpr bool overlaps() const { return dilation == 1 && stride <= taps; }
  constexpr int count() const { return overlaps() ? (outputs - 1) * stride + taps : outputs * taps; }
  constexpr int index(int output, int tap) const { return output * (overlaps() ? stride : taps) + tap; }
  constexpr int distance(int index) const {
    return overlaps() ? index : index / taps * stride + index % taps * dilation;
  }
};

/// Threads for one image.
constexpr i64 depthwise_work(const Geometry& geometry, int rows, int cols) {
  return i64{ceil_div(geometry.c, 4)} * ceil_div(geometry.x.outputs, cols) * ceil_div(geometry.y.outputs, rows);
}

}  // namespace tilewright
