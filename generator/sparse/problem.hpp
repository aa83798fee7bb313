// What a SparseConv means: its rules, its canonical form, and the GEMM that it amounts to.
#pragma once

#include <optional>

#include "generator/sparse/sparse.hpp"
#include "templates/spec/sparse.cuh"

namespace tilewright {

/// Each of three axes' value, with `fill` for the first if there are only two. Throws InputError unless the values
/// suit that many `axes` and lie in [least, most].
std::array<int, 3> values_along(const Axes& values, int axes, const char* name, int fill, i64 least, i64 most);

/// Throws InputError.
SparseFilter filter_of(const Axes& filter, const Axes& stride, const std::optional<Axes>& pad, int axes);
SparseFilter filter_of(const SparseConv& conv);

bool is_strided(const SparseFilter& filter);

/// The window in which `neighbours` are counted: the filter's or, for a strided layer, three cells a side.
SparseFilter neighbourhood_of(const SparseConv& conv);

/// Whether reversing the layer's map gives the same map with its offsets mirrored. That takes a centred filter with no
/// stride, and outputs that are the inputs.
bool is_symmetric(const SparseConv& conv);

/// The layer whose map and shape a problem's kernels have. That of an input gradient leads from k channels to c, and in
/// the other direction unless the layer is symmetric.
SparseConv layer_to_run(SparseConv conv);

SparseGeometry geometry_of(const SparseConv& problem);
EpilogueSpec epilogue_spec(const SparseConv& conv);

/// What the layer's map is likely to look like.
struct MapEstimate {
  double input_rows, rows, pairs;
  int volume;

  /// Of an average tile.
  [[nodiscard]] double live_offsets(int tile_rows) const;
};
MapEstimate estimate_map(const SparseConv& problem);

}  // namespace tilewright
