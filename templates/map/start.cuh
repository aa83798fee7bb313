// The first step of building a map, which takes in the numbers of rows and clears the scratch.
//
// A downsampling may be built in two parts: one that finds its outputs, and after the host has read their number, one
// that makes a map of just that size.
#pragma once

#include "templates/map/step.cuh"

namespace tilewright {

template <class K>
class MapStart : MapStep<K> {
 public:
  TW_DEVICE explicit MapStart(const MapParameters& parameters) : MapStep<K>(parameters), parameters_(parameters) {}

  TW_DEVICE void whole() const {
    clear_cloud();
    clear_sorting();
    write_header(K::kind != MapKind::downsample);
  }

  TW_DEVICE void outputs() const {
    clear_cloud();
    write_header(false);
  }

  /// The coordinates are to outlive the scratch, so they are copied to behind the map.
  TW_DEVICE void rest() const {
    const ScratchLayout& layout = this->layout;
    for_each_vector(u64{layout.extents.rows} * K::filter.coordinate_bytes(), [&](u64 byte) {
      store_global(this->array(layout.end + byte).address,
                   load_global<vector_bytes>(this->cloud_array(layout.cloud.coordinates + byte).address));
    });
    clear_sorting();
    write_header(true);
  }

 private:
  template <class Visit>
  static TW_DEVICE void for_each_vector(u64 bytes, Visit visit) {
    for (u64 byte = u64{grid_thread()} * vector_bytes; byte < bytes;
         byte += u64{gridDim.x} * map_threads * vector_bytes)
      visit(byte);
  }

  static TW_DEVICE void fill(GlobalArray first, GlobalArray end, u32 value) {
    for_each_vector(end.address - first.address,
                    [&](u64 byte) { store_global(first.address + byte, Vector{value, value, value, value}); });
  }

  TW_DEVICE void clear_cloud() const {
    const CloudLayout& cloud = this->layout.cloud;
    if constexpr (hashes_coordinates(K::kind))
      fill(this->cloud_array(cloud.input_cells), this->cloud_array(cloud.coordinates), absent);
    if constexpr (K::kind == MapKind::downsample) {
      fill(this->cloud_array(cloud.output_cells), this->cloud_array(cloud.owner_group_counts), absent);
      fill(this->cloud_array(cloud.owner_group_counts), this->cloud_array(cloud.owner_row_counts), 0);
    }
  }

  TW_DEVICE void clear_sorting() const {
    const SortLayout& sorting = this->layout.sorting;
    fill(this->sort_array(sorting.offset_counts), this->sort_array(sorting.bytes), 0);
    if constexpr (K::kind == MapKind::transposed)
      fill(this->sort_array(sorting.table), this->sort_array(sorting.row_masks), absent);
  }

  TW_DEVICE void write_header(bool knows_rows) const {
    if (grid_thread() != 0) return;
    const Extents& extents = this->layout.extents;
    const auto count = [](u64 address, u32 extent) { return GlobalArray{address}.get(0, address != 0, extent); };
    const u32 rows = knows_rows ? count(parameters_.count, extents.rows) : 0;
    const u32 input_rows = count(parameters_.input_count, extents.input_rows);
    const bool fit = rows <= extents.rows && input_rows <= extents.input_rows;
    this->set_rows(fit ? rows : 0);
    this->set_input_rows(fit ? input_rows : 0);
    this->clear_faults();
    this->note(CloudTrait::has_duplicates, false);
    this->note(CloudTrait::batches_fall, false);
    if (!fit) this->report(MapFault::count);
  }

  const MapParameters& parameters_;
};

}  // namespace tilewright
