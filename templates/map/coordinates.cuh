// The steps that take in a cloud, with a thread for each input row. `K::filter` is the SparseFilter.
//
// A downsampling's outputs come in the order of their owners, and one owner's in the order of its offsets.
#pragma once

#include "templates/map/block.cuh"
#include "templates/map/cells.cuh"
#include "templates/map/step.cuh"

namespace tilewright {

template <class K>
class CloudStep : public MapStep<K> {
  using Rows = CoordinateRows<K::filter.axes>;

 public:
  TW_DEVICE explicit CloudStep(const MapParameters& parameters)
      : MapStep<K>(parameters), inputs_{{parameters.source}}, allows_duplicates_(parameters.allows_duplicates) {}

  TW_DEVICE CellTable input_cells() const {
    return {this->cloud_array(this->layout.cloud.input_cells), this->layout.extents.input_rows};
  }
  TW_DEVICE Rows outputs() const {
    return K::kind == MapKind::downsample ? Rows{this->cloud_array(this->layout.cloud.coordinates)} : inputs_;
  }

  TW_DEVICE void insert() const {
    const u32 row = grid_thread();
    if (row >= this->input_rows()) return;
    const Cell cell = inputs_.get(row);
    if (!cell.in_range()) return this->report(MapFault::range, row);
    if (row > 0 && inputs_.get(row - 1).batch > cell.batch) this->note(CloudTrait::batches_fall);
    if (const u32 other = claim(input_cells(), cell, row); other != absent) {
      this->note(CloudTrait::has_duplicates);
      if (!allows_duplicates_) this->report(MapFault::duplicate, min_of(row, other));
    }
    if (K::kind != MapKind::downsample || this->has(MapFault::overflow)) return;
    for_each_output(cell, [&](Cell output) {
      if (output.in_range()) {
        claim(output_cells(), output, row);
      } else {
        this->report(MapFault::range, row);
      }
    });
  }

  TW_DEVICE void count_outputs() const {
    u32 count = 0;
    for_each_owned_output([&](Cell /*output*/) { ++count; });
    this->cloud_array(this->layout.cloud.owner_row_counts)
        .set(grid_thread(), count, grid_thread() < this->input_rows());
    const u32 total = sum_across_block(count).total;
    if (threadIdx.x != 0) return;
    this->cloud_array(this->layout.cloud.owner_block_counts).set(blockIdx.x, total);
    atomic_add(this->cloud_array(this->layout.cloud.owner_group_counts).at(blockIdx.x / map_threads), total);
  }

  /// If it `is_last` before the host reads the header, it marks a fault there.
  TW_DEVICE void write_outputs(bool is_last) const {
    const ScratchLayout& layout = this->layout;
    // Whole groups of blocks, then the blocks of this group.
    const u32 group = blockIdx.x / map_threads;
    const u32 block = group * map_threads + threadIdx.x;
    u32 earlier = this->cloud_array(layout.cloud.owner_block_counts).get(block, block < blockIdx.x);
    for (u32 other = threadIdx.x; other < group; other += map_threads)
      earlier += this->cloud_array(layout.cloud.owner_group_counts).get(other);
    const u32 count =
        this->cloud_array(layout.cloud.owner_row_counts).get(grid_thread(), grid_thread() < this->input_rows());
    const u32 first = sum_across_block(earlier).total;
    u32 place = first + sum_across_block(count).before;
    for_each_owned_output([&](Cell output) {
      if (place < layout.extents.rows) outputs().set(place, output);
      ++place;
    });
    if (grid_thread() != gridDim.x * map_threads - 1) return;
    this->set_rows(min_of(place, layout.extents.rows));
    if (place > layout.extents.rows) this->report(MapFault::overflow);
    if (is_last && this->failed()) this->set_rows(absent);
  }

 private:
  TW_DEVICE CellTable output_cells() const {
    return {this->cloud_array(this->layout.cloud.output_cells), this->layout.cloud.likely_outputs};
  }

  /// The lowest row keeps a cell. Returns the row that had it before.
  TW_DEVICE u32 claim(CellTable table, Cell cell, u32 row) const {
    if (const u64 address = table.claim(cell); address != 0) return atomic_min(address, row);
    this->report(MapFault::overflow);
    return absent;
  }

  /// The `turn`-th output along an axis that `input` reaches. Returns whether there is one.
  static TW_DEVICE bool reaches(int& output, int input, FilterAxis axis, int turn, int grid) {
    const u32 shifted = input + axis.pad + coordinate_limit * axis.stride;
    output = int(shifted / axis.stride) - coordinate_limit - turn;
    return int(shifted % axis.stride) + turn * axis.stride < axis.size && (grid == 0 || u32(output) < u32(grid));
  }

  template <class Visit>
  TW_DEVICE void for_each_output(Cell input, Visit visit) const {
    constexpr SparseFilter f = K::filter;
    const int* grid = this->layout.extents.grid;
#pragma unroll 1
    for (int turn = 0; turn < f.reach(); ++turn) {
      Cell output{input.batch};
      if (reaches(output.x, input.x, f.x, turn / f.z.reach() / f.y.reach(), grid[0]) &&
          reaches(output.y, input.y, f.y, turn / f.z.reach() % f.y.reach(), grid[1]) &&
          reaches(output.z, input.z, f.z, turn % f.z.reach(), grid[2])) {
        visit(output);
      }
    }
  }

  template <class Visit>
  TW_DEVICE void for_each_owned_output(Visit visit) const {
    const u32 row = grid_thread();
    if (row >= this->input_rows()) return;
    const Cell cell = inputs_.get(row);
    if (!cell.in_range()) return;
    for_each_output(cell, [&](Cell output) {
      if (output_cells().row_of(output) == row) visit(output);
    });
  }

  Rows inputs_;
  bool allows_duplicates_;
};

}  // namespace tilewright
