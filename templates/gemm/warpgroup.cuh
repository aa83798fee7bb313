// GEMM in the `warpgroup` family, with persistent blocks. The tensor maps are X's classes, then Y, then C if TMA
// stores it.
//
//   producer: one thread              shared memory                 consumers: warpgroups
//
//   X, Y --TMA--------------------> pipeline slot ---[full]-------> wgmma (X may pass through registers)
//            ^                                                        |
//            +--------[empty]------ all readers, in both blocks <-----+
//                                   of a multicast, have left         v
//   other blocks of a split --st.async--> receive buffer --[its mbarrier]--> accumulators
//                                                                     | epilogue
//   C <--TMA or threads--[named barrier]-- staging buffer <-----------+
//
// Two teams of consumers play ping-pong: each takes every other tile, and a named barrier passes the turn on.
//
// Sums of fp8 or sliced products are promoted after every stage, during which their warpgroup has nothing on the tensor
// cores. The other warpgroups fill that gap: they fall out of phase by themselves, and barriers gain nothing.
#pragma once

#include "templates/gemm/box_operand.cuh"
#include "templates/parts/prefetch.cuh"
#include "templates/spec/gemm.cuh"
#include "templates/warpgroup/cluster_reduction.cuh"
#include "templates/warpgroup/pipeline.cuh"
#include "templates/warpgroup/sliced_products.cuh"
#include "templates/warpgroup/warp_specialization.cuh"

namespace tilewright {

template <class K, class Wgmma>
class WarpgroupGemm {
  static constexpr WarpgroupSpec spec = K::spec;
  struct XTile {
    static constexpr BoxTile value = spec.x_tile;
  };
  struct YTile {
    static constexpr BoxTile value = spec.y_tile;
  };
  struct Store {
    static constexpr StoreSpec value = spec.store;
  };
  using Accumulators = WarpgroupAccumulators<Number<spec.type>, spec.slabs, spec.tile_y, spec.x_tile.run, spec.swap>;

  static constexpr int steps = wgmma_stage_bytes / wgmma_step_bytes;
  static constexpr int tensor_map_count = spec.x_classes + (spec.store.by_tma ? 2 : 1);
  static constexpr int x_sharers = spec.multicast == Multicast::x ? 2 : 1;
  static constexpr int y_sharers = spec.multicast == Multicast::y ? 2 : 1;
  static constexpr int consumer_threads = spec.consumers * warpgroup_threads;
  // Named barriers: 0 is __syncthreads, then one per team's turn, and one per consumer.
  static constexpr u32 turn_barrier = 1;
  static constexpr u32 consumer_barrier = 3;

 public:
  using Maps = TensorMaps<tensor_map_count>;

  TW_DEVICE WarpgroupGemm(const GemmParameters& parameters, const GemmShape& shape, const Maps& tensor_maps)
      : parameters_(parameters), shape_(shape), tensor_maps_(tensor_maps.map) {}

  TW_DEVICE void run() {
    specialize_warps<K, (spec.sharers > 1)>([&](u32 warp) { initialize(warp); },
                                            [&](u32 consumer) { consume(consumer); },
                                            [&](u32 warp) {
                                              if (warp == 0 && elect_one()) produce();
                                            });
  }

 private:
  struct Job {
    Work work;
    u32 first_x, first_y;
    BoxOperand<XTile> x;
    BoxOperand<YTile> y;
  };

  static TW_DEVICE u32 rank() { return blockIdx.x % spec.sharers; }
  static TW_DEVICE u32 first_index() { return blockIdx.x / spec.sharers; }
  static TW_DEVICE u32 index_step() { return gridDim.x / spec.sharers; }
  static TW_DEVICE u32 part() { return blockIdx.x % spec.cluster_parts; }
  static TW_DEVICE ClusterReduction<Store, accumulator_type(spec.type), spec.cluster_parts> cluster_reduction() {
    return {shared_base() + spec.receive_barrier_offset, part()};
  }
  TW_DEVICE u32 x_tile() const { return shared_base() + pipeline_.slot() * spec.stage_bytes; }
  TW_DEVICE u32 y_tile(int plane = 0) const { return x_tile() + spec.x_tile.bytes + plane * spec.y_tile.bytes; }

  // Blocks that share one operand's tile are neighbours along the other.
  TW_DEVICE Job job(u32 index) const {
    const Work work = shape_.order[index];
    const u32 x = (work.x * y_sharers + rank() % y_sharers) * spec.tile_x;
    const u32 y = (work.y * x_sharers + rank() % x_sharers) * spec.tile_y;
    if constexpr (spec.swap) {
      return {work,
              x,
              y,
              {tensor_maps_, parameters_.b, shape_.b, shape_.n, work.batch, x},
              {tensor_maps_ + spec.x_classes, parameters_.a, shape_.a, shape_.m, work.batch, y}};
    }
    return {work,
            x,
            y,
            {tensor_maps_, parameters_.a, shape_.a, shape_.m, work.batch, x},
            {tensor_maps_ + spec.x_classes, parameters_.b, shape_.b, shape_.n, work.batch, y}};
  }

  TW_DEVICE void initialize(u32 warp) const {
    constexpr u32 warps = spec.threads / warp_threads;
    pipeline_.initialize(1, 4 * spec.warpgroups, warp, warps);
    if (spec.cluster_parts > 1 && warp == warps - 1) cluster_reduction().initialize(spec.consumers);
#pragma unroll 1
    for (u32 map = warps - 1 - warp; map < tensor_map_count; map += warps) prefetch_tensor_map(tensor_maps_ + map);
  }

  TW_DEVICE void produce() {
    Job next = job(first_index());
    follow_previous_kernel();
#pragma unroll 1
    for (u32 index = first_index(); index < shape_.order.count; index += index_step(), next = job(index)) {
#pragma unroll 1
      for (int i = 0; i < next.work.stages; ++i, pipeline_.next()) {
        pipeline_.wait_until_empty();
        arrive_expecting(pipeline_.full_barrier(), spec.x_tile.loaded_bytes + spec.y_planes * spec.y_tile.loaded_bytes);
        next.x.template load<x_sharers>(x_tile(), next.work.first_stage + i, rank(), pipeline_.full_barrier());
#pragma unroll
        for (int plane = 0; plane < spec.y_planes; ++plane) {
          next.y.template load<y_sharers>(y_tile(plane), (next.work.first_stage + i) * spec.y_planes + plane, rank(),
                                          pipeline_.full_barrier());
        }
      }
    }
    pipeline_.outlive_readers();
  }

  TW_DEVICE void consume(u32 consumer) {
    prefetch_share(parameters_.a, shape_.prefetch.a_bytes, threadIdx.x, consumer_threads);
    prefetch_share(parameters_.b, shape_.prefetch.b_bytes, threadIdx.x, consumer_threads);
    const u32 team = spec.teams == 1 ? 0 : consumer / spec.warpgroups;
    const u32 own_x = consumer % spec.warpgroups * spec.slabs * slab_rows;
    const WarpgroupStorers<spec.store.out_bytes> storers{consumer_barrier + consumer,
                                                         tensor_maps_ + tensor_map_count - 1};
    const TileStore<Store> store(parameters_.epilogue, shape_.c,
                                 shared_base() + spec.staging_offset + consumer * spec.store.piece_bytes,
                                 shared_base() + spec.columns_offset + consumer * spec.store.columns_bytes);
#pragma unroll 1
    for (u32 index = first_index() + team * index_step(); index < shape_.order.count;
         index += spec.teams * index_step()) {
      const Job next = job(index);
      const u32 x = next.first_x + own_x;
      const u32 matrix =
          spec.cluster_parts > 1 ? next.work.batch : next.work.batch * shape_.order.basis.splits + next.work.split;
      const Origin origin{matrix, spec.swap ? next.first_y : x, spec.swap ? x : next.first_y};
      if (index < spec.teams * index_step()) follow_previous_kernel();
      const auto held = store.prepare(origin, storers.thread);

      // A barrier tells only two phases apart, so a team must not wait on the pipeline before its turn.
      if (spec.teams > 1 && index != first_index()) {
        pipeline_.skip(shape_.order[index - index_step()].stages);
        sync_named(turn_barrier + team, consumer_threads);
      }
      Accumulators acc;
      u32 last_slot = 0;
      if constexpr (spec.promotes) {
        multiply_and_promote(acc, next, own_x);
      } else {
        acc.template prepare<Wgmma>();
        last_slot = start_multiplying(acc, next, own_x);
      }
      if (spec.teams > 1 && index + index_step() < shape_.order.count) {
        arrive_named(turn_barrier + 1 - team, consumer_threads);
      }
      if constexpr (spec.promotes) {
        store.write_tables(held, storers.thread);
      } else {
        acc.template wait<Wgmma>();
        pipeline_.release(last_slot);
      }
      if constexpr (spec.sliced)
        redo_non_finite_sums(
            acc, [&](u32 row, u32 col) { return plain_sum(next.work, origin.row + row, origin.col + col); });

      if constexpr (spec.cluster_parts > 1) {
        meet_cluster();  // Every block has left its pipeline, where the receive buffers are.
        cluster_reduction().add_up(acc, shared_base() + consumer * spec.receive_bytes);
      }
      store.template finish<spec.cluster_parts>(acc, origin, storers, part());
      if constexpr (spec.cluster_parts > 1) break;  // Such a launch has a block for every job.
    }
    if constexpr (spec.store.by_tma) storers.acquire();  // Shared memory must outlive TMA's reads.
  }

  /// Of a job's part of the depth, by FFMA.
  TW_DEVICE float plain_sum(Work work, u32 row, u32 col) const {
    if (row >= u32(shape_.m) || col >= u32(shape_.n)) return 0;
    const StatedMatrix& a = parameters_.stated_a;
    const StatedMatrix& b = parameters_.stated_b;
    const int first = work.first_stage * spec.depth;
    return add_plain_products(0, {a.at(work.batch, row, first), a.depth_bytes},
                              {b.at(work.batch, col, first), b.depth_bytes},
                              min_of(work.stages * spec.depth, shape_.k - first));
  }

  /// Sums a slab of this stage from zero, and adds that to `sums`.
  TW_DEVICE void add_slab(float (&sums)[spec.slab_registers], const Job& job, u32 own_x, int slab) const {
    const auto x = [&](int step) { return job.x.step(x_tile(), own_x, slab * slab_rows, step); };
    const auto y = [&](int step, int plane) { return job.y.step(y_tile(plane), 0, 0, step); };
    if constexpr (spec.sliced) {
      SlicedFragments<steps>(x).template add_products<Wgmma>(sums, y, slab);
    } else {
      decltype(x(0)) loaded[steps];
#pragma unroll
      for (int step = 0; step < steps; ++step) loaded[step] = x(step);
      promote_group<Wgmma>(sums, 1, slab, [&](auto& partial) {
#pragma unroll
        for (int step = 0; step < steps; ++step) Wgmma::multiply(partial, loaded[step], y(step, 0), step > 0);
      });
    }
  }

  TW_DEVICE void multiply_and_promote(Accumulators& acc, const Job& job, u32 own_x) {
    acc.clear();
#pragma unroll 1
    for (int stage = 0; stage < job.work.stages; ++stage, pipeline_.next()) {
      pipeline_.wait_until_full();
#pragma unroll
      for (int slab = 0; slab < spec.slabs; ++slab) add_slab(acc.slabs[slab], job, own_x, slab);
      pipeline_.release(pipeline_.slot());
    }
  }

  /// Issues all of a job's instructions, and returns the slot that the last of them are still reading.
  TW_DEVICE u32 start_multiplying(Accumulators& acc, const Job& job, u32 own_x) {
    // One group of instructions runs while the fragments of the next are loaded.
    constexpr int group = spec.x_tile.needs_registers ? steps / 2 : steps;
    u32 previous_slot = 0;
#pragma unroll 1
    for (int stage = 0; stage < job.work.stages; ++stage, pipeline_.next()) {
      pipeline_.wait_until_full();
#pragma unroll
      for (int first = 0; first < steps; first += group) {
        decltype(job.x.step(0, 0, 0, 0)) x[group * spec.slabs];
#pragma unroll
        for (int i = 0; i < group * spec.slabs; ++i) {
          x[i] = job.x.step(x_tile(), own_x, i % spec.slabs * slab_rows, first + i / spec.slabs);
        }
        begin_wgmma_group();
#pragma unroll
        for (int i = 0; i < group * spec.slabs; ++i) {
          const int step = first + i / spec.slabs;
          Wgmma::multiply(acc.slabs[i % spec.slabs], x[i], job.y.step(y_tile(), 0, 0, step), step > 0 || stage > 0);
        }
        commit_wgmma_group();
        wait_for_older_wgmma();
        if (first == 0 && stage > 0) pipeline_.release(previous_slot);
      }
      previous_slot = pipeline_.slot();
    }
    return previous_slot;
  }

  const GemmParameters& parameters_;
  const GemmShape& shape_;
  const TensorMap* tensor_maps_;
  Pipeline<spec.stages, spec.sharers> pipeline_{shared_base() + spec.barriers_offset};
};

}  // namespace tilewright
