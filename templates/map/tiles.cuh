// The last two steps of a map, which write what layers read. MapLayout describes it.
#pragma once

#include "templates/map/block.cuh"
#include "templates/map/step.cuh"

namespace tilewright {

/// Writes the planes, the order and the masks, with a thread for each place.
template <class K>
TW_DEVICE void write_planes(const MapParameters& parameters) {
  constexpr int pitch = table_pitch_of(K::volume);
  const MapStep<K> step(parameters);
  const ScratchLayout& layout = step.layout;
  const u32 place = blockIdx.x * table_threads + threadIdx.x;
  const u32 rows = step.rows();
  if (place >= round_up(rows, common_tile_multiple)) return;
  const u32 row =
      step.sort_array(layout.sorting.pairs(sort_passes_of(K::volume))).get(2 * u64{place} + 1, place < rows, absent);
  step.array(layout.order).set(place, row);
#pragma unroll
  for (int word = 0; word < mask_words_of(K::volume); ++word) {
    const int offsets = min_of(K::volume - 32 * word, 32);
    Vector inputs[8];
#pragma unroll
    for (int v = 0; v < offsets; v += 4) {
      inputs[v / 4] = load_global<vector_bytes>(
          step.sort_array(layout.sorting.table).at(u64{row} * pitch + u32(32 * word + v)), row != absent, absent);
    }
    u32 mask = 0;
#pragma unroll
    for (int v = 0; v < offsets; ++v) {
      const u32 input = inputs[v / 4].reg[v % 4];
      step.array(layout.plane(32 * word + v)).set(place, input);
      mask |= u32(__ballot_sync(~0U, input != absent) != 0) << v;
    }
    step.array(layout.masks).set(u64{place / mask_rows} * mask_words_of(K::volume) + word, mask, lane_index() == 0);
  }
}

/// Lists the tiles of each size, heaviest first within each block's share. After a fault it lists none.
template <class K>
TW_DEVICE void list_tiles(const MapParameters& parameters) {
  constexpr int items = list_block_tiles / map_threads;
  constexpr int mask_words = mask_words_of(K::volume);
  const MapStep<K> step(parameters);
  const int list = int(blockIdx.x % tile_sizes);
  const u32 groups = tile_rows_of(list) / mask_rows;
  const u32 first = blockIdx.x / tile_sizes * list_block_tiles;
  const u32 records = ceil_div(parameters.extents.rows, tile_rows_of(list));
  const bool failed = step.failed();
  const u32 tiles = failed ? 0 : ceil_div(step.rows(), tile_rows_of(list));
  if (failed && grid_thread() == 0) {
    step.set_rows(absent);
    step.set_input_rows(absent);
  }
  if (first >= records) return;

  const auto tile_of = [&](int item) { return first + item_index<items>(item); };
  u32 masks[items][mask_words] = {};
#pragma unroll 4
  for (u32 group = 0; group < groups; ++group) {
#pragma unroll
    for (int i = 0; i < items * mask_words; ++i) {
      const u32 tile = tile_of(i / mask_words);
      masks[i / mask_words][i % mask_words] |=
          step.array(step.layout.masks).get(u64{tile * groups + group} * mask_words + i % mask_words, tile < tiles);
    }
  }
  u32 places[items];
#pragma unroll
  for (int i = 0; i < items; ++i) {
    places[i] = K::volume;  // Tiles that do not exist have no offsets and come last already, so they stay there.
#pragma unroll
    for (const u32 mask : masks[i]) places[i] -= __popc(mask);
  }
  rank_by_digit(places, [&](u32 count) { return first + sum_across_block(count).before; });
#pragma unroll
  for (int i = 0; i < items; ++i) {
    const GlobalArray record = step.array(step.layout.list(list) + places[i] * step.layout.record_bytes);
    record.set(0, tile_of(i) < tiles ? tile_of(i) : absent, places[i] < records);
#pragma unroll
    for (int word = 0; word < mask_words; ++word) record.set(1 + word, masks[i][word], places[i] < records);
  }
}

}  // namespace tilewright
