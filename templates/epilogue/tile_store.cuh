// Stores a tile of accumulators: applies the rule in registers, stages the results, and writes them as rows.
//
// `Accumulators` describes the grid of accumulators that one thread holds: its size (`rows`, `cols`), the values
// (`at`), how many columns are neighbours (`run`), and their places, as a part that depends on the thread (`first_row`,
// `first_col`) plus a constant one (`row(i)`, `col(j)`). Rows count in staged order.
// `Storers` are the threads that hold the tile. The type gives `thread` and `sync()`; one that stores by TMA also has
// `acquire()`, `publish()` and `write()`.
#pragma once

#include "templates/epilogue/column_table.cuh"
#include "templates/parts/staging.cuh"

namespace tilewright {

/// `S::value` is a StoreSpec.
template <class S>
class TileStore {
  using Table = ColumnTable<S>;
  using Epilogue = typename Table::Epilogue;
  static constexpr StoreSpec spec = S::value;
  static constexpr int out_bytes = spec.out_bytes;
  using Tile = SharedTile<spec.piece_rows, spec.row_bytes>;

 public:
  TW_DEVICE TileStore(const EpilogueArguments& arguments, const OutputShape& shape, u32 buffer, u32 columns)
      : arguments_(arguments), shape_(shape), buffer_(buffer), columns_(columns), rows_(columns + spec.rows_offset) {}

  /// One thread's share of the tables of columns and rows.
  struct Held {
    typename Table::Column columns[ceil_div(spec.cols, spec.threads)];
    Bits<4> rows[ceil_div(spec.rows, spec.threads)][max_of(spec.row_fields, 1)];
  };

  /// Fetches what finish() will need. Call it before the multiplication, which then hides the latency. With
  /// `holds_tables`, the result goes to write_tables() after the multiplication.
  TW_DEVICE Held prepare(Origin origin, u32 thread) const {
    Held held{};
    if constexpr (spec.holds_tables) {
      held = fetch_tables(origin, thread);
    } else {
      columns_.load(arguments_, shape_, origin, thread);
    }
    if constexpr (spec.epilogue.residual)
      prefetch(rectangle(arguments_.residual, origin, spec.rows, spec.cols), thread);
    if constexpr (spec.epilogue.rule == Rule::expression) prefetch_operands(origin, thread);
    return held;
  }

  TW_DEVICE void write_tables(const Held& held, u32 thread) const {
#pragma unroll
    for (int i = 0; i * spec.threads < spec.cols; ++i)
      columns_.write(Table::own_column(i * spec.threads, thread), held.columns[i]);
#pragma unroll
    for (int i = 0; i * spec.threads < spec.rows; ++i) {
      const u32 row = i * spec.threads + thread;
#pragma unroll
      for (int field = 0; field < spec.row_fields; ++field) {
        if (row < spec.rows) store_shared(rows_ + 4 * (field * spec.rows + row), held.rows[i][field]);
      }
    }
  }

  /// Where `Owners` blocks hold the same tile, block `owner` stores every Owners-th piece.
  template <int Owners = 1, class Accumulators, class Storers>
  TW_DEVICE void finish(Accumulators& acc, Origin tile, const Storers& storers, u32 owner = 0) const {
    using Mover = Staging<Tile, spec.threads, spec.row_run, spec.align_bytes>;
#pragma unroll
    for (int piece = 0; piece < spec.pieces; ++piece) {
      const Origin origin{tile.batch, tile.row + piece / spec.pieces_across * spec.piece_rows,
                          tile.col + piece % spec.pieces_across * spec.piece_cols};
      if (piece % Owners != owner || origin.row >= u32(shape_.rows) || origin.col >= u32(shape_.cols)) continue;
      if constexpr (spec.by_tma) storers.acquire();
      storers.sync();  // The previous piece has left the buffer, and the columns have arrived.
      if constexpr (spec.epilogue.residual) {
        Mover::fill(buffer_, rectangle(arguments_.residual, origin, spec.piece_rows, spec.piece_cols), storers.thread);
        storers.sync();
      }
      stage(acc, origin, piece / spec.pieces_across, piece % spec.pieces_across);
      if constexpr (spec.by_tma) storers.publish();
      storers.sync();
      if constexpr (spec.by_tma) {
        storers.template write<Tile, spec.row_run, spec.box_rows>(buffer_, origin);
      } else {
        Mover::drain(buffer_, rectangle(arguments_.out, origin, spec.piece_rows, spec.piece_cols), storers.thread);
      }
    }
  }

 private:
  static TW_DEVICE void prefetch(Rectangle tile, u32 thread) {
    for (int row = int(thread); row < tile.rows; row += spec.threads) {
      for (int byte = 0; byte < tile.row_bytes; byte += 128) {
        prefetch_to_l2(tile.address + row * tile.pitch_bytes + byte);
      }
    }
  }

  TW_DEVICE Held fetch_tables(Origin origin, u32 thread) const {
    Held held{};
#pragma unroll
    for (int i = 0; i * spec.threads < spec.cols; ++i)
      held.columns[i] = Table::fetch(arguments_, shape_, origin, Table::own_column(i * spec.threads, thread));
#pragma unroll
    for (int i = 0; i * spec.threads < spec.rows; ++i) {
      const u32 row = min_of(origin.row + i * spec.threads + thread, u32(shape_.rows - 1));
      for_each_leaf<Epilogue, LeafKind::row>([&]<class L>(L) {
        held.rows[i][L::index] = load_element<L::type>(arguments_.operands[L::position], row_number(origin.batch, row));
      });
    }
    return held;
  }

  TW_DEVICE void prefetch_operands(Origin origin, u32 thread) const {
    const Rectangle tile = rectangle(0, origin, spec.rows, spec.cols);
    for_each_leaf<Epilogue, LeafKind::row>([&]<class L>(L) {
      constexpr int bytes = bytes_of(L::type);
      const u64 first = arguments_.operands[L::position] + row_number(origin.batch, origin.row) * bytes;
      if constexpr (!spec.holds_tables) prefetch({first, 32, ceil_div(tile.rows * bytes, 32), bytes}, thread);
    });
    for_each_leaf<Epilogue, LeafKind::full>([&]<class L>(L) {
      const auto scaled = [](auto bytes) { return bytes / out_bytes * bytes_of(L::type); };
      prefetch({arguments_.operands[L::position] + scaled(tile.address), scaled(tile.pitch_bytes), tile.rows,
                scaled(tile.row_bytes)},
               thread);
    });
  }

  TW_DEVICE u64 row_number(u32 batch, u32 row) const { return u64{batch} * u32(shape_.batch_rows) + row; }

  /// For `Count` of the thread's columns in a piece, from its accumulator (i, first). `down` pieces lie above it.
  template <int Count, class Operands, class Accumulators>
  TW_DEVICE void load_operands(Operands& operands, const Accumulators& acc, Origin piece, int down, int i,
                               int first) const {
    const u32 staged_row = acc.first_row + Accumulators::row(i);
    const u32 row_in_piece = spread(8, spec.row_run, staged_row / 8, staged_row % 8);
    const u32 row = piece.row + row_in_piece;
    const bool exists = row < u32(shape_.rows);
    if (first == 0 && i == 0) operands.load_scalars(arguments_);
    if constexpr (spec.holds_tables) {
      if (first == 0) operands.read_row(i, rows_ + 4 * (down * spec.piece_rows + row_in_piece), 4 * spec.rows);
    } else {
      if (first == 0) operands.load_row(arguments_, i, row_number(piece.batch, row), exists);
    }
    const u32 first_col = piece.col + acc.first_col;
    const u64 address = shape_.strides.offset(piece.batch, row) + u64{first_col} * out_bytes;
    const int bytes = clamp_to(int(shape_.cols - first_col), 0, spec.piece_cols) * out_bytes;
#pragma unroll
    for (int j = 0; j < Count; j += Accumulators::run) {
      const int more = int(Accumulators::col(first + j)) * out_bytes;
      operands.load_run(arguments_, j / Accumulators::run, {address + more, bytes - more, exists});
    }
  }

  /// Writes this thread's results for one piece into the buffer, over their residuals.
  template <class Accumulators>
  TW_DEVICE void stage(Accumulators& acc, Origin origin, int down, int across) const {
    constexpr int rows = Accumulators::rows / spec.pieces_down;
    constexpr int cols = Accumulators::cols / spec.pieces_across;
    constexpr int run = Accumulators::run;
    // Loads cannot pass stores to shared memory, so they are made in batches of several runs.
    constexpr int batch = max_of(run, power_of_two_in(cols, spec.column_fields > 1 ? 4 : 8));
    OperandRegisters<Epilogue, rows, batch / run, run> operands;
#pragma unroll
    for (int first = 0; first < cols; first += batch) {
      typename Table::Column columns[batch] = {};
#pragma unroll
      for (int j = 0; j < batch; j += run)
        columns_.template read<run>(columns + j, acc.first_col, Accumulators::col(across * cols + first + j));
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        const auto place = [&](int j) {
          return buffer_ + Tile::offset(acc.first_row, acc.first_col * out_bytes, Accumulators::row(i),
                                        Accumulators::col(first + j) * out_bytes);
        };
        if constexpr (spec.epilogue.rule == Rule::expression)
          load_operands<batch>(operands, acc, origin, down, i, first);
        Bits<run * out_bytes> residuals[batch / run] = {};
#pragma unroll
        for (int j = 0; j < batch && spec.epilogue.residual; j += run) {
          residuals[j / run] = load_shared<run * out_bytes>(place(j));
        }
#pragma unroll
        for (int j = 0; j < batch; j += run) {
          store_shared(place(j), apply_to_run<typename Table::Arithmetic, run>(
                                     acc, down * rows + i, across * cols + first + j, columns + j, residuals[j / run],
                                     operands.for_rule(arguments_, i, j / run)));
        }
      }
    }
  }

  TW_DEVICE Rectangle rectangle(u64 base, Origin origin, int rows, int cols) const {
    return {.address = base + shape_.strides.offset(origin.batch, origin.row) + u64{origin.col} * out_bytes,
            .pitch_bytes = shape_.strides.row_bytes,
            .rows = min_of(rows, int(shape_.rows - origin.row)),
            .row_bytes = clamp_to(int(shape_.cols - origin.col), 0, cols) * out_bytes};
  }

  const EpilogueArguments& arguments_;
  const OutputShape& shape_;
  u32 buffer_;
  Table columns_;
  u32 rows_;
};

}  // namespace tilewright
