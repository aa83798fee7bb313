// Convolution in the `warpgroup` family. A persistent block owns a tile of columns, and its teams of consumers take
// tiles of rows in turns.
//
//   producers                          shared memory                      consumers: warpgroups
//
//   weights --TMA, one thread-------> weight pipeline ----[full]--------------------------+
//             (permutes columns)      or resident: loaded once, with no [empty]           v
//   x --cp.async or TMA, by team----> the team's patch pipeline --[full]--> ldmatrix --> wgmma, tap by tap
//         ^                           a line of padding ------------------> (outside the image)   |
//         +---------[empty]---------- the last tap has been read <--------------------------------+
//                                                                                                 v
//   other blocks of a split --st.async--> receive buffer --[its mbarrier]--------------> accumulators
//   y <--from registers, or through a staging buffer if its rows are ragged---- epilogue <--------+
#pragma once

#include "templates/conv/box_patch.cuh"
#include "templates/conv/output.cuh"
#include "templates/conv/pixel_patch.cuh"
#include "templates/conv/plain_sum.cuh"
#include "templates/conv/raw_patch.cuh"
#include "templates/warpgroup/accumulators.cuh"
#include "templates/warpgroup/cluster_reduction.cuh"
#include "templates/warpgroup/descriptor.cuh"
#include "templates/warpgroup/pipeline.cuh"
#include "templates/warpgroup/sliced_products.cuh"
#include "templates/warpgroup/warp_specialization.cuh"

namespace tilewright {

template <class K, class Wgmma>
class WarpgroupConv {
  static constexpr PatchSpec spec = K::spec;
  static constexpr Type type = K::geometry.type;
  static constexpr bool sliced = K::geometry.sliced;
  static constexpr bool is_tf32 = type == Type::f32 && !sliced;  // TMA rounds the weights, and threads the input.
  struct Store {
    static constexpr StoreSpec value = spec.store;
  };
  using Accumulators =
      WarpgroupAccumulators<Number<type>, spec.slabs, spec.tile_n, 1, false, spec.column_run, widened_shift(type)>;
  using PatchLoader = Either<K::geometry.merges_taps, RawLoader<K>, PixelLoader<K>>;
  using PatchReader = Either<K::geometry.merges_taps, RawReader<K>, PixelReader<K>>;
  using Fragments = Vector[spec.group_taps * spec.slabs][spec.tap_steps];  // Of a group of taps.
  using WeightTile = SharedTile<spec.tile_n, spec.tap_row_bytes>;
  // Quantization is uploaded long before, like the weights; a float bias may be the previous kernel's work.
  static constexpr bool early_columns = spec.epilogue.rule == Rule::requantize;
  using PatchPipeline = Pipeline<spec.patch_stages, 1>;
  using WeightPipeline = Pipeline<spec.weight_stages, 1>;

 public:
  using Maps = TensorMaps<spec.tma ? 2 : 1>;  // The weights, then the input.

  TW_DEVICE WarpgroupConv(const ConvParameters& parameters, const ConvShape& shape, const Maps& tensor_maps)
      : parameters_(parameters), shape_(shape), tensor_maps_(tensor_maps.map) {}

  TW_DEVICE void run() const {
    if (K::geometry.padded && threadIdx.x < warp_threads) {
      store_shared(shared_base() + spec.padding_offset + 4 * threadIdx.x,
                   Bits<4>{padding_of<type>(parameters_.epilogue.scalars)});
    }
    specialize_warps<K, (spec.cluster_parts > 1)>([&](u32 warp) { initialize(warp); },
                                                  [&](u32 consumer) { consume(consumer); },
                                                  [&](u32 warp) { produce(warp); });
  }

 private:
  // Blocks that share a tile of rows are neighbours, so that its patch is read from DRAM once.
  static constexpr u32 tiles_per_group = spec.col_tiles / K::geometry.groups;
  static TW_DEVICE u32 part() { return blockIdx.x % spec.cluster_parts; }
  static TW_DEVICE u32 col_tile() { return blockIdx.x / spec.cluster_parts % spec.col_tiles; }
  static TW_DEVICE u32 group() { return col_tile() / tiles_per_group; }
  static TW_DEVICE u32 first_col() { return col_tile() % tiles_per_group * spec.tile_n; }
  static TW_DEVICE u32 chunk_byte(int chunk) { return (part() * spec.chunks + chunk) * spec.chunk_bytes; }
  TW_DEVICE u32 first_row(u32 team) const {
    return (blockIdx.x / spec.cluster_parts / spec.col_tiles + team * shape_.row_blocks) * spec.tile_m;
  }
  TW_DEVICE u32 row_step() const { return spec.teams * shape_.row_blocks * spec.tile_m; }

  static TW_DEVICE WeightPipeline weight_pipeline() {
    return WeightPipeline(shared_base() + spec.weight_barriers_offset);
  }
  static TW_DEVICE PatchPipeline patch_pipeline(u32 team) {
    return PatchPipeline(shared_base() + spec.patch_barriers_offset + 16 * spec.patch_stages * team);
  }
  static TW_DEVICE u32 patch(u32 team, u32 slot) {
    return shared_base() + spec.patches_offset + (team * spec.patch_stages + slot) * spec.patch.bytes;
  }
  static TW_DEVICE u32 weights(u32 slot, int tap, int plane = 0) {
    return shared_base() + slot * spec.weight_stage_bytes + (plane * spec.group_taps + tap) * spec.tap_bytes;
  }
  static TW_DEVICE ClusterReduction<Store, accumulator_type(type), spec.cluster_parts> cluster_reduction() {
    return {shared_base() + spec.receive_barrier_offset, part()};
  }

  TW_DEVICE void initialize(u32 warp) const {
    constexpr u32 warps = spec.threads / warp_threads;
    if (warp == warps - 1) prefetch_tensor_map(tensor_maps_);
    if (spec.tma && warp == warps - 4) prefetch_tensor_map(tensor_maps_ + 1);
    weight_pipeline().initialize(1, 4 * spec.consumers, warp, warps);
    // The teams' barriers follow one another.
    Pipeline<spec.teams * spec.patch_stages, 1>(shared_base() + spec.patch_barriers_offset)
        .initialize(spec.patch.threads, 4 * spec.warpgroups, warps - 1 - warp, warps);
    if (spec.cluster_parts > 1 && warp == warps / 2) cluster_reduction().initialize(spec.consumers);
  }

  // Weights that are not resident have only one team, so their warp then has no patches to load.
  TW_DEVICE void produce(u32 warp) const {
    if (warp == 3 && elect_one()) load_weights();
    __syncwarp();
    const u32 thread = threadIdx.x % warpgroup_threads;
    prefetch_operands(parameters_, shape_, thread, warpgroup_threads);
    if (spec.epilogue.bias && !early_columns)
      prefetch_share(parameters_.epilogue.bias, K::geometry.k * spec.store.out_bytes, thread, warpgroup_threads);
    const u32 team = warp / ceil_div(spec.patch.threads, warp_threads);
    if (team < spec.teams && (!spec.tma || elect_one())) load_patches(team);
  }

  /// Packed weights do not depend on the previous kernel, so they load while it still runs.
  TW_DEVICE void load_weights() const {
    constexpr int tap_pitch = spec.tap_pitch * spec.widening;
    constexpr int plane_blocks = K::geometry.packed_cols / (4 * spec.column_run);
    const int column_block = int(group() * K::geometry.group_k + first_col()) / (4 * spec.column_run);
    const u32 end_row = spec.resident ? first_row(0) + 1 : shape_.rows;
    WeightPipeline pipeline = weight_pipeline();
#pragma unroll 1
    for (u32 row = first_row(0); row < end_row; row += row_step()) {
#pragma unroll 1
      for (int step = 0; step < spec.chunks * spec.tap_groups; ++step, pipeline.next()) {
        if (spec.resident && step >= spec.weights_in_flight) pipeline.wait_until_landed(spec.weights_in_flight);
        if constexpr (!spec.resident) pipeline.wait_until_empty();
        arrive_expecting(pipeline.full_barrier(), spec.weight_stage_bytes);
        const int first_byte = step % spec.tap_groups * spec.group_taps * tap_pitch +
                               int(chunk_byte(step / spec.tap_groups)) * spec.widening;
#pragma unroll
        for (int byte = 0; byte < spec.group_taps * spec.tap_row_bytes; byte += WeightTile::pitch) {
          const int tap = byte / spec.tap_row_bytes;
#pragma unroll
          for (int plane = 0; plane < K::geometry.weight_planes; ++plane) {
            load_permuted_box(
                weights(pipeline.slot(), tap, plane) + WeightTile::offset(0, 0, 0, byte % spec.tap_row_bytes),
                tensor_maps_, (first_byte + tap * tap_pitch + byte % spec.tap_row_bytes) / (is_tf32 ? 4 : 1),
                column_block + plane * plane_blocks, pipeline.full_barrier());
          }
        }
      }
    }
  }

  TW_DEVICE void load_patches(u32 team) const {
    PatchPipeline pipeline = patch_pipeline(team);
    follow_previous_kernel();
    u32 started = 0;
#pragma unroll 1
    for (u32 row = first_row(team); row < u32(shape_.rows); row += row_step()) {
      const auto loader = loader_for(row);
#pragma unroll 1
      for (int chunk = 0; chunk < spec.chunks; ++chunk, pipeline.next()) {
        // The first patch comes sooner if it has the way to itself.
        if (spec.tma && spec.taps > 1 && spec.patch_stages > 1 && started++ == 1) pipeline.wait_until_landed(1);
        pipeline.wait_until_empty();
        loader.load(patch(team, pipeline.slot()), group(), chunk_byte(chunk), pipeline.full_barrier());
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }

  TW_DEVICE auto loader_for(u32 row) const {
    if constexpr (spec.tma) {
      return BoxLoader<K>{tensor_maps_ + 1, row};
    } else {
      return PatchLoader{parameters_.input, shape_, row, threadIdx.x % spec.patch.threads};
    }
  }

  TW_DEVICE void consume(u32 consumer) const {
    const u32 team = spec.teams == 1 ? 0 : consumer / spec.warpgroups;
    const u32 own_row = consumer % spec.warpgroups * spec.slabs * slab_rows;
    const u32 buffer = shared_base() + spec.buffers_offset + consumer * spec.buffer_bytes;
    const WarpgroupStorers<spec.store.out_bytes> storers{1 + consumer, nullptr};
    ConvOutput<K, Store, Accumulators, spec.keeps_columns, spec.cluster_parts> output(
        parameters_.epilogue, shape_.rows, buffer,
        shared_base() + spec.columns_offset + consumer * spec.store.columns_bytes, part());
    const auto origin = [&](u32 row) { return Origin{group(), row + own_row, first_col()}; };
    Accumulators acc;
    acc.template prepare<Wgmma>();

    if constexpr (!early_columns) follow_previous_kernel();
    output.load_columns(origin(0), storers.thread);
    output.keep_columns(acc, storers);
    if constexpr (early_columns) follow_previous_kernel();

    PatchPipeline patches = patch_pipeline(team);
    WeightPipeline pipeline = weight_pipeline();
#pragma unroll 1
    for (u32 row = first_row(team); row < u32(shape_.rows); row += row_step()) {
      output.start(acc, origin(row));
      output.prefetch(acc, origin(row + row_step()));
      multiply(acc, patches, pipeline, team, row, own_row);
      if constexpr (spec.cluster_parts > 1) cluster_reduction().add_up(acc, buffer);
      if constexpr (sliced) {
        redo_non_finite_sums(acc, [&](u32 down, u32 across) {
          return plain_sum<K>(parameters_, shape_.rows, {group(), row + own_row + down, first_col() + across});
        });
      }
      output.finish(acc, origin(row), storers);
      if constexpr (spec.cluster_parts > 1) break;  // Such a launch has a cluster for every tile.
    }
  }

  TW_DEVICE void multiply(Accumulators& acc, PatchPipeline& patches, WeightPipeline& pipeline, u32 team, u32 row,
                          u32 own_row) const {
    PatchReader rows[spec.slabs];
#pragma unroll
    for (int slab = 0; slab < spec.slabs; ++slab) {
      rows[slab] = {parameters_.input, row, own_row + slab * slab_rows + threadIdx.x / warp_threads % 4 * 16,
                    shape_.rows};
    }
    const bool awaits_weights = !spec.resident || row == first_row(team);
    if constexpr (spec.resident) pipeline = weight_pipeline();
    // Or ptxas would keep the descriptors of all resident weights in registers, from one tile to the next.
    const u32 hidden_zero = spec.resident ? (row >> 31) * vector_bytes : 0;
    if constexpr (sliced) acc.clear();
    u32 previous_slot = 0;
#pragma unroll spec.chunks_per_turn
    for (int chunk = 0; chunk < spec.chunks; ++chunk, patches.next()) {
      patches.wait_until_full();
#pragma unroll
      for (int taps = 0; taps < spec.tap_groups; ++taps, pipeline.next()) {
        if (awaits_weights) pipeline.wait_until_full();  // After the loads below, this would queue behind them.
        Fragments fragments;
        read_group(fragments, rows, patch(team, patches.slot()), taps * spec.group_taps);
        const u32 stage = weights(pipeline.slot(), 0) + hidden_zero;
        const bool add = chunk > 0 || taps > 0;
        if constexpr (sliced) {
          add_sliced_group(acc, fragments, stage, taps);
        } else {
          multiply_group(acc, fragments, stage, add);
        }
        if (taps == spec.tap_groups - 1) patches.release(patches.slot());
        release_weights(pipeline, previous_slot, add);
        previous_slot = pipeline.slot();
      }
      if constexpr (spec.drains_each_chunk && !sliced) wait_for_all_wgmma();
    }
    if constexpr (!sliced) acc.template wait<Wgmma>();
    if constexpr (!sliced && !spec.resident) pipeline.release(previous_slot);
  }

  /// A sliced group has ended by now. Any other is still in flight, so it is the previous one's slot that comes free.
  static TW_DEVICE void release_weights(const WeightPipeline& pipeline, u32 previous_slot, bool has_previous) {
    if constexpr (!sliced) wait_for_older_wgmma();
    if (!spec.resident && (sliced || has_previous)) pipeline.release(sliced ? pipeline.slot() : previous_slot);
  }

  TW_DEVICE void read_group(Fragments& fragments, const PatchReader* rows, u32 patch, int first_tap) const {
#pragma unroll
    for (int i = 0; i < spec.group_taps * spec.slabs; ++i)
      rows[i % spec.slabs].read(fragments[i], patch, shared_base() + spec.padding_offset, first_tap + i / spec.slabs);
    if constexpr (K::geometry.merges_taps) pad(fragments, rows, first_tap);
  }

  TW_DEVICE void pad(Fragments& fragments, const PatchReader* rows, int first_tap) const {
#pragma unroll
    for (int slab = 0; slab < spec.slabs; ++slab) {
      if (!rows[slab].meets_edge()) continue;
#pragma unroll
      for (int tap = 0; tap < spec.group_taps; ++tap)
        rows[slab].pad(fragments[tap * spec.slabs + slab], padding_of<type>(parameters_.epilogue.scalars),
                       first_tap + tap);
    }
  }

  static TW_DEVICE u64 weight_descriptor(u32 stage, int tap, int step) {
    return descriptor<WeightTile, true>(stage, step) + tap * spec.tap_bytes / vector_bytes;
  }

  /// A stage holds the first plane of each tap, and then the second.
  static TW_DEVICE void add_sliced_group(Accumulators& acc, const Fragments& fragments, u32 stage, int nth) {
    const auto y = [&](int i, int plane) {
      return weight_descriptor(stage, plane * spec.group_taps + i / spec.tap_steps, i % spec.tap_steps);
    };
#pragma unroll
    for (int slab = 0; slab < spec.slabs; ++slab) {
      const SlicedFragments<spec.group_taps * spec.tap_steps> x(
          [&](int i) { return fragments[i / spec.tap_steps * spec.slabs + slab][i % spec.tap_steps]; });
      x.template add_products<Wgmma>(acc.slabs[slab], y, nth * spec.slabs + slab);
    }
  }

  static TW_DEVICE void multiply_group(Accumulators& acc, Fragments& fragments, u32 stage, bool add) {
#pragma unroll
    for (int i = 0; i < spec.group_taps * spec.slabs * spec.tap_steps * 4; ++i) {
      u32& reg = fragments[i / 4 / spec.tap_steps][i / 4 % spec.tap_steps].reg[i % 4];
      reg = pinned(is_tf32 ? round_to_tf32(reg) : reg);  // Complete before the group begins.
    }
    begin_wgmma_group();
#pragma unroll
    for (int i = 0; i < spec.group_taps * spec.tap_steps * spec.slabs; ++i) {
      const int slab = i % spec.slabs;
      const int step = i / spec.slabs % spec.tap_steps;
      const int tap = i / spec.slabs / spec.tap_steps;
      Wgmma::multiply(acc.slabs[slab], fragments[tap * spec.slabs + slab][step], weight_descriptor(stage, tap, step),
                      add || i >= spec.slabs);
    }
    commit_wgmma_group();
  }

  const ConvParameters& parameters_;
  const ConvShape& shape_;
  const TensorMap* tensor_maps_;
};

}  // namespace tilewright
