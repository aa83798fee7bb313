// wgmma's accumulators as the `Accumulators` of a TileStore, and the threads that store them.
#pragma once

#include "templates/epilogue/tile_store.cuh"
#include "templates/ptx/hopper.cuh"
#include "templates/ptx/wgmma.cuh"
#include "templates/spec/warpgroup.cuh"

namespace tilewright {

/// The x, within a slab, of the upper (h = 0) or lower row that this thread holds. See BoxTile::run.
template <int Run>
TW_DEVICE u32 slab_row(int h) {
  return spread(8, Run, threadIdx.x / warp_threads % 4 * 2 + h, threadIdx.x % warp_threads / 4);
}

/// x runs down the output, or across it under `Swap`. `YRun` is 2 unless Y's columns are permuted. The accumulators are
/// 2^Shift times too large.
template <class Accumulator, int Slabs, int Width, int XRun, bool Swap, int YRun = 2, int Shift = 0>
struct WarpgroupAccumulators {
  static constexpr int rows = Swap ? Width / 4 : 2 * Slabs;
  static constexpr int cols = Swap ? 2 * Slabs : Width / 4;
  static constexpr int run = Swap ? min_of(XRun, 2) : YRun;
  static constexpr u32 row(int i) { return Swap ? spread(4, 2, i, 0) : i / 2 * slab_rows + i % 2 * 8; }
  static constexpr u32 col(int j) {
    return Swap ? j / 2 * slab_rows + spread(8, XRun, j % 2, 0) : spread(4, YRun, j, 0);
  }
  static constexpr u32 lane_with_row(u32 row) { return 4 * row; }

  u32 first_row = Swap ? threadIdx.x % 4 * 2 : slab_row<1>(0);
  u32 first_col = Swap ? slab_row<XRun>(0) : threadIdx.x % 4 * YRun;
  Accumulator slabs[Slabs][Width / 2];

  TW_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < Slabs * Width / 2; ++i) slabs[i % Slabs][i / Slabs] = 0;
  }

  /// A tile's first wgmma assigns the accumulators, but ptxas before 12.9 runs one wgmma at a time unless they have a
  /// value.
  template <class Wgmma>
  TW_DEVICE void prepare() {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
    clear();
    pin<Wgmma>();
    begin_wgmma_group();
#endif
  }

  /// Call it before reading them.
  template <class Wgmma>
  TW_DEVICE void wait(u32 nth = 0) {
    wait_for_all_wgmma(nth);
    pin<Wgmma>();
  }

  template <class Wgmma>
  TW_DEVICE void pin() {
#pragma unroll
    for (auto& slab : slabs) Wgmma::pin(slab);
  }

  TW_DEVICE Accumulator at(int i, int j) {
    if constexpr (Shift != 0) return raw(i, j) >> Shift;
    return raw(i, j);
  }

  TW_DEVICE Accumulator& raw(int i, int j) {
    const int x = Swap ? j : i;
    const int y = Swap ? i : j;
    return slabs[x / 2][y / 2 * 4 + x % 2 * 2 + y % 2];
  }
};

/// Runs one group of wgmma, in which `multiply(partial)` assigns a short sum, and adds `scale` times that to `sums`.
/// See wait_for_all_wgmma() for `nth`.
template <class Wgmma, int Count, class Multiply>
TW_DEVICE void promote_group(float (&sums)[Count], float scale, u32 nth, Multiply multiply) {
  WarpgroupAccumulators<float, 1, 2 * Count, 1, false> partial;
  partial.template prepare<Wgmma>();
  begin_wgmma_group();
  multiply(partial.slabs[0]);
  commit_wgmma_group();
  partial.template wait<Wgmma>(nth);
#pragma unroll
  for (int i = 0; i < Count; ++i) sums[i] = fmaf(partial.slabs[0][i], scale, sums[i]);
  Wgmma::pin(sums);
}

/// A warpgroup as the `Storers` of a TileStore. Its first thread issues the TMA stores, if there are any.
template <int OutBytes>
struct WarpgroupStorers {
  u32 barrier_name;
  const TensorMap* map;
  u32 thread = threadIdx.x % warpgroup_threads;

  TW_DEVICE void sync() const { sync_named(barrier_name, warpgroup_threads); }
  TW_DEVICE void acquire() const {
    if (thread == 0) wait_for_box_reads();
  }
  static TW_DEVICE void publish() { publish_to_async_units(); }

  template <class Tile, int RowRun, int BoxRows>
  TW_DEVICE void write(u32 buffer, Origin origin) const {
    if (thread != 0) return;
#pragma unroll 1
    for (int staged_row = 0; staged_row < Tile::rows; staged_row += BoxRows) {
      const int row = int(origin.row + spread(8, RowRun, staged_row / 8, 0));
#pragma unroll
      for (int byte = 0; byte < Tile::row_bytes; byte += Tile::pitch) {
        store_box({map, int(origin.col) + byte / OutBytes, row, int(origin.batch)},
                  buffer + staged_row * Tile::pitch + Tile::offset(0, 0, 0, byte));
      }
    }
    commit_box_stores();
  }
};

}  // namespace tilewright
