// Stores sums straight from registers. That is the fastest way where a thread holds long runs of neighbouring
// columns, as it does when the weights' columns are permuted. tile_store.cuh describes `Sums`.
//
// `where(i, j)` is the Span of the run that starts at (i, j), with its address counted from the output's start.
#pragma once

#include "templates/epilogue/column_table.cuh"
#include "templates/parts/word.cuh"

namespace tilewright {

/// `S::value` is a StoreSpec. With `Keep`, the columns stay in registers from one tile to the next.
template <class S, class Sums, bool Keep>
class DirectStore {
  static constexpr EpilogueSpec spec = S::value.epilogue;
  static constexpr int runs = Sums::cols / Sums::run;
  static constexpr int run_bytes = packed_bytes(spec.out, Sums::run);
  using Table = ColumnTable<S>;

 public:
  TW_DEVICE DirectStore(const EpilogueArguments& arguments, Table table) : arguments_(arguments), table_(table) {}

  /// Call it once the table is complete.
  TW_DEVICE void keep_columns(const Sums& sums) {
#pragma unroll
    for (int j = 0; j < Sums::cols && Keep; j += Sums::run)
      table_.template read<Sums::run>(columns_ + j, sums.first_col, Sums::col(j));
  }

  /// Starts loading the residuals. Where `Owners` teams hold the same tile, they take turns to own its runs.
  template <int Owners, class Where>
  TW_DEVICE void start(Where where, u32 owner) {
#pragma unroll
    for (int piece = 0; piece < Sums::rows * runs && spec.residual; ++piece) {
      Span span = where(piece / runs, piece % runs * Sums::run);
      span.exists = span.exists && piece % Owners == owner;
      values_[piece] = load_pieces<run_bytes, spec.align_bytes>(arguments_.residual, span);
    }
  }

  template <int Owners, class Where>
  TW_DEVICE void finish(Sums& sums, Where where, u32 owner) {
    // A branch for every run would keep the runs from overlapping. Two paths take registers, which Keep needs.
    if (!Keep && is_usual<EpilogueOf<S>>(arguments_.scalars)) {
      finish_with<EpilogueRule<EpilogueOf<S>, true>, Owners>(sums, where, owner);
    } else {
      finish_with<typename Table::Arithmetic, Owners>(sums, where, owner);
    }
  }

 private:
  template <class Arithmetic, int Owners, class Where>
  TW_DEVICE void finish_with(Sums& sums, Where where, u32 owner) {
    // Taking a long run in parts halves the registers that its columns need.
    constexpr int part = min_of(Sums::run, 8);
    constexpr int part_registers = ceil_div(packed_bytes(spec.out, part), 4);
#pragma unroll
    for (int j = 0; j < Sums::cols; j += part) {
      if constexpr (!Keep) table_.template read<part>(columns_ + j, sums.first_col, Sums::col(j));
#pragma unroll
      for (int i = 0; i < Sums::rows; ++i) {
        const int piece = i * runs + j / Sums::run;
        if (piece % Owners != owner) continue;
        u32* const own = values_[piece].reg + j % Sums::run / part * part_registers;
        Packed<spec.out, part> values;
#pragma unroll
        for (int r = 0; r < part_registers; ++r) values.reg[r] = spec.residual ? own[r] : 0;
        values = apply_to_run<Arithmetic, part>(sums, i, j, columns_ + j, values, arguments_.scalars);
#pragma unroll
        for (int r = 0; r < part_registers; ++r) own[r] = values.reg[r];
        if ((j + part) % Sums::run == 0)
          store_pieces<spec.align_bytes>(arguments_.out, where(i, j + part - Sums::run), values_[piece]);
      }
    }
  }

  const EpilogueArguments& arguments_;
  Table table_;
  typename Table::Column columns_[Sums::cols] = {};
  Bits<run_bytes> values_[Sums::rows * runs] = {};  // Residuals, until results replace them.
};

/// The same for a thread that works alone, on four neighbouring columns. `E::value` is an EpilogueSpec.
template <class E>
class QuadStore {
  using Arithmetic = EpilogueRule<E>;
  static constexpr int bytes = packed_bytes(E::value.out, 4);

 public:
  TW_DEVICE QuadStore(const EpilogueArguments& arguments, u32 batch, u32 col, u32 cols)
      : arguments_(arguments), bytes_(int(min_of(cols - col, 4U)) * bytes_of(E::value.out)) {
#pragma unroll
    for (u32 e = 0; e < 4; ++e) columns_[e] = Arithmetic::column(arguments, batch, min_of(col + e, cols - 1));
  }

  /// Zeros if there is no residual.
  TW_DEVICE Bits<bytes> load_residuals(u64 offset, bool exists = true) const {
    if constexpr (!E::value.residual) return {};
    return load_pieces<bytes, E::value.align_bytes>(arguments_.residual, {offset, bytes_, exists});
  }

  template <class Sum>
  TW_DEVICE void store(const Sum (&sums)[4], Bits<bytes> residuals, u64 offset, bool exists = true) const {
    store_pieces<E::value.align_bytes>(arguments_.out, {offset, bytes_, exists},
                                       Arithmetic::apply(sums, columns_, residuals, arguments_.scalars));
  }

 private:
  const EpilogueArguments& arguments_;
  int bytes_;
  typename Arithmetic::Column columns_[4];
};

}  // namespace tilewright
