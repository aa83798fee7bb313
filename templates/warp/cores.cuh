// One warp's share of a tile: its fragments, its multiplication and its accumulators, on tensor cores or on scalar
// ones. Both lay their lanes out as 8 rows by 4 columns, and both are `Accumulators` for a TileStore.
#pragma once

#include "templates/epilogue/column_table.cuh"
#include "templates/parts/fragment.cuh"
#include "templates/ptx/mma.cuh"
#include "templates/warp/tile_copy.cuh"

namespace tilewright {

/// The parts of `K::spec`, a WarpSpec, as types.
template <class K>
struct WarpParts {
  struct A {
    static constexpr StageTile value = K::spec.a_tile;
  };
  struct B {
    static constexpr StageTile value = K::spec.b_tile;
  };
  struct Store {
    static constexpr StoreSpec value = K::spec.store;
  };
};

/// Where a warp, and each lane's accumulators, lie in the tile.
template <class K>
struct WarpPlace {
  static constexpr int rows = K::spec.warp_m / 8;
  static constexpr int cols = K::spec.warp_n / 4;
  static constexpr int run = K::spec.column_run;
  static constexpr u32 row(int i) { return 8 * i; }
  static constexpr u32 col(int j) { return spread(4, run, j, 0); }

  u32 warp = K::spec.warps == 1 ? 0 : threadIdx.x / warp_threads;
  u32 warp_row = warp % K::spec.warps_m * K::spec.warp_m;
  u32 warp_col = warp / K::spec.warps_m * K::spec.warp_n;
  // Shared memory serves a wide load in half the time if lanes 1 or 2 apart read the same address. A scalar core that
  // reads a K-major A needs that time, so the lowest bit of its lanes counts rows, and the next one columns.
  static constexpr bool interleaved = !K::spec.tensor_cores && K::spec.a.k_major;
  static constexpr u32 lane_with_row(u32 row) { return interleaved ? row / 2 * 8 + row % 2 : 4 * row; }
  u32 first_row = interleaved ? threadIdx.x % warp_threads / 8 * 2 + threadIdx.x % 2 : threadIdx.x % warp_threads / 4;
  u32 first_col = threadIdx.x / (interleaved ? 2 : 1) % 4 * run;

  // Where the warp's part of the tile at `tile` starts, and its share of shared memory once the mainloop has ended.
  TW_DEVICE Origin origin(Origin tile) const { return {tile.batch, tile.row + warp_row, tile.col + warp_col}; }
  TW_DEVICE u32 staging() const { return shared_base() + warp * K::spec.store.piece_bytes; }
  TW_DEVICE u32 columns() const { return shared_base() + K::spec.columns_offset + warp * K::spec.store.columns_bytes; }
};

template <class K>
class TensorCore : public WarpPlace<K> {
  static constexpr WarpSpec spec = K::spec;
  static constexpr int down = spec.warp_m / 16;
  static constexpr int across = spec.warp_n / 16;
  static constexpr bool in_f16 = sums_in_f16(spec.instruction);
  using Sums = Either<in_f16, u32[2], Number<spec.type>[4]>;  // Of one instruction.

 public:
  struct Fragments {
    Vector a[down], b[across];
  };

  TW_DEVICE void load(Fragments& fragments, u32 a_tile, u32 b_tile, int step) const {
    load_side<typename WarpParts<K>::A, Side::first>(fragments.a, a_tile, this->warp_row, step);
    load_side<typename WarpParts<K>::B, Side::second>(fragments.b, b_tile, this->warp_col, step);
  }

  TW_DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int nibble = 0; nibble < (spec.unpacks ? 2 : 1); ++nibble) {
#pragma unroll
      for (int j = 0; j < 2 * across; ++j) {
        const Vector b = operand<Side::second>(fragments.b[j / 2], nibble);
#pragma unroll
        for (int turn = 0; turn < down; ++turn) {
          const int i = j % 2 == 0 ? turn : down - 1 - turn;  // Back and forth, to reuse operand registers.
          add_products(acc_[i][j], operand<Side::first>(fragments.a[i], nibble), b.reg[j % 2 * 2],
                       b.reg[j % 2 * 2 + 1]);
        }
      }
    }
  }

  TW_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < spec.accumulator_registers; ++i) {
      constexpr int count = in_f16 ? 2 : 4;
      acc_[i / count % down][i / count / down][i % count] = 0;
    }
  }

  TW_DEVICE Number<spec.type> at(int i, int j) const {
    // A transposed fragment gives its columns to its two instructions alternately.
    const int half = spec.b_tile.run == 1 ? j / 2 % 2 : j % 2;
    const int element = spec.b_tile.run == 1 ? j % 2 : j / 2 % 2;
    const Sums& sums = acc_[i / 2][j / 4 * 2 + half];
    if constexpr (in_f16) {
      return from_bits<Type::f16>(Bits<4>{sums[i % 2]}, element);
    } else if constexpr (spec.unpacks) {
      return sums[i % 2 * 2 + element] >> widened_shift(spec.type);
    } else {
      return sums[i % 2 * 2 + element];
    }
  }

 private:
  template <class T, Side Which, int Count>
  static TW_DEVICE void load_side(Vector (&fragments)[Count], u32 tile, u32 first, int step) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      fragments[i] =
          load_fragment<StageLayout<T>, spec.element_bytes, T::value.operand.k_major, Which>(tile, first, 16 * i, step);
    }
  }

  /// Unpacked inputs fill the low halves of their bytes. Weights fill the high halves, where they keep their sign.
  template <Side Which>
  static TW_DEVICE Vector operand(Vector fragment, int nibble) {
    if constexpr (spec.instruction == Instruction::mma_tf32) {
#pragma unroll
      for (u32& reg : fragment.reg) reg = round_to_tf32(reg);
    } else if constexpr (spec.unpacks) {
#pragma unroll
      for (u32& reg : fragment.reg)
        reg = Which == Side::first ? reg >> 4 * nibble & 0x0f0f0f0f : reg << 4 * (1 - nibble) & 0xf0f0f0f0;
    }
    return fragment;
  }

  static TW_DEVICE void add_products(Sums& sums, Vector a, u32 b0, u32 b1) {
    if constexpr (in_f16) {
      mma_in_f16<spec.instruction>(sums, a, b0, b1);
    } else if constexpr (spec.unpacks) {
      mma<spec.instruction, Type::u8>(sums, a, b0, b1);
    } else {
      mma<spec.instruction, spec.type>(sums, a, b0, b1);
    }
  }

  Sums acc_[down][2 * across] = {};
};

/// For fp8: the tensor cores' accumulators hold only what has been multiplied since the last promote().
template <class K>
class PromotingCore : public TensorCore<K> {
  using Partial = TensorCore<K>;

 public:
  TW_DEVICE void promote() {
#pragma unroll
    for (int i = 0; i < Partial::rows; ++i) {
#pragma unroll
      for (int j = 0; j < Partial::cols; ++j) sums_[i][j] += Partial::at(i, j);
    }
    Partial::clear();
  }

  TW_DEVICE float at(int i, int j) const { return sums_[i][j]; }

 private:
  float sums_[Partial::rows][Partial::cols] = {};
};

/// Multiplies a register of depth at a time: one f32, two 16-bit floats, or four bytes by dp4a.
template <class K>
class ScalarCore : public WarpPlace<K> {
  static constexpr WarpSpec spec = K::spec;
  static constexpr int down = spec.warp_m / 8;
  static constexpr int across = spec.warp_n / 4;
  static constexpr int units = spec.step_bytes / 4;
  static constexpr int per_unit = 4 / spec.element_bytes;

 public:
  struct Fragments {
    u32 a[units][down], b[units][across];
  };

  TW_DEVICE void load(Fragments& fragments, u32 a_tile, u32 b_tile, int step) const {
    load_side<typename WarpParts<K>::A, 8>(fragments.a, a_tile, this->warp_row, this->first_row, step);
    load_side<typename WarpParts<K>::B, 4>(fragments.b, b_tile, this->warp_col, this->first_col / this->run, step);
  }

  TW_DEVICE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int unit = 0; unit < units; ++unit) {
#pragma unroll
      for (int i = 0; i < down; ++i) {
#pragma unroll
        for (int turn = 0; turn < across; ++turn) {
          const int j = i % 2 == 0 ? turn : across - 1 - turn;  // Back and forth, to reuse operand registers.
          add_products(acc_[i][j], fragments.a[unit][i], fragments.b[unit][j]);
        }
      }
    }
  }

  TW_DEVICE Number<spec.type> at(int i, int j) const { return acc_[i][j]; }

 private:
  template <class T, int Lanes, int Count>
  static TW_DEVICE void load_side(u32 (&fragments)[units][Count], u32 tile, u32 first, u32 lane, int step) {
    using Tile = StageLayout<T>;
#pragma unroll
    for (int i = 0; i < Count; i += T::value.run) {
      if constexpr (T::value.operand.k_major) {
        const Bits<8> pair = load_shared<8>(Tile::address(tile, first + lane, 0, i * Lanes, step * 8));
        fragments[0][i] = pair.reg[0];
        fragments[1][i] = pair.reg[1];
      } else {
        constexpr int bytes = 4 * spec.element_bytes;
        constexpr int depth = units * per_unit;
        Bits<bytes> rows[depth];
#pragma unroll
        for (int k = 0; k < depth; ++k) {
          rows[k] = load_shared<bytes>(tile + Tile::offset(0, (first + 4 * lane) * spec.element_bytes, step * depth + k,
                                                           i * Lanes * spec.element_bytes));
        }
#pragma unroll
        for (int e = 0; e < 4 * units; ++e) {
          fragments[e / 4][i + e % 4] = gather_column<spec.element_bytes>(rows + e / 4 * per_unit, e % 4);
        }
      }
    }
  }

  static TW_DEVICE void add_products(Number<spec.type>& sum, u32 a, u32 b) {
    if constexpr (spec.instruction == Instruction::dp4a) {
      sum = dot_bytes<spec.type>(a, b, sum);
    } else {
#pragma unroll
      for (int e = 0; e < per_unit; ++e) {
        sum = fmaf(from_bits<spec.type>(Bits<4>{a}, e), from_bits<spec.type>(Bits<4>{b}, e), sum);
      }
    }
  }

  Number<spec.type> acc_[down][across] = {};
};

/// A warp as the `Storers` of a store.
struct WarpStorers {
  u32 thread = threadIdx.x % warp_threads;
  static TW_DEVICE void sync() { __syncwarp(); }
};

template <class K>
TW_DEVICE auto make_core() {
  if constexpr (is_fp8(K::spec.type)) {
    return PromotingCore<K>{};
  } else if constexpr (K::spec.tensor_cores) {
    return TensorCore<K>{};
  } else {
    return ScalarCore<K>{};
  }
}

}  // namespace tilewright
