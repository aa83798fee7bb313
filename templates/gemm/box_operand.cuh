// One operand of a `warpgroup` GEMM: its TMA boxes, and the form in which wgmma takes it.
#pragma once

#include "templates/parts/fragment.cuh"
#include "templates/parts/vector.cuh"
#include "templates/warpgroup/accumulators.cuh"
#include "templates/warpgroup/descriptor.cuh"

namespace tilewright {

/// The tile that starts at `first` along the extent of one matrix of a batch. `T::value` is a BoxTile.
template <class T>
class BoxOperand {
  static constexpr BoxTile spec = T::value;
  static constexpr bool k_major = spec.operand.k_major;
  static constexpr int depth = wgmma_stage_bytes / spec.element_bytes;
  using Tile = SharedTile<spec.rows, spec.row_bytes>;

 public:
  TW_DEVICE BoxOperand(const TensorMap* tensor_maps, u64 address, Strides strides, int extent, u32 batch, u32 first)
      : tensor_maps_(tensor_maps), address_(address), pitch_bytes_(u32(strides.row_bytes)) {
    const bool stacked = spec.ragged && is_stacked(strides);
    first_ = stacked ? batch * extent + first : first;
    batch_ = stacked || strides.batch_bytes == 0 ? 0 : batch;
  }

  /// Blocks that share the tile take turns to load its boxes for all of them.
  template <int Sharers>
  TW_DEVICE void load(u32 tile, int stage, u32 rank, u32 barrier) const {
#pragma unroll
    for (int i = 0; i < spec.boxes; ++i) {
      if (u32(i + stage + rank) % Sharers == 0) load_box<Sharers>(tile + i * spec.box_bytes, box(i, stage), barrier);
    }
  }

  /// One step of the rows from `first + more`: a descriptor, or this thread's fragment of that slab.
  TW_DEVICE auto step(u32 tile, u32 first, int more, int step) const {
    if constexpr (spec.ragged) {
      return shifted_fragment(tile, first, more, step);
    } else if constexpr (spec.needs_registers) {
      return load_fragment<Tile, spec.element_bytes, k_major, Side::first>(
          tile, first + threadIdx.x / warp_threads % 4 * 16, more, step);
    } else {
      // 64 rows of a K-major tile take as much room as a panel of 64 columns of the other kind.
      return descriptor<Tile, k_major>(tile + (first + more) * wgmma_stage_bytes, step);
    }
  }

 private:
  TW_DEVICE Box box(int i, int stage) const {
    const u32 row = pinned(first_) + i;  // Or the compiler keeps all 16 classes' rows, and spills.
    if (k_major) return {tensor_maps_ + row % spec.classes, stage * depth, int(row / spec.classes), int(batch_)};
    return {tensor_maps_, int(first_) + i * spec.box_row_bytes / spec.element_bytes, stage * depth, int(batch_)};
  }

  // Row x of the tile is row x / classes of box x % classes, and starts as far into it as it does into a vector.
  TW_DEVICE Vector shifted_fragment(u32 tile, u32 first, int more, int step) const {
    constexpr int align_bytes = spec.operand.align_bytes;
    Vector fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 x = first + slab_row<spec.run>(i % 2);
      const u32 skip = skip_of<align_bytes>(address_ + (first_ + x) * pitch_bytes_);
      const u32 row = x % spec.classes * spec.box_bytes + x / spec.classes * spec.box_row_bytes;
      const u32 place = tile + (row + skip / 4 * 4 + threadIdx.x % 4 * 4) +
                        (more / spec.classes * spec.box_row_bytes + (2 * step + i / 2) * vector_bytes);
      fragment.reg[i] = load_shared<4>(place).reg[0];
      if (align_bytes < 4)
        fragment.reg[i] = __funnelshift_r(fragment.reg[i], load_shared<4>(place + 4).reg[0], skip * 8);
    }
    return fragment;
  }

  const TensorMap* tensor_maps_;
  u64 address_;
  u32 pitch_bytes_, first_, batch_;
};

}  // namespace tilewright
