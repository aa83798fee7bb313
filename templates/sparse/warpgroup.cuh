// Sparse convolution in the `warpgroup` family. A persistent block takes its share of the map's tiles, and each
// consumer multiplies those stages in which its own rows have anything.
//
//   producers: warpgroups, in turns        shared memory                  consumers: warpgroups
//
//   the map's tiles --all warps, at first--> jobs --[__syncthreads]-----> both sides
//   row numbers --cp.async--------------> preview of the slot's next stage
//   x's rows --cp.async, by the preview-+
//   weights --TMA or cp.async-----------+-> pipeline slot ---[full]-----> wgmma, or skip
//       ^                                                                   |
//       +-----------[empty]-------------- all consumers have left <---------+
//                                                                           v
//   other blocks of a split --st.async--> receive buffer --[its mbarrier]--> accumulators
//   y's rows <--from registers, in the caller's order------- epilogue <-----+
#pragma once

#include "templates/parts/fragment.cuh"
#include "templates/parts/prefetch.cuh"
#include "templates/sparse/fault.cuh"
#include "templates/sparse/gather.cuh"
#include "templates/sparse/output.cuh"
#include "templates/sparse/tile_scheduler.cuh"
#include "templates/warpgroup/accumulators.cuh"
#include "templates/warpgroup/cluster_reduction.cuh"
#include "templates/warpgroup/descriptor.cuh"
#include "templates/warpgroup/sliced_products.cuh"
#include "templates/warpgroup/warp_specialization.cuh"

namespace tilewright {

template <class K, class Wgmma>
class WarpgroupSparse {
  static constexpr GatherSpec spec = K::spec;
  static constexpr u32 warps = spec.threads / warp_threads;
  static constexpr int mask_words = mask_words_of(K::geometry.volume);
  struct Store {
    static constexpr StoreSpec value = spec.store;
  };
  using Memory = GatherMemory<K>;
  using Accumulators = WarpgroupAccumulators<float, spec.slabs, spec.tile_n, 1, false, spec.column_run>;
  using Output = SparseOutput<K, Store, Accumulators>;

 public:
  TW_DEVICE WarpgroupSparse(const SparseParameters& parameters, const TensorMaps<1>& tensor_maps)
      : parameters_(parameters), weight_tensor_map_(tensor_maps.map) {}

  TW_DEVICE void run() const {
    const int rows = map_rows(parameters_);
    prefetch_share(parameters_.weights + K::geometry.planes_offset,
                   u32(min_of<i64>(K::geometry.weight_planes * K::geometry.plane_bytes, 8 << 20)), threadIdx.x,
                   spec.threads);
    // Most maps are full, and guessing so saves a wait for memory.
    load_jobs(parameters_.extents.rows);
    if (rows < 0) return fill_output_with_nan<K>(parameters_);
    if (spec.cluster_parts == 1 && rows != int(parameters_.extents.rows)) load_jobs(rows);
    specialize_warps<K, (spec.cluster_parts > 1)>(
        [](u32 warp) { initialize(warp); }, [&](u32 consumer) { consume(consumer); },
        [&](u32 warp) { Gatherer<K>(parameters_, weight_tensor_map_).run(warp / 4, warp % 4); });
  }

 private:
  static TW_DEVICE u32 part() { return blockIdx.x % spec.cluster_parts; }
  static TW_DEVICE ClusterReduction<Store, Type::f32, spec.cluster_parts> cluster_reduction() {
    return {shared_base() + spec.receive_barrier_offset, part()};
  }

  static TW_DEVICE void initialize(u32 warp) {
    Memory::pipeline().initialize(Gatherer<K>::arrivals, 4 * spec.consumers, warps - 1 - warp, warps);
    if (spec.cluster_parts > 1 && warp == 0) cluster_reduction().initialize(spec.consumers);
  }

  TW_DEVICE void load_jobs(u32 rows) const {
    if constexpr (spec.cluster_parts > 1) {
      // Such a launch has a cluster for every tile, so the second job is absent.
      const u32 job = threadIdx.x / warp_threads;
      const u32 index = job == 0 ? blockIdx.x / spec.cluster_parts / spec.col_tiles : absent;
      if (job < 2) Memory::job(job).template load<spec.cluster_parts>(parameters_, index, ~0U, part());
      return;
    }
    const TileScheduler<K> scheduler(parameters_, rows);
    __syncwarp();  // The lanes may be writing over their first guess.
#pragma unroll 1
    for (u32 job = threadIdx.x / warp_threads; job <= spec.max_jobs; job += warps)
      scheduler.load(Memory::job(job), job);
  }

  /// What a consumer needs to know of a job. It is loaded a job ahead.
  struct Share {
    bool any;
    u32 masks;  // Each lane has one word of the masks of the consumer's rows.
    typename Output::Rows rows;
  };

  TW_DEVICE Share share_of(Job<K> job, const Output& output, const Accumulators& acc, u32 own_row) const {
    const u32 slabs = job.tile() == absent ? 0 : job.slabs() >> own_row / slab_rows & ((1U << spec.slabs) - 1);
    const GlobalArray masks{parameters_.map + layout_of<K>(parameters_).masks};
    return {slabs != 0,
            masks.get(u64{(job.tile() * spec.tile_m + own_row) / mask_rows} * mask_words + lane_index(),
                      spec.skips && slabs != 0 && lane_index() < spec.consumer_rows / mask_rows * mask_words),
            output.rows_of(acc, job.tile() * spec.tile_m + own_row, slabs)};
  }

  /// A bit for each of the 32 stages from `first_byte` on: whether the consumer's rows have anything in it.
  static TW_DEVICE u32 wanted_stages(Job<K> job, u32 first_byte, u32 depth_bytes, const Share& share) {
    if constexpr (!spec.skips) return __ballot_sync(~0U, share.any);
    const auto has = [&](u32 byte) {
      const u32 v = job.offset_at(min_of(byte, depth_bytes - 1));
      u32 mask = 0;
#pragma unroll
      for (int group = 0; group < spec.consumer_rows / mask_rows; ++group)
        mask |= __shfl_sync(~0U, share.masks, group * mask_words + int(v / 32));
      return mask >> v % 32 & 1;
    };
    const u32 byte = first_byte + lane_index() * wgmma_stage_bytes;
    return __ballot_sync(~0U, (has(byte) | (spec.whole_stages ? 0 : has(byte + wgmma_stage_bytes - 1))) != 0);
  }

  TW_DEVICE void consume(u32 consumer) const {
    const u32 own_row = consumer * spec.consumer_rows;
    const Output output(parameters_, Memory::first_col(),
                        shared_base() + spec.columns_offset + consumer * spec.store.columns_bytes,
                        shared_base() + spec.buffers_offset + threadIdx.x / warp_threads * row_buffer_bytes);
    Accumulators acc;
    Share next = share_of(Memory::job(0), output, acc, own_row);
    follow_previous_kernel();
    output.load_columns(threadIdx.x % warpgroup_threads);
    if constexpr (spec.store.column_fields > 0) sync_named(1 + consumer, warpgroup_threads);
    auto pipeline = Memory::pipeline();
#pragma unroll 1
    for (u32 index = 0; Memory::job(index).tile() != absent; ++index) {
      const Job<K> job = Memory::job(index);
      Share share = next;
      next = share_of(Memory::job(index + 1), output, acc, own_row);
      output.prefetch(acc, share.rows);
      acc.clear();
      const u32 depth_bytes = job.depth_bytes();
      u32 wanted = 0;
#pragma unroll 1
      for (u32 byte = 0; byte < depth_bytes; byte += wgmma_stage_bytes, wanted /= 2, pipeline.next()) {
        if (byte % (32 * wgmma_stage_bytes) == 0) wanted = wanted_stages(job, byte, depth_bytes, share);
        pipeline.wait_until_full();
        if (wanted % 2 != 0) {
          publish_to_async_units();  // cp.async wrote the stage as ordinary stores do.
          if constexpr (K::geometry.sliced) {
            add_sliced_stage(acc, pipeline.slot(), own_row);
          } else {
            multiply(acc, pipeline.slot(), own_row);
          }
        }
        pipeline.release(pipeline.slot());
      }
      if constexpr (K::geometry.sliced)
        redo_non_finite_sums(
            acc, [&](u32 row, u32 col) { return plain_sum(job, own_row + row, Memory::first_col() + col); });
      if constexpr (spec.cluster_parts > 1) add_up_parts(acc, share.rows, consumer);
      if (share.any) output.store(acc, share.rows);
      if constexpr (spec.cluster_parts > 1) break;
    }
  }

  /// Afterwards only the rows that this block owns are complete, and the others are absent.
  static TW_DEVICE void add_up_parts(Accumulators& acc, typename Output::Rows& rows, u32 consumer) {
    cluster_reduction().add_up(acc, shared_base() + spec.receive_offset + consumer * spec.receive_bytes);
#pragma unroll
    for (int i = 0; i < Accumulators::rows; ++i)
      rows.number[i] = i % spec.cluster_parts == part() ? rows.number[i] : absent;
  }

  /// Of this block's offsets, by FFMA.
  TW_DEVICE float plain_sum(Job<K> job, u32 row, u32 col) const {
    constexpr SparseGeometry g = K::geometry;
    if (col >= g.k || (job.slabs() >> row / slab_rows & 1) == 0) return 0;
    float sum = 0;
#pragma unroll 1
    for (u32 byte = 0; byte < job.depth_bytes(); byte += g.offset_bytes) {
      const GlobalArray neighbours{parameters_.map + layout_of<K>(parameters_).plane(job.offset_at(byte))};
      const u32 neighbour = neighbours.get(job.tile() * spec.tile_m + row);
      if (neighbour == absent) continue;
      const Span weights = weight_vector<K>(parameters_.weights, job.weight_byte(byte, job.depth_bytes()), col, 0);
      sum = add_plain_products(sum, {input_vector<K>(parameters_.input, neighbour, 0, true).address},
                               {weights.address, g.packed_row_bytes}, g.c);
    }
    return sum;
  }

  static TW_DEVICE Vector fragment(u32 slot, u32 own_row, int slab, int step) {
    return load_fragment<typename Memory::RowTile, 2, true, Side::first>(
        Memory::rows(slot), own_row + threadIdx.x / warp_threads % 4 * 16, slab * slab_rows, step);
  }

  static TW_DEVICE u64 weight_descriptor(u32 slot, int step, int plane = 0) {
    return descriptor<typename Memory::WeightTile, true>(Memory::weights(slot, plane), step);
  }

  static TW_DEVICE void add_sliced_stage(Accumulators& acc, u32 slot, u32 own_row) {
#pragma unroll
    for (int i = 0; i < spec.slabs * spec.steps; i += spec.sliced_steps) {
      const int slab = i / spec.steps;
      const int first = i % spec.steps;
      const SlicedFragments<spec.sliced_steps> x([&](int step) { return fragment(slot, own_row, slab, first + step); });
      x.template add_products<Wgmma>(
          acc.slabs[slab], [&](int step, int plane) { return weight_descriptor(slot, first + step, plane); }, i);
    }
  }

  /// It waits for its own wgmma, which frees the slot soonest. The other consumers keep the tensor cores busy.
  static TW_DEVICE void multiply(Accumulators& acc, u32 slot, u32 own_row) {
    using RowTile = typename Memory::RowTile;
    constexpr int count = spec.slabs * spec.steps;
    Vector fragments[count];
    if constexpr (spec.loads_fragments) {
#pragma unroll
      for (int i = 0; i < count; ++i) fragments[i] = fragment(slot, own_row, i % spec.slabs, i / spec.slabs);
#pragma unroll
      for (int i = 0; i < 4 * count; ++i) {
        u32& reg = fragments[i / 4].reg[i % 4];
        reg = pinned(K::geometry.type == Type::f32 ? round_to_tf32(reg) : reg);  // Complete before the group begins.
      }
    }
    begin_wgmma_group();
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int step = i / spec.slabs;
      const u64 weights = weight_descriptor(slot, step);
      const u32 rows = Memory::rows(slot) + (own_row + i % spec.slabs * slab_rows) * RowTile::pitch;
      if constexpr (spec.loads_fragments) {
        Wgmma::multiply(acc.slabs[i % spec.slabs], fragments[i], weights, true);
      } else {
        Wgmma::multiply(acc.slabs[i % spec.slabs], descriptor<RowTile, true>(rows, step), weights, true);
      }
    }
    commit_wgmma_group();
    acc.template wait<Wgmma>();
  }

  const SparseParameters& parameters_;
  const TensorMap* weight_tensor_map_;
};

}  // namespace tilewright
