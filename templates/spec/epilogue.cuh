// What happens to accumulators on their way to the output: the rule, its arguments and the staging buffer.
#pragma once

#include "templates/spec/base.cuh"

namespace tilewright {

/// `exact` keeps the sum's own type: it serves s32 outputs and the parts of a split sum.
enum class Rule { linear, exact, requantize, expression };

/// Whether an activation does no more than bound its argument.
constexpr bool is_clamp(Activation activation) {
  return activation == Activation::none || activation == Activation::relu || activation == Activation::relu6;
}

/// How an expression's operand reaches a thread. A `residual` is the first full operand that has the output's type.
enum class LeafKind { scalar, row, col, full, residual, table };

struct Leaf {
  LeafKind kind;
  Type type;
  int index;  // Among those of its kind.
};

/// What an expression asks of its kernel. Without one, all is 0.
struct ExpressionSpec {
  bool dequantizes = false;  // Its `acc` is scaled by a Channel.
  int operands = 0;
  int scalars = 0, rows = 0, cols = 0, fulls = 0;  // Its leaves of each kind.
  int full_bytes = 0;                              // Of one element of all those `fulls`.
  int column_values = 0;                           // That are derived from the cols.
  int instructions = 0;                            // For one element.
  int working_registers = 0;
  constexpr bool operator==(const ExpressionSpec&) const = default;
};

/// A full operand has the output's strides, in elements. This is its alignment where the output has `align_bytes`.
constexpr int full_align_bytes(Type type, Type out, int align_bytes) {
  return max_of(min_of(align_bytes, align_bytes * bytes_of(type) / bytes_of(out)), bytes_of(type));
}

struct EpilogueSpec {
  Rule rule;
  Type out;
  bool bias, residual, intermediate;
  Activation activation;
  int align_bytes;            // Every row of the output starts and ends on a multiple of this, at most 16.
  bool sums_weights = false;  // There is no room for the sums that WeightSums would point to.
  ExpressionSpec expression = {};
};

constexpr int channel_fields = 3;

/// The registers that a rule needs for each column.
constexpr int column_fields_of(EpilogueSpec epilogue) {
  if (epilogue.rule == Rule::requantize) return channel_fields;
  return (epilogue.bias ? 1 : 0) + (epilogue.expression.dequantizes ? channel_fields : 0) + epilogue.expression.cols;
}

/// Those of the OperandRegisters for `elements` elements in `rows` rows.
constexpr int operand_registers(ExpressionSpec expression, int rows, int elements) {
  return expression.scalars + rows * expression.rows + ceil_div(elements * expression.full_bytes, 4);
}

/// What an expression takes beside the accumulators, if a thread has loaded so many elements and columns for it.
constexpr int expression_registers(EpilogueSpec epilogue, int rows, int elements, int columns) {
  if (epilogue.rule != Rule::expression) return 0;
  return operand_registers(epilogue.expression, rows, elements) +
         columns * (column_fields_of(epilogue) + epilogue.expression.column_values) +
         (epilogue.residual ? ceil_div(elements * bytes_of(epilogue.out), 4) : 0) +
         epilogue.expression.working_registers;
}

/// The same in a TileStore, which loads a few runs at a time.
constexpr int staged_expression_registers(EpilogueSpec epilogue) { return expression_registers(epilogue, 4, 8, 4); }

/// Stores accumulators as they are, in aligned rows.
constexpr EpilogueSpec partial_sums_spec(Type input) {
  return {Rule::exact, accumulator_type(input), false, false, false, Activation::none, vector_bytes, false, {}};
}

/// Whether a convolution's output leaves through shared memory, because its rows are too ragged to store directly.
constexpr bool stages_output(EpilogueSpec epilogue) { return epilogue.align_bytes < 8 && !is_nibble(epilogue.out); }

/// In a ColumnTable. The gaps keep lanes that hold long runs on different banks.
constexpr u32 column_place(u32 col) { return 4 * col + col / 32 * vector_bytes; }

/// A warp or a warpgroup stores its tile of accumulators in pieces, each staged in shared memory as rows of the output.
struct StoreBasis {
  EpilogueSpec epilogue;
  int threads, rows, cols, piece_rows, piece_cols;
  int row_run;  // Staged row 8 i + g is row spread(8, row_run, i, g) of the piece.
  bool by_tma;
  // What the rule needs for each column and row waits in registers during the multiplication, so nothing waits for it.
  bool holds_tables = false;
};

struct StoreSpec : StoreBasis {
  constexpr explicit StoreSpec(StoreBasis basis) : StoreBasis(basis) {}

  int out_bytes = bytes_of(epilogue.out);
  int column_fields = column_fields_of(epilogue);
  int field_bytes = int(column_place(round_up(cols, 32)));
  int used_row_bytes = piece_cols * out_bytes;
  int align_bytes = power_of_two_in(used_row_bytes, epilogue.align_bytes);
  int pieces_down = rows / piece_rows;
  int pieces_across = cols / piece_cols;
  int pieces = pieces_down * pieces_across;
  // TMA writes whole panels. Threads read along rows, which is free of bank conflicts in wide panels only.
  int row_bytes = by_tma ? used_row_bytes
                         : round_up(used_row_bytes, used_row_bytes > 64   ? 128
                                                    : used_row_bytes > 32 ? 64
                                                                          : 32);
  int piece_bytes = round_up(piece_rows * row_bytes, 1024);
  // Where rows are staged out of order, a TMA box is eight of them, and steps over the others.
  int box_rows = row_run == 1 ? piece_rows : 8;
  // A table of an expression's row operands, if there is one, follows that of the columns.
  int row_fields = holds_tables ? epilogue.expression.rows : 0;
  int rows_offset = column_fields * field_bytes;
  int columns_bytes = rows_offset + row_fields * rows * 4;
  int held_registers =
      holds_tables ? column_fields * ceil_div(cols, threads) + row_fields * ceil_div(rows, threads) : 0;
};

/// The quantization of one output channel, as it lies in device memory.
struct alignas(16) Channel {
  int int_bias;
  float scale, float_bias;
};

/// Values that may change with every run.
struct Scalars {
  float alpha = 1;
  float beta = 1;  // The residual's factor, which quantized arithmetic calls gamma.
  float intermediate_ratio = 1;
  int input_zero = 0, output_zero = 0, residual_zero = 0, intermediate_zero = 0;
  int low = 0, high = 0;
};

/// Where requantization finds the sum of each column's weights, which the input's zero point multiplies.
struct WeightSums {
  u64 sums;  // int32 [batch][columns]. The other fields serve a kernel that has to sum the weights itself.
  u64 weights;
  i64 batch_bytes, column_bytes, depth_bytes;
  int depth, batch_columns;
};

struct OutputShape {
  int rows, cols;
  Strides strides;
  int batch_columns = 0;  // How far the bias moves on from one matrix to the next,
  int batch_rows = 0;     // and how far an expression's row operands do.
};

struct EpilogueArguments {
  u64 out, bias, residual, channels;
  Scalars scalars;
  WeightSums weight_sums;
  u64 operands[max_expression_operands];  // Of an expression, by their position.
};

}  // namespace tilewright
