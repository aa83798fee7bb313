// The kernel of all glue. A thread takes one run of the output: it reads the input there or reduces a window of it,
// applies the epilogue, and stores the results.
//
// `K` has the types `in` and `out`, the length of a `run`, the number of the epilogue's `operands`, and whether it is
// `windowed`, `takes_max` and `takes_root`. `K::access_bytes` has the widest access that each tensor's runs allow, or 0
// where their elements are no neighbours.
#pragma once

#include "templates/epilogue/expression.cuh"
#include "templates/spec/glue.cuh"

namespace tilewright {

template <class K>
class GlueThread {
 public:
  using Run = float[K::run];

  TW_DEVICE explicit GlueThread(const GlueParameters& parameters)
      : parameters_(parameters), block_runs_(K::windowed ? glue_threads / parameters.parts : glue_threads) {
    u32 rest = blockIdx.x * block_runs_ + threadIdx.x % block_runs_;
    exists_ = rest < parameters.runs;
#pragma unroll
    for (int axis = 0; axis < max_glue_axes; ++axis) {
      if (axis >= parameters.axes) break;
      place_[axis] = parameters.by_size[axis].remainder(rest);
      rest = parameters.by_size[axis].quotient(rest);
    }
    place_[0] *= K::run;
  }

  TW_DEVICE void work() const {
    follow_previous_kernel();
    Run acc;
    if constexpr (K::windowed) {
      if constexpr (K::takes_max && !is_float(K::in) && K::access_bytes[glue_input] > 0) {
        find_largest_codes(acc);
      } else {
        reduce_part(acc);
      }
      join_parts(acc);
    } else {
      load<K::in, glue_input>(acc, offset_in(glue_input), exists_);
    }
    if (!exists_ || part() != 0) return;

    Run operands[max_expression_operands] = {};
    load_operands(operands);
    Run results;
#pragma unroll
    for (int e = 0; e < K::run; ++e) {
      float own[max_expression_operands];
#pragma unroll
      for (int position = 0; position < max_expression_operands; ++position) own[position] = operands[position][e];
      results[e] = Formula<K>::value(K::takes_root ? sqrtf(acc[e]) : acc[e], own, parameters_.addresses);
    }
    store(results);
  }

 private:
  TW_DEVICE u32 part() const { return threadIdx.x / block_runs_; }

  TW_DEVICE u32 offset_in(int tensor) const {
    u32 offset = 0;
#pragma unroll
    for (int axis = 0; axis < max_glue_axes; ++axis) offset += place_[axis] * parameters_.strides[tensor][axis];
    return offset;
  }

  /// `steps` has four codes, counted from the lowest. A byte becomes the last bits of 2^23, because a conversion would
  /// run at an eighth of the rate.
  template <Type T>
  static TW_DEVICE float value_of_code(u32 steps, int byte) {
    return __uint_as_float(__byte_perm(0x4b000000, steps, 0x3004 + byte)) - float((1 << 23) - quantized_min(T));
  }

  template <Type T, int Tensor>
  TW_DEVICE void load(Run& values, u32 offset, bool wanted) const {
    constexpr int access_bytes = K::access_bytes[Tensor];
    constexpr int run_bytes = K::run * bytes_of(T);
    const u64 address = parameters_.addresses[Tensor];
    if constexpr (access_bytes == 0) {
#pragma unroll
      for (int e = 0; e < K::run; ++e)
        values[e] = float(from_bits<T>(load_element<T>(address, offset + e * parameters_.strides[Tensor][0], wanted)));
    } else {
      const auto bits = load_pieces<run_bytes, access_bytes>(address, {u64{offset} * bytes_of(T), run_bytes, wanted});
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        if constexpr (is_float(T)) {
          values[e] = from_bits<T>(bits, e);
        } else {
          values[e] = value_of_code<T>(bits.reg[e / 4] ^ sign_bits_of(T), e % 4);
        }
      }
    }
  }

  template <int Position = 0>
  TW_DEVICE void load_operands(Run (&operands)[max_expression_operands]) const {
    if constexpr (Position < K::operands) {
      constexpr Leaf leaf = Formula<K>::leaves[Position];
      if constexpr (leaf.kind == LeafKind::scalar) {
        const auto value = float(from_bits<leaf.type>(load_element<leaf.type>(parameters_.addresses[Position], 0)));
#pragma unroll
        for (float& each : operands[Position]) each = value;
      } else if constexpr (leaf.kind != LeafKind::table) {
        load<leaf.type, Position>(operands[Position], offset_in(Position), true);
      }
      load_operands<Position + 1>(operands);
    }
  }

  template <int Count>
  static TW_DEVICE ElementBits<K::out, Count> bits_of_results(const float (&results)[Count]) {
    if constexpr (is_float(K::out)) {
      return to_bits<K::out>(results);
    } else {
      ElementBits<K::out, Count> codes;
      const auto above_lowest = [&](int e) { return results[e] - float(quantized_min(K::out)); };
#pragma unroll
      for (int i = 0; 4 * i < Count; ++i)
        codes.reg[i] = packed_steps<K::out, Count>(i, above_lowest) ^ sign_bits_of(K::out);
      return codes;
    }
  }

  TW_DEVICE void store(const Run& results) const {
    constexpr int access_bytes = K::access_bytes[glue_output];
    constexpr int bytes = bytes_of(K::out);
    const u64 first = parameters_.addresses[glue_output] + u64{offset_in(glue_output)} * bytes;
    if constexpr (access_bytes == 0) {
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        const float alone[] = {results[e]};
        store_global(first + u64{parameters_.strides[glue_output][0]} * e * bytes, bits_of_results(alone));
      }
    } else {
      store_pieces<access_bytes>(first, {0, K::run * bytes}, bits_of_results(results));
    }
  }

  static TW_DEVICE float joined(float a, float b) { return K::takes_max ? operations::max(a, b) : a + b; }

  /// What a window without a tap gives: minus infinity, or zero.
  static TW_DEVICE float nothing() { return K::takes_max ? __uint_as_float(0xff800000) : 0; }

  /// Calls `visit(offset, is_read, weight)`. The threads of a window take its taps in turns.
  template <class Visit>
  TW_DEVICE void for_each_tap(Visit visit) const {
    const WindowAxis& rows = parameters_.rows;
    const WindowAxis& cols = parameters_.cols;
    const auto tap_of = [&](const WindowAxis& axis, u32 output, u32 nth) {
      return load_global<window_tap_bytes>(axis.taps + (u64{output} * axis.count + nth) * window_tap_bytes);
    };
    const u32 image = offset_in(glue_input);
#pragma unroll 4
    for (u32 tap = part(); tap < rows.count * cols.count; tap += parameters_.parts) {
      const auto row = tap_of(rows, place_[2], parameters_.by_col_taps.quotient(tap));
      const auto col = tap_of(cols, place_[1], parameters_.by_col_taps.remainder(tap));
      visit(image + row.reg[0] * rows.stride + col.reg[0] * cols.stride,
            exists_ && int(row.reg[0]) >= 0 && int(col.reg[0]) >= 0,
            K::takes_max ? 1 : from_bits<Type::f32>(row, 1) * from_bits<Type::f32>(col, 1));
    }
  }

  TW_DEVICE void reduce_part(Run& acc) const {
#pragma unroll
    for (float& each : acc) each = nothing();
    for_each_tap([&](u32 offset, bool is_read, float weight) {
      Run values;
      load<K::in, glue_input>(values, offset, is_read);
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        const float value = values[e] - parameters_.zero_point;
        if constexpr (K::takes_max || is_float(K::in)) {
          acc[e] = joined(acc[e], is_read ? value * weight : nothing());
        } else {
          acc[e] = fmaf(value, is_read ? weight : 0, acc[e]);  // A code is finite, whatever was loaded.
        }
      }
    });
  }

  /// As reduce_part(), in a quarter of the instructions: of two words, the larger has the larger top byte.
  TW_DEVICE void find_largest_codes(Run& acc) const {
    u32 largest[K::run] = {};
    bool has_read = false;
    for_each_tap([&](u32 offset, bool is_read, float /*weight*/) {
      const auto bits = load_pieces<K::run, K::access_bytes[glue_input]>(parameters_.addresses[glue_input],
                                                                         {offset, K::run, is_read});
      has_read = has_read || is_read;
#pragma unroll
      for (int e = 0; e < K::run; ++e) {
        const u32 steps = is_read ? bits.reg[e / 4] ^ sign_bits_of(K::in) : 0;
        largest[e] = max_of(largest[e], steps << (24 - e % 4 * 8));
      }
    });
#pragma unroll
    for (int e = 0; e < K::run; ++e)
      acc[e] = has_read ? value_of_code<K::in>(largest[e], 3) - parameters_.zero_point : nothing();
  }

  /// Halves the parts until the first has the whole. A thread writes its place in shared memory at most once.
  TW_DEVICE void join_parts(Run& acc) const {
    const auto place_of = [](u32 thread, int e) { return shared_base() + 4 * (e * glue_threads + thread); };
    for (u32 half = parameters_.parts / 2; half > 0; half /= 2) {
      if (part() >= half && part() < 2 * half) {
#pragma unroll
        for (int e = 0; e < K::run; ++e) store_shared(place_of(threadIdx.x, e), Bits<4>{__float_as_uint(acc[e])});
      }
      __syncthreads();  // The lower half reads what the upper half has stored.
      if (part() < half) {
#pragma unroll
        for (int e = 0; e < K::run; ++e)
          acc[e] = joined(acc[e], from_bits<Type::f32>(load_shared<4>(place_of(threadIdx.x + half * block_runs_, e))));
      }
    }
  }

  const GlueParameters& parameters_;
  u32 block_runs_;
  u32 place_[max_glue_axes] = {};  // Of the run's first element.
  bool exists_;
};

}  // namespace tilewright
