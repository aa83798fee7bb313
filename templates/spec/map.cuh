// A sparse map in device memory: what layers read, and the scratch that builds it.
//
// Output rows are sorted so that neighbours in the order have much the same filter offsets present. A tile of that
// order then multiplies only its live offsets: those that at least one of its rows has.
#pragma once

#include "templates/spec/base.cuh"

namespace tilewright {

constexpr int max_volume = 125;
constexpr u32 max_map_rows = 1 << 28;
constexpr u32 absent = ~0U;

// A batch and three coordinates fit one 64-bit key.
constexpr int coordinate_bits = 18;
constexpr int coordinate_limit = 1 << (coordinate_bits - 1);
constexpr int batch_limit = 2047;

enum class MapKind { submanifold, downsample, transposed, table };

constexpr bool hashes_coordinates(MapKind kind) { return kind == MapKind::submanifold || kind == MapKind::downsample; }

/// input = output * stride - pad + offset
struct FilterAxis {
  int size = 1, stride = 1, pad = 0;

  /// The most outputs that one input reaches.
  constexpr int reach() const { return ceil_div(size, stride); }
  constexpr bool operator==(const FilterAxis&) const = default;
};

/// A cloud of two axes has y and z only.
struct SparseFilter {
  int axes;
  FilterAxis x, y, z;

  constexpr int volume() const { return x.size * y.size * z.size; }
  constexpr int reach() const { return x.reach() * y.reach() * z.reach(); }
  constexpr int coordinate_bytes() const { return 4 * (1 + axes); }
  /// What TorchSparse and Paddle call our offset `v`: they count the first axis fastest if the volume is odd.
  constexpr int torchsparse_offset(int v) const {
    if (volume() % 2 == 0) return v;
    return v / z.size / y.size + x.size * (v / z.size % y.size + y.size * (v % z.size));
  }
  constexpr bool operator==(const SparseFilter&) const = default;
};

/// What a map has room for. These are run-time values; the numbers of rows themselves are in its header.
struct Extents {
  u32 rows = 0, input_rows = 0;
  int grid[3] = {};  // Unless 0, the outputs of a downsampling lie in [0, grid).
};

enum class MapFault { count, range, duplicate, entry, overflow };
constexpr int map_fault_kinds = 5;

struct MapHeader {
  int rows, input_rows;              // Both are -1 after a fault.
  u32 faulty_rows[map_fault_kinds];  // The first row with each fault, or `absent`.
  u32 has_duplicates, batches_fall;  // Of the coordinates, as 0 or 1.
};
constexpr int map_header_bytes = 256;

/// Rows have one mask of live offsets in groups of this many. A tile is 1, 2, 4, 6 or 8 groups.
constexpr int mask_rows = 32;
constexpr int tile_sizes = 5;
constexpr int tile_rows_of(int list) { return max_of(2 * list, 1) * mask_rows; }
constexpr int list_for(int tile_rows) { return tile_rows / (2 * mask_rows); }
constexpr int common_tile_multiple = 24 * mask_rows;

constexpr int mask_words_of(int volume) { return ceil_div(volume, 32); }

/// Offsets in bytes. Everything here is u32.
struct MapLayout {
  constexpr MapLayout(int filter_volume, u32 rows)
      : volume(filter_volume), padded_rows(round_up(rows, common_tile_multiple)) {}

  int volume;
  u64 padded_rows;
  /// For each place in the order, its input row at offset `v`, or `absent`.
  constexpr u64 plane(u32 v) const { return map_header_bytes + v * padded_rows * 4; }
  u64 order = plane(volume);  // For each place, its output row, or `absent`.
  u64 masks = plane(volume + 1);
  u64 mask_bytes = 4 * mask_words_of(volume);
  /// For each size of tile, a record for each tile, heaviest first: its number or `absent`, then its mask.
  u64 record_bytes = 4 + mask_bytes;
  constexpr u64 list(int index) const { return masks + padded_rows / mask_rows * (mask_bytes + index * record_bytes); }
  u64 end = round_up(list(tile_sizes), 256);
};

constexpr int map_threads = 512;  // Also the number of digits in a pass of the sort.
constexpr int digit_bits = 9;
constexpr int sort_block_rows = 4 * map_threads;
constexpr int list_block_tiles = 8 * map_threads;
constexpr int scan_shared_bytes = 4 * map_threads / warp_threads;
constexpr int rank_shared_bytes = (map_threads + 1) * scan_shared_bytes;

/// Large volumes share a bit of the sort key among several offsets.
constexpr int key_bits_of(int volume) { return min_of(volume, 3 * digit_bits); }
constexpr int sort_passes_of(int volume) { return ceil_div(key_bits_of(volume), digit_bits); }

constexpr int table_block_rows = 64;
constexpr int table_threads = 3 * table_block_rows;
constexpr int table_pitch_of(int volume) { return round_up(volume, 4); }

/// A table of cells with so many rows is at most a quarter full. A line is eight bins.
constexpr u32 cell_lines_for(u32 rows) { return max_of(rows / 2, 512U); }

/// The scratch of the steps that take in coordinates. Other kinds of map have none.
struct CloudLayout {
  constexpr CloudLayout(MapKind map_kind, Extents capacity) : kind(map_kind), extents(capacity) {}

  MapKind kind;
  Extents extents;
  u64 input_cells = map_header_bytes;  // Outputs are counted before there is a map, with a header here.

  // Only a downsampling has the rest. An output's owner is the first input row that reaches it.
  u64 coordinates = input_cells + u64{cell_lines_for(extents.input_rows)} * 128;
  u64 output_cells = coordinates + round_up(u64{extents.rows} * 16, 128);
  // Only scattered rows have many outputs each, so a table for those may be up to half full.
  u32 likely_outputs = min_of(extents.rows, max_of(extents.rows / 2, 4 * extents.input_rows));
  u64 owner_group_counts = output_cells + u64{cell_lines_for(likely_outputs)} * 128;
  u64 owner_row_counts = owner_group_counts + 4 * max_map_rows / map_threads / map_threads;
  u64 owner_block_counts = owner_row_counts + u64{extents.input_rows} * 4;
  u64 end = round_up(owner_block_counts + (extents.input_rows / map_threads + 1) * u64{4}, 256);

  u64 bytes = kind == MapKind::downsample ? end : kind == MapKind::submanifold ? coordinates : 0;
};

/// The scratch of the steps that make the table and sort its rows.
struct SortLayout {
  constexpr explicit SortLayout(const MapLayout& layout) : map(layout) {}

  MapLayout map;
  u64 table = 0;  // [row][table_pitch], in the caller's order.
  u64 row_masks = table + map.padded_rows * 4 * table_pitch_of(map.volume);
  /// Two arrays of (key, row), which the passes of the sort take turns to write.
  constexpr u64 pairs(int pass) const { return row_masks + map.padded_rows * (map.mask_bytes + 8 * u64(pass % 2)); }

  // These start as zeros.
  u64 blocks = ceil_div(map.padded_rows, sort_block_rows);
  u64 offset_counts = pairs(1) + map.padded_rows * 8;
  /// [block][digit]
  constexpr u64 digit_counts(int pass) const { return offset_counts + (1 + pass * blocks) * map_threads * 4; }
  u64 bytes = digit_counts(sort_passes_of(map.volume));
};

/// A map with its scratch behind it, which is where that lies unless it has memory of its own.
struct ScratchLayout : MapLayout {
  constexpr ScratchLayout(MapKind kind, int filter_volume, Extents capacity)
      : MapLayout(filter_volume, capacity.rows), extents(capacity), cloud(kind, capacity) {}

  Extents extents;
  CloudLayout cloud;
  SortLayout sorting{MapLayout(volume, extents.rows)};
  u64 sorting_offset = end;  // It comes first, because the sort is compiled once for all kinds.
  u64 cloud_offset = sorting_offset + sorting.bytes;
  u64 bytes = cloud_offset + cloud.bytes;
  u64 coordinates = cloud_offset + cloud.coordinates;  // Of a downsampling's outputs.
};

struct MapParameters {
  u64 map;
  u64 source;              // Coordinates, the caller's table, or the map to read.
  u64 count, input_count;  // Where the numbers of rows are. Null stands for the whole extent.
  u64 cloud, sorting;      // The scratch. Null stands for its place behind the map.
  Extents extents;
  int pass;
  bool allows_duplicates;
};

}  // namespace tilewright
