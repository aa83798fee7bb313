// The rule of a problem that has an epilogue expression, and the registers that hold its operands.
//
// A col operand is a field of the rule's Column. The first full operand of the output's type travels as a residual
// does. Each thread loads the others from global memory, for its own elements.
#pragma once

#include "templates/epilogue/operations.cuh"
#include "templates/parts/vector.cuh"

namespace tilewright {

/// A kernel's generated source defines it. `leaves` has a Leaf for each operand, and value(acc, operands, tables)
/// computes one element from the operands' values and addresses, which are in the same order.
template <class E>
struct Formula;

template <class E, int Position>
struct LeafAt {
  static constexpr int position = Position;
  static constexpr Type type = Formula<E>::leaves[Position].type;
  static constexpr int index = Formula<E>::leaves[Position].index;
};

/// Calls `visit` with the LeafAt of each operand of one kind. `E::value` is an EpilogueSpec.
template <class E, LeafKind Kind, int Position = 0, class Visit>
TW_DEVICE void for_each_leaf(Visit visit) {
  if constexpr (Position < E::value.expression.operands) {
    if constexpr (Formula<E>::leaves[Position].kind == Kind) visit(LeafAt<E, Position>{});
    for_each_leaf<E, Kind, Position + 1>(visit);
  }
}

/// What a thread has loaded for `Rows` rows and for `Runs` runs of `Run` neighbours. The values stay as bits until
/// they are used, so nothing waits for a load before then.
template <class E, int Rows, int Runs, int Run>
class OperandRegisters {
  static constexpr ExpressionSpec spec = E::value.expression;
  static constexpr Type out = E::value.out;

 public:
  /// The operands of the neighbours in one row, from element `first` of a run.
  struct Neighbours {
    const EpilogueArguments& arguments;
    const OperandRegisters& registers;
    int row, run, first;

    TW_DEVICE void read(float (&operands)[max_expression_operands], int e) const {
      for_each_leaf<E, LeafKind::scalar>(
          [&]<class L>(L) { operands[L::position] = float(from_bits<L::type>(registers.scalars_[L::index])); });
      for_each_leaf<E, LeafKind::row>(
          [&]<class L>(L) { operands[L::position] = float(from_bits<L::type>(registers.rows_[row][L::index])); });
      for_each_leaf<E, LeafKind::full>([&]<class L>(L) {
        operands[L::position] = float(from_bits<L::type>(registers.fulls_[run][L::index], first + e));
      });
    }
  };

  TW_DEVICE void load_scalars(const EpilogueArguments& arguments) {
    for_each_leaf<E, LeafKind::scalar>(
        [&]<class L>(L) { scalars_[L::index] = load_element<L::type>(arguments.operands[L::position], 0); });
  }

  /// `number` counts the output's rows across all of its matrices or images.
  TW_DEVICE void load_row(const EpilogueArguments& arguments, int row, u64 number, bool exists) {
    for_each_leaf<E, LeafKind::row>([&]<class L>(L) {
      rows_[row][L::index] = load_element<L::type>(arguments.operands[L::position], number, exists);
    });
  }

  /// From a table in shared memory, whose fields are `field_bytes` apart.
  TW_DEVICE void read_row(int row, u32 address, int field_bytes) {
    for_each_leaf<E, LeafKind::row>(
        [&]<class L>(L) { rows_[row][L::index] = load_shared<4>(address + L::index * field_bytes); });
  }

  /// `span` is the run's place in the output.
  TW_DEVICE void load_run(const EpilogueArguments& arguments, int run, Span span) {
    for_each_leaf<E, LeafKind::full>([&]<class L>(L) {
      constexpr int bytes = bytes_of(L::type);
      const Span own{span.address / bytes_of(out) * bytes, span.bytes / bytes_of(out) * bytes, span.exists};
      fulls_[run][L::index] =
          resized<4 * Run>(load_pieces<Run * bytes, full_align_bytes(L::type, out, E::value.align_bytes)>(
              arguments.operands[L::position], own));
    });
  }

  /// The last argument of a rule's apply(): Neighbours for an expression, and else the Scalars.
  TW_DEVICE decltype(auto) for_rule(const EpilogueArguments& arguments, int row, int run, int first = 0) const {
    if constexpr (E::value.rule == Rule::expression) {
      return Neighbours{arguments, *this, row, run, first};
    } else {
      return (arguments.scalars);
    }
  }

 private:
  Bits<4> scalars_[max_of(spec.scalars, 1)];
  Bits<4> rows_[spec.rows == 0 ? 1 : Rows][max_of(spec.rows, 1)];
  Bits<4 * Run> fulls_[spec.fulls == 0 ? 1 : Runs][max_of(spec.fulls, 1)];
};

template <class E, bool Usual>
struct EpilogueRule<E, Usual, Rule::expression> {
  static constexpr Type out = E::value.out;
  static constexpr bool dequantizes = E::value.expression.dequantizes;
  static constexpr int first_field = dequantizes ? channel_fields : 0;
  using Requantize = EpilogueRule<E, false, Rule::requantize>;
  using Column = Bits<4 * max_of(column_fields_of(E::value), 1)>;  // A Channel if it dequantizes, then each col as f32.

  static TW_DEVICE Column column(const EpilogueArguments& arguments, u32 batch, u32 col) {
    Column column{};
    if constexpr (dequantizes) column = resized<sizeof(Column)>(Requantize::column(arguments, batch, col));
    for_each_leaf<E, LeafKind::col>([&]<class L>(L) {
      const Bits<4> bits = load_element<L::type>(arguments.operands[L::position], col);
      column.reg[first_field + L::index] = __float_as_uint(float(from_bits<L::type>(bits)));
    });
    return column;
  }

  template <class Accumulator, int Run, class Neighbours>
  static TW_DEVICE ElementBits<out, Run> apply(const Accumulator (&acc)[Run], const Column* columns,
                                               ElementBits<out, Run> residuals, const Neighbours& neighbours) {
    float results[Run];
#pragma unroll
    for (int e = 0; e < Run; ++e) {
      float operands[max_expression_operands] = {};
      neighbours.read(operands, e);
      for_each_leaf<E, LeafKind::col>(
          [&]<class L>(L) { operands[L::position] = from_bits<Type::f32>(columns[e], first_field + L::index); });
      for_each_leaf<E, LeafKind::residual>(
          [&]<class L>(L) { operands[L::position] = float(from_bits<L::type>(residuals, e)); });
      results[e] = Formula<E>::value(value_of(acc[e], columns[e]), operands, neighbours.arguments.operands);
    }
    if constexpr (is_float(out)) {
      return to_bits<out>(results);
    } else {
      const auto steps_of = [&](int e) { return results[e] - float(quantized_min(out)); };
      ElementBits<out, Run> codes;
#pragma unroll
      for (int i = 0; i < int(sizeof(codes)) / 4; ++i)
        codes.reg[i] = packed_steps<out, Run>(i, steps_of) ^ sign_bits_of(out);
      return codes;
    }
  }

 private:
  template <class Accumulator>
  static TW_DEVICE float value_of(Accumulator acc, const Column& column) {
    if constexpr (dequantizes) {
      return Requantize::dequantized(acc, resized<4 * channel_fields>(column));
    } else {
      return float(acc);
    }
  }
};

}  // namespace tilewright
