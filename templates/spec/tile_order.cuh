// The order in which blocks take tiles. Tiles that run together should share operands in L2, so the
// order walks bands of x, down y and back up again. The parts of a split sum are neighbours.
#pragma once

#include "templates/spec/base.cuh"

namespace tilewright {

/// One block's job: a tile, and a range of the summed dimension, counted in stages.
struct Work {
  u32 batch, split, x, y;
  int first_stage, stages;
};

struct OrderBasis {
  u32 tiles_x, tiles_y, batch, splits, band, stages;
};

struct TileOrder {
  constexpr explicit TileOrder(OrderBasis chosen) : basis(chosen) {}

  OrderBasis basis;
  u32 count = basis.tiles_x * basis.tiles_y * basis.batch * basis.splits;
  u32 stages_per_split = basis.stages / basis.splits;
  u32 longer_splits = basis.stages % basis.splits;
  Divisor by_splits{basis.splits};
  Divisor by_matrix{basis.tiles_x * basis.tiles_y};
  Divisor by_band{basis.band * basis.tiles_y};
  Divisor by_width{basis.band};
  Divisor by_last_width{(basis.tiles_x - 1) % basis.band + 1};

  constexpr Work operator[](u32 index) const {
    const u32 split = by_splits.remainder(index);
    const u32 tile = by_splits.quotient(index);
    const u32 band_index = by_band.quotient(by_matrix.remainder(tile));
    const u32 in_band = by_band.remainder(by_matrix.remainder(tile));
    const bool last = (band_index + 1) * basis.band >= basis.tiles_x;
    const u32 x = last ? by_last_width.remainder(in_band) : by_width.remainder(in_band);
    const u32 y = last ? by_last_width.quotient(in_band) : by_width.quotient(in_band);
    return {.batch = by_matrix.quotient(tile),
            .split = split,
            .x = band_index * basis.band + x,
            .y = band_index % 2 == 0 ? y : basis.tiles_y - 1 - y,
            .first_stage = int(split * stages_per_split + min_of(split, longer_splits)),
            .stages = int(stages_per_split + (split < longer_splits ? 1 : 0))};
  }
};

}  // namespace tilewright
