// A sparse layer's weight gradient, in either family. Every thread of a block both copies and multiplies.
//
//   the map's tiles --schedule.cuh--> list --cp.async--> row numbers
//                                                            |
//   x's and dy's rows --cp.async, or through registers-------+--> pipeline slot --> Core, which skips dead bands
//                                                                                     |
//   dw <--add_parts.cuh, in a second launch-- a part in the workspace <---------------+--> dw, if nothing is split
//
// A `Core` has a thread's sums: at(i, j) lies at first_row + row(i) along m, and at first_col + col(j) along n. Its
// start() and finish() multiply a stage, and publish() makes the thread's copies visible to it.
#pragma once

#include "templates/gradient/gather.cuh"
#include "templates/gradient/output.cuh"
#include "templates/gradient/schedule.cuh"

namespace tilewright {

template <class K, class Core>
class WeightGradient {
  static constexpr GradientSpec spec = K::spec;

 public:
  TW_DEVICE explicit WeightGradient(const GradientParameters& parameters)
      : parameters_(parameters), records_(parameters) {}

  TW_DEVICE void run() const {
    if constexpr (spec.splits) {
      const Shares<K> shares(records_);
      const u32 end = shares.end_strip();
#pragma unroll 1
      for (u32 strip = shares.first_strip(); strip < end; ++strip) compute({strip}, shares.stretch_of(strip));
      if (blockIdx.x == 0) shares.write(parameters_.workspace);
    } else {
      compute({blockIdx.x / spec.col_tiles}, {});
    }
  }

 private:
  static TW_DEVICE u32 first_col() { return blockIdx.x % spec.col_tiles * spec.tile.n; }

  TW_DEVICE void compute(Strip<K> strip, Stretch stretch) const {
    Core core(strip);
    TileList<K> list(records_, strip, stretch);
    do {
      list.refill();
      follow_previous_kernel();
      multiply(core, strip, list);
    } while (list.has_more());
    store(core, strip);
  }

  /// While a stage is multiplied, the rows of one `ahead` of it are copied. Their numbers are as far ahead again, and
  /// one more for rows that pass through registers. So the first turns only fill the pipeline.
  TW_DEVICE void multiply(Core& core, Strip<K> strip, const TileList<K>& list) const {
    constexpr int ahead = spec.stages - 1;
    constexpr int lead = 2 * ahead + 1;
    const RowNumbers<K> numbers(parameters_, strip);
    RowGather<K, Features::x> x(parameters_, strip, first_col());
    RowGather<K, Features::dy> dy(parameters_, strip, first_col());
#pragma unroll 1
    for (int stage = 0; stage < list.size() + lead; ++stage) {
      const u32 multiplied = list[stage - lead].offsets;
      const u32 copied = list[stage - lead + ahead].offsets;
      const u32 loaded = list[stage - lead + ahead + 1].offsets;
      const auto [tile, offsets] = list[stage];
      wait_for_copies<ahead - 1>();
      if (spec.any_async && stage >= lead) Core::publish();
      __syncthreads();  // This stage is complete, and all have read the last one, which refills now.
      core.start(stage, multiplied);
      x.copy(stage + ahead, copied);
      dy.copy(stage + ahead, copied);
      if (!spec.any_async) Core::publish();  // Any later, it would wait for the loads into registers.
      x.load(stage + ahead + 1, loaded);
      dy.load(stage + ahead + 1, loaded);
      numbers.fetch(stage + lead, tile, offsets);
      commit_copies();
      core.finish(stage, multiplied);
    }
    __syncthreads();  // The list and the slots may be written again.
  }

  /// On a map with a fault, all is NaN.
  TW_DEVICE void store(Core& core, Strip<K> strip) const {
    constexpr GradientParts parts{spec.strips, K::geometry.k, spec.tile.m};
    const u32 col = first_col() + core.first_col;
    const float scale = records_.faulty() ? __uint_as_float(~0U) : spec.splits ? 1 : parameters_.scalars.alpha;
    const u64 part = parameters_.workspace + parts.offset(Shares<K>::own() + strip.index) +
                     (u64{col} * spec.tile.m + core.first_row) * 4;
#pragma unroll
    for (int j = 0; j < Core::cols; ++j) {
      const bool exists = K::geometry.k % spec.tile.n == 0 || col + Core::col(j) < K::geometry.k;
#pragma unroll
      for (int i = 0; i < Core::rows; ++i) {
        const float sum[1] = {scale * core.at(i, j)};
        if constexpr (spec.splits) {
          store_global(part + (u64{Core::col(j)} * spec.tile.m + Core::row(i)) * 4, to_bits<Type::f32>(sum), exists);
        } else {
          store_gradient<K, K::spec.out>(parameters_.dw, strip.index * spec.tile.m + core.first_row + Core::row(i),
                                         col + Core::col(j), sum, exists);
        }
      }
    }
  }

  const GradientParameters& parameters_;
  TileRecords<K> records_;
};

}  // namespace tilewright
