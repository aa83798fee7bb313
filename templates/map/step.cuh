// What every step of building a map starts from. `K` has the `kind` and the `volume`.
//
// A fault never stops a step. It is noted, the steps go on with whatever is in bounds, and the last one empties the
// map.
#pragma once

#include "templates/parts/array.cuh"
#include "templates/spec/map.cuh"

namespace tilewright {

/// The last fields of a MapHeader, in their order.
enum class CloudTrait { has_duplicates, batches_fall };

template <class K>
class MapStep {
 public:
  TW_DEVICE explicit MapStep(const MapParameters& parameters)
      : layout(K::kind, K::volume, parameters.extents),
        header_{parameters.map},
        cloud_(parameters.cloud != 0 ? parameters.cloud : parameters.map + layout.cloud_offset),
        sorting_(parameters.sorting != 0 ? parameters.sorting : parameters.map + layout.sorting_offset) {
    follow_previous_kernel();
  }

  TW_DEVICE GlobalArray array(u64 offset) const { return {header_.address + offset}; }
  TW_DEVICE GlobalArray cloud_array(u64 offset) const { return {cloud_ + offset}; }
  TW_DEVICE GlobalArray sort_array(u64 offset) const { return {sorting_ + offset}; }

  TW_DEVICE u32 rows() const { return header_.get(0); }
  TW_DEVICE u32 input_rows() const { return header_.get(1); }
  TW_DEVICE void set_rows(u32 rows) const { header_.set(0, rows); }
  TW_DEVICE void set_input_rows(u32 rows) const { header_.set(1, rows); }

  TW_DEVICE void clear_faults() const {
    for (int kind = 0; kind < map_fault_kinds; ++kind) faults().set(kind, absent);
  }
  TW_DEVICE void report(MapFault fault, u32 row = 0) const { atomic_min(faults().at(u32(fault)), row); }
  TW_DEVICE bool has(MapFault fault) const { return faults().get(u32(fault)) != absent; }
  TW_DEVICE bool failed() const {
    bool any = false;
#pragma unroll
    for (int kind = 0; kind < map_fault_kinds; ++kind) any |= has(MapFault(kind));
    return any;
  }

  TW_DEVICE void note(CloudTrait trait, bool holds = true) const {
    faults().set(map_fault_kinds + u32(trait), u32(holds));
  }

  ScratchLayout layout;

 private:
  TW_DEVICE GlobalArray faults() const { return {header_.at(2)}; }

  GlobalArray header_;  // A MapHeader.
  u64 cloud_, sorting_;
};

TW_DEVICE u32 grid_thread() { return blockIdx.x * map_threads + threadIdx.x; }

}  // namespace tilewright
