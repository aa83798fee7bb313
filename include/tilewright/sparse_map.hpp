// A sparse map says which input row each output row reads at each filter offset. It is built on the GPU, once for
// all the layers that share a cloud and a geometry. A Context makes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "tilewright/problem.hpp"
#include "tilewright/stream.hpp"

namespace tilewright {

/// A cloud in device memory: distinct rows of (batch, x, y, z), or (batch, x, y). A batch is 0 to 2046, and a
/// coordinate -131072 to 131071.
struct Coordinates {
  const std::int32_t* data = nullptr;
  std::int64_t rows = 0;                ///< With `count`, the most that there can be.
  const std::int32_t* count = nullptr;  ///< The number of rows, if it is in device memory.
  int axes = 3;
  /// The size of the grid. If given, downsample() drops outputs outside those of a dense convolution of that grid,
  /// as spconv, TorchSparse and Paddle do.
  std::optional<Axes> grid{};
};

/// The caller's own map in device memory: [rows][volume] input rows, with -1 for an absent one.
struct NeighbourTable {
  const std::int32_t* data = nullptr;
  std::int64_t rows = 0;
  const std::int32_t* count = nullptr;  ///< As in Coordinates.
  std::int64_t input_rows = 0;
  /// The offsets are ordered as in WeightLayout::torchsparse. So are those of TorchSparse's and Paddle's tables.
  bool torchsparse_order = false;
};

/// Gives 16-byte aligned device memory, which the last copy of the pointer frees.
using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

struct MapOptions {
  Axes filter = 3;
  Axes stride = 1;
  std::optional<Axes> pad{};  ///< (filter - 1) / 2 if left out.
  /// The most rows that downsample() may give. If left out: all that there could be or, where the input has a
  /// `count`, as many as the input can have.
  std::optional<std::int64_t> capacity{};
  Allocator allocate{};  ///< The driver's own is slow for a map that is made anew for each frame.
  /// If given, the scratch that builds the map comes from here, and is let go as soon as the kernels are queued. So it
  /// must be reused in the stream's order only, as a framework's memory is. The map then takes room for the rows that
  /// it has and no more, and its source cannot have a `count`.
  Allocator allocate_scratch{};
  /// If not, making the map or its transpose waits only where downsample() has to learn the number of its outputs.
  bool wait = true;
  /// Of rows with the same coordinates, layers read the first. In a submanifold map they all get the same output, and
  /// in a transposed map only the first has inputs.
  bool allow_duplicates = false;
};

/// What a map found in the coordinates that it was made from.
struct CloudSummary {
  bool has_duplicates = false;
  bool batches_ascend = true;  ///< Then so do those of a downsampling's outputs.
};

/// Cheap to copy. Its memory goes with the last copy, which must outlive the runs and CUDA graphs that use it.
///
/// Making one waits for it, and throws InputError for duplicate coordinates, coordinates or table entries out of
/// range, or too many rows. It does not wait under stream capture or with `wait = false`, and neither does rebuild(): a
/// fault then marks the map and all that derive from it, their layers fill their outputs with NaN, and rows() reports
/// the cause.
class SparseMap {
 public:
  struct State;
  explicit SparseMap(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// The map that leads from this one's outputs back to its inputs.
  [[nodiscard]] SparseMap transposed(Stream stream = nullptr) const;

  /// Builds the map again from what its source and `count` hold by then. Never allocates or waits. A transposed map
  /// is rebuilt after its original.
  void rebuild(Stream stream = nullptr) const;

  /// Waits for `stream`, and gives the number of output rows. Throws InputError after a fault.
  [[nodiscard]] std::int64_t rows(Stream stream = nullptr) const;

  /// Waits and throws as rows() does, unless making the map has waited and it cannot be rebuilt.
  [[nodiscard]] CloudSummary summary(Stream stream = nullptr) const;

  /// Queues the writing of the map's rows to `table`, which has room for [output_capacity()][volume] entries as in a
  /// NeighbourTable. After a fault it writes none.
  void write_table(std::int32_t* table, Stream stream = nullptr) const;

  /// The rows that a layer's input and output need room for.
  [[nodiscard]] std::int64_t input_capacity() const;
  [[nodiscard]] std::int64_t output_capacity() const;

  /// The number of the filter's offsets.
  [[nodiscard]] int volume() const;

  /// The cloud of the output rows.
  [[nodiscard]] Coordinates output_coordinates() const;

  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewright
