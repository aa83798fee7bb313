// The producer of a `warpgroup` sparse convolution: it fills a pipeline with the rows and the weights of a block's
// jobs.
//
// A gather needs its row numbers first. So that no thread waits for them, each stage brings along a preview of the
// next stage in its slot: when the consumers hand the slot back, the preview has landed too.
#pragma once

#include "templates/parts/shared_tile.cuh"
#include "templates/sparse/job.cuh"
#include "templates/warpgroup/pipeline.cuh"

namespace tilewright {

/// The shared memory that the producers and the consumers agree on. `K::spec` is a GatherSpec.
template <class K>
struct GatherMemory {
  using RowTile = SharedTile<K::spec.tile_m, wgmma_stage_bytes>;
  using WeightTile = SharedTile<K::spec.tile_n, wgmma_stage_bytes>;

  static TW_DEVICE Pipeline<K::spec.stages, 1> pipeline() {
    return Pipeline<K::spec.stages, 1>(shared_base() + K::spec.barriers_offset);
  }
  static TW_DEVICE u32 rows(u32 slot) { return shared_base() + slot * K::spec.stage_bytes; }
  static TW_DEVICE u32 weights(u32 slot, int plane) {
    return rows(slot) + K::spec.rows_bytes + plane * K::spec.plane_bytes;
  }
  /// The last job is always absent.
  static TW_DEVICE Job<K> job(u32 index) {
    return Job<K>(shared_base() + K::spec.jobs_offset + index * K::geometry.job_bytes);
  }
  static TW_DEVICE u32 first_col() { return blockIdx.x / K::spec.cluster_parts % K::spec.col_tiles * K::spec.tile_n; }
};

template <class K>
class Gatherer {
  static constexpr GatherSpec spec = K::spec;
  static constexpr int slabs = spec.tile_m / slab_rows;
  static constexpr int planes = K::geometry.weight_planes;
  static constexpr int groups = spec.stage_vectors / spec.sharers;
  static constexpr int thread_rows = 4;            // Their numbers are one vector.
  static constexpr int warp_rows = slab_rows / 4;  // Of each slab.
  static constexpr int align_bytes = K::geometry.align_bytes;
  static constexpr u32 no_stage = absent - 1;
  using Memory = GatherMemory<K>;

 public:
  /// Threads arrive for their copies, again for their own stores if they make any, and for TMA.
  static constexpr int arrivals = (spec.async ? 1 : 2) * warpgroup_threads + (spec.whole_stages ? 1 : 0);

  TW_DEVICE Gatherer(const SparseParameters& parameters, const TensorMap* weight_tensor_map)
      : parameters_(parameters), weight_tensor_map_(weight_tensor_map) {}

  /// Producers take turns to fill the slots, because one stage is a long chain of waits for shared memory.
  TW_DEVICE void run(u32 producer, u32 warp) {
    if (spec.whole_stages && warp == 0) prefetch_tensor_map(weight_tensor_map_);
    move_on(producer);
#pragma unroll 1
    for (u32 slot = producer; slot < spec.stages; slot += spec.producers) fetch_preview(slot, next_weight_byte());
    finish_copies();
    follow_previous_kernel();
    auto pipeline = Memory::pipeline();
#pragma unroll 1
    for (pipeline.skip(producer);; pipeline.skip(spec.producers)) {
      // Nothing is used before all these loads have started.
      const Bits<8> own = load_shared<8>(own_place(pipeline.slot()));
      const u32 previewed = next_weight_byte();
      pipeline.wait_until_empty();
      Vector numbers[slabs];
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        numbers[slab] = load_shared<vector_bytes>(numbers_place(
            pipeline.slot(), slab, thread() % spec.stage_vectors / spec.sharers, row_group() * thread_rows));
      }
      const u32 weight_byte = own.reg[0];
      if (__any_sync(~0U, weight_byte == no_stage)) break;  // The vote tells the compiler that the warp agrees.
#pragma unroll
      for (int plane = 0; plane < planes && !spec.whole_stages; ++plane)
        copy_weights(pipeline.slot(), plane, weight_byte);
      if (spec.whole_stages && warp == 0)
        load_weights(pipeline.slot(), weight_byte - own_byte(), pipeline.full_barrier());
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        if ((own.reg[1] >> slab & 1) != 0) copy_rows(pipeline.slot(), slab, numbers[slab], weight_byte);
      }
      __syncwarp();  // All who share these row numbers have read them.
      fetch_preview(pipeline.slot(), previewed);
      arrive_after_copies(pipeline.full_barrier());
      if constexpr (!spec.async) arrive(pipeline.full_barrier());
    }
    finish_copies();
  }

 private:
  static TW_DEVICE u32 thread() { return threadIdx.x % warpgroup_threads; }
  static TW_DEVICE u32 row_group() { return thread() / spec.stage_vectors; }  // The threads that share rows.
  static TW_DEVICE u32 own_byte() { return thread() % spec.stage_vectors * vector_bytes; }

  static TW_DEVICE u32 preview(u32 slot) { return shared_base() + spec.previews_offset + slot * spec.preview_bytes; }
  /// Of a slab's `row`, which must be one of this warp's, at the stage's `group`-th offset. Vectors are swizzled.
  static TW_DEVICE u32 numbers_place(u32 slot, u32 slab, u32 group, u32 row) {
    return preview(slot) + ((thread() / warp_threads * slabs + slab) * groups + group) * warp_rows * 4 +
           (row % warp_rows * 4 ^ group / 2 * vector_bytes);
  }
  static TW_DEVICE u32 own_place(u32 slot) { return preview(slot) + spec.numbers_bytes + 8 * thread(); }

  static TW_DEVICE void finish_copies() {
    commit_copies();
    wait_for_copies<0>();
    __syncwarp();
  }

  TW_DEVICE void move_on(u32 stages) {
    byte_ += stages * wgmma_stage_bytes;
    while (byte_ >= depth_bytes_ && tile_ != absent) {
      byte_ -= round_up(depth_bytes_, wgmma_stage_bytes);
      const Job<K> job = Memory::job(++job_);
      tile_ = job.tile();
      slabs_ = job.slabs();
      depth_bytes_ = job.depth_bytes();
    }
  }

  TW_DEVICE u32 next_weight_byte() const { return Memory::job(job_).weight_byte(byte_ + own_byte(), depth_bytes_); }

  TW_DEVICE void fetch_preview(u32 slot, u32 weight_byte) {
    store_shared(own_place(slot), Bits<8>{tile_ == absent ? no_stage : weight_byte, slabs_});
    // Neighbouring lanes copy neighbouring vectors, or each vector would be a request to L2 by itself.
    const u32 row = thread() / warp_threads * warp_rows + thread() % 4 * 4;
    const u32 group = lane_index() / 4 % groups;
    const u32 groups_byte = groups == 1 ? weight_byte : __shfl_sync(~0U, weight_byte, int(group) * spec.sharers);
    const u64 from = parameters_.map + layout_of<K>(parameters_).plane(groups_byte / K::geometry.offset_bytes) +
                     4 * u64{tile_ * spec.tile_m + row};
#pragma unroll
    for (u32 first = 0; first < slabs; first += 8 / groups) {
      const u32 slab = first + lane_index() / 4 / groups;
      if (groups_byte != absent && slab < slabs)
        copy_async<vector_bytes>(numbers_place(slot, slab, group, row), from + 4 * u64{slab} * slab_rows, vector_bytes);
    }
    move_on(spec.producers);
  }

  TW_DEVICE void load_weights(u32 slot, u32 first_byte, u32 barrier) const {
    if (elect_one()) {
      arrive_expecting(barrier, planes * spec.plane_bytes);
#pragma unroll
      for (int plane = 0; plane < planes; ++plane) {
        load_permuted_box(Memory::weights(slot, plane), weight_tensor_map_, int(first_byte),
                          (int(Memory::first_col()) + plane * K::geometry.packed_cols) / (4 * spec.column_run),
                          barrier);
      }
    }
    __syncwarp();
  }

  TW_DEVICE void copy_weights(u32 slot, int plane, u32 weight_byte) const {
    constexpr int row_groups = warpgroup_threads / spec.stage_vectors;
    const u64 weights = parameters_.weights + K::geometry.planes_offset + plane * K::geometry.plane_bytes;
    const u32 col = Memory::first_col() + permuted_column(row_group(), 2, spec.column_run);
#pragma unroll
    for (int more = 0; more < spec.tile_n; more += row_groups) {
      if (more + row_groups > spec.tile_n && more + row_group() >= spec.tile_n) break;
      const Span from = weight_vector<K, true>(weights, weight_byte, col, permuted_column(more, 2, spec.column_run));
      copy_async<vector_bytes, spec.few_weights>(
          Memory::weights(slot, plane) + Memory::WeightTile::offset(row_group(), own_byte(), more), from.address,
          from.exists ? vector_bytes : 0);
    }
  }

  TW_DEVICE void copy_rows(u32 slot, int slab, Vector numbers, u32 weight_byte) const {
    const auto from = [&](int i) {
      return input_vector<K>(parameters_.input, numbers.reg[i], weight_byte, weight_byte != absent);
    };
    Vector vectors[thread_rows];
    if constexpr (!spec.async) load_vectors<align_bytes>(vectors, from);
#pragma unroll
    for (int i = 0; i < thread_rows; ++i) {
      const u32 to =
          Memory::RowTile::address(Memory::rows(slot), row_group() * thread_rows, own_byte(), slab * slab_rows + i);
      if constexpr (spec.async) {
        copy_vector_async<align_bytes>(to, from(i));
      } else {
        store_shared(to, vectors[i]);
      }
    }
  }

  const SparseParameters& parameters_;
  const TensorMap* weight_tensor_map_;
  // Where the previews have got to.
  u32 job_ = 0;
  u32 tile_ = Memory::job(0).tile();
  u32 slabs_ = Memory::job(0).slabs();
  u32 depth_bytes_ = Memory::job(0).depth_bytes();
  u32 byte_ = 0;
};

}  // namespace tilewright
