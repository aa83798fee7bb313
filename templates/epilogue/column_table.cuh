// Where a thread finds what a rule needs for each column.
#pragma once

#include "templates/epilogue/expression.cuh"

namespace tilewright {

struct Origin {
  u32 batch, row, col;
};

/// For a thread that works alone. `E::value` is an EpilogueSpec.
template <class E>
struct GlobalColumns {
  using Epilogue = E;

  const EpilogueArguments& arguments;
  u32 batch, cols;

  /// Reads `Run` neighbours, from `col + more`. The last column stands in for those behind it.
  template <int Run>
  TW_DEVICE void read(typename EpilogueRule<E>::Column* columns, u32 col, u32 more) const {
#pragma unroll
    for (u32 e = 0; e < Run; ++e)
      columns[e] = EpilogueRule<E>::column(arguments, batch, min_of(col + more + e, cols - 1));
  }
};

/// A tile's columns in shared memory, as an array for each register of a Column. `S::value` is a StoreSpec.
template <class S>
class ColumnTable {
  static constexpr StoreSpec spec = S::value;

 public:
  struct Epilogue {
    static constexpr EpilogueSpec value = spec.epilogue;
  };
  using Arithmetic = EpilogueRule<Epilogue>;
  using Column = typename Arithmetic::Column;

  TW_DEVICE explicit ColumnTable(u32 address) : address_(address) {}

  /// Called by all storers, which must synchronize before they read.
  TW_DEVICE void load(const EpilogueArguments& arguments, const OutputShape& shape, Origin origin, u32 thread) const {
#pragma unroll
    for (int first = 0; first < spec.cols && spec.column_fields != 0; first += spec.threads) {
      const u32 col = own_column(first, thread);
      write(col, fetch(arguments, shape, origin, col));
    }
  }

  /// The steps of load(). The last column stands in for those behind it.
  static TW_DEVICE u32 own_column(int first, u32 thread) { return min_of<u32>(first + thread, spec.cols - 1); }

  static TW_DEVICE Column fetch(const EpilogueArguments& arguments, const OutputShape& shape, Origin origin, u32 col) {
    const u32 existing = origin.batch * shape.batch_columns + min_of(origin.col + col, u32(shape.cols - 1));
    return Arithmetic::column(arguments, origin.batch, existing);
  }

  TW_DEVICE void write(u32 col, Column column) const {
#pragma unroll
    for (int field = 0; field < spec.column_fields; ++field) {
      store_shared(address_ + field * spec.field_bytes + column_place(col), Bits<4>{column.reg[field]});
    }
  }

  /// Reads `Run` neighbours, from `col + more`. The two have no bit in common, and `more` is a constant.
  template <int Run>
  TW_DEVICE void read(Column* columns, u32 col, u32 more) const {
    constexpr int together = min_of(Run, 4);
#pragma unroll
    for (int i = 0; i < spec.column_fields * Run; i += together) {
      const int field = i / Run;
      const auto values = load_shared<4 * together>(address_ + column_place(col) + field * spec.field_bytes +
                                                    column_place(more + i % Run));
#pragma unroll
      for (int e = 0; e < together; ++e) columns[i % Run + e].reg[field] = values.reg[e];
    }
  }

 private:
  u32 address_;
};

/// Applies the rule to `Count` neighbouring accumulators from (i, j). `values` is what for_rule() gave.
template <class Arithmetic, int Count, class Accumulators, class Residuals, class Values>
TW_DEVICE auto apply_to_run(Accumulators& acc, int i, int j, const typename Arithmetic::Column* columns,
                            Residuals residuals, const Values& values) {
  decltype(acc.at(0, 0)) run[Count];
#pragma unroll
  for (int e = 0; e < Count; ++e) run[e] = acc.at(i, j + e);
  return Arithmetic::apply(run, columns, residuals, values);
}

}  // namespace tilewright
