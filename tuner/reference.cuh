// The reference that every kernel is checked against, and the data that it is checked on.
//
// It shares no code with the product: it addresses single elements by their strides, decodes number formats by
// hand, and follows docs/arithmetic.md and docs/epilogues.md from the numbers that a user gives. The structs are for
// the host as well.
#ifndef TILEWRIGHT_TUNER_REFERENCE_CUH
#define TILEWRIGHT_TUNER_REFERENCE_CUH

#include "tilewright/types.hpp"

namespace tilewright::reference {

using Index = long long;
using Pointer = unsigned long long;

constexpr int block_threads = 256;
constexpr int tile_size = 64;
constexpr unsigned char poison = 0xff;  // As any float type, a NaN.

/// A batch of matrices. Steps count elements.
struct Tensor {
  Pointer address;
  Type type;
  Index count, rows, cols;
  Index matrix_step, row_step, col_step;
  Index block_step = 0;         // If not 0, columns come in blocks of 64, this far apart.
  bool signed_nibbles = false;  // u4 stands for s4.
};

/// How a matrix of windows is cut from a tensor of images, whose rows are pixels and whose columns are channels.
struct Windows {
  struct Direction {
    Index size, outputs, filter, stride, dilation, pad;
  };
  Direction y, x;
  Index channels;                   // Of one group, or 0 if the tensor is the matrix itself.
  Pointer table = 0;                // If there is one, it lists each window's rows, with -1 for none.
  bool channels_outermost = false;  // With a table: the depth counts (channel, offset).
  bool transposed = false;          // With a table: a window is a column, so the sum runs over the windows.
};

/// Gives every element a random value that depends on its offset and `seed` alone, and is not zero if it is a
/// float. Floats are uniform in (-1, 1) or, if `coarse`, one of -1, -0.5, 0.5 and 1, whose sums are exact.
struct Fill {
  Tensor tensor;
  unsigned seed;
  bool coarse;
};

/// sums[matrix][row][col] = sum over k of (a[row, k] - a_zero) * b[k, col], as f32 or s32. With `windows`, a matrix
/// is a group, a row is an output pixel, and k counts (filter row, filter column, channel).
struct Multiply {
  Tensor a, b, sums;
  Windows windows;
  int a_zero;
};

/// real = scale * (code - zero_point)
struct ScaleAndZero {
  float scale;
  int zero_point;
};

/// A model's numbers for one output column.
struct ColumnNumbers {
  float weight_scale, float_bias;
  int int_bias;
};

/// A Quantization, with nothing worked out.
struct ModelNumbers {
  ScaleAndZero input, output, residual, intermediate;
  Pointer columns;
  int low, high;  // Any int's range, unless the user narrowed it.
};

constexpr int step_slots = 16;  // More than the largest tree needs.

/// A node of an epilogue expression. It reads its arguments from slots, and writes its result to one.
struct Step {
  Operation operation;
  int result;
  int arguments[3];
  float number;
  Type type;       // Of quantize's codes.
  Tensor operand;  // Or a lookup's table.
};

struct Verdict {
  unsigned long long wrong, strays;
  Index first_wrong;
  double got, wanted;
};

/// Compares `out` with what the sums should have become, and poisons each element once it has been read.
struct Compare {
  Tensor out, bias, residual;  // The last two have no address if they do not exist.
  Pointer sums, verdict;
  bool integer_sums, intermediate;
  Activation activation;
  float sum_tolerance, alpha, beta;
  ModelNumbers model;
  Pointer steps;  // If there are any, they are the epilogue.
  Index step_count;
};

/// Counts the 8-byte words that are not poison.
struct FindStrays {
  Pointer address, verdict;
  Index words;
};

#ifdef __CUDA_ARCH__

inline Index offset_of(const Tensor& tensor, Index matrix, Index row, Index col) {
  const Index across = tensor.block_step == 0 ? col * tensor.col_step : col / 64 * tensor.block_step + col % 64;
  return matrix * tensor.matrix_step + row * tensor.row_step + across;
}

inline Index offset_of(const Tensor& tensor, Index element) {
  return offset_of(tensor, element / tensor.cols / tensor.rows, element / tensor.cols % tensor.rows,
                   element % tensor.cols);
}

template <class T>
T& at(Pointer address, Index offset) {
  return reinterpret_cast<T*>(address)[offset];
}

/// Moved to where an f32 has them, its exponent and mantissa are 2^120 too small. All ones is NaN.
inline float from_e4m3(unsigned bits) {
  if ((bits & 0x7f) == 0x7f) return __uint_as_float(0x7fc00000);
  return __uint_as_float((bits & 0x80) << 24 | (bits & 0x7f) << 20) * 0x1p120F;
}

template <class T>
T read(const Tensor& tensor, Index offset) {
  if (tensor.type == Type::s8) return T(at<signed char>(tensor.address, offset));
  if (tensor.type == Type::u8) return T(at<unsigned char>(tensor.address, offset));
  if (tensor.type == Type::u4) {
    const int nibble = at<unsigned char>(tensor.address, offset / 2) / (offset % 2 == 0 ? 1 : 16) % 16;
    return T(tensor.signed_nibbles && nibble > 7 ? nibble - 16 : nibble);
  }
  if (tensor.type == Type::s32) return T(at<int>(tensor.address, offset));
  if (tensor.type == Type::f32) return T(at<float>(tensor.address, offset));
  if (tensor.type == Type::e4m3) return T(from_e4m3(at<unsigned char>(tensor.address, offset)));
  const unsigned bits = at<unsigned short>(tensor.address, offset);
  if (tensor.type == Type::bf16) return T(__uint_as_float(bits << 16));
  // Moved to where an f32 has them, an f16's exponent and mantissa are 2^112 too small.
  const unsigned magnitude = (bits & 0x7fff) << 13;
  const float value =
      (bits & 0x7c00) == 0x7c00 ? __uint_as_float(magnitude | 0x7f800000) : __uint_as_float(magnitude) * 0x1p112F;
  return T((bits & 0x8000) != 0 ? -value : value);
}

/// Does nothing for u4, whose bytes two threads share.
inline void write_bits(const Tensor& tensor, Index offset, unsigned bits) {
  if (tensor.type == Type::u4) return;
  if (tensor.type == Type::s8 || tensor.type == Type::u8 || tensor.type == Type::e4m3) {
    at<unsigned char>(tensor.address, offset) = bits;
  } else if (tensor.type == Type::f16 || tensor.type == Type::bf16) {
    at<unsigned short>(tensor.address, offset) = bits;
  } else {
    at<unsigned>(tensor.address, offset) = bits;
  }
}

inline Index first_element() { return Index{blockIdx.x} * block_threads + threadIdx.x; }
inline Index element_step() { return Index{gridDim.x} * block_threads; }

inline unsigned random_bits(Type type, Index offset, unsigned seed, bool coarse) {
  unsigned long long hash = (offset + 1 + (Index{seed} << 48)) * 0x9e3779b97f4a7c15ULL;
  hash = (hash ^ hash >> 31) * 0xbf58476d1ce4e5b9ULL;
  hash = (hash ^ hash >> 29) * 0x94d049bb133111ebULL;
  if (type == Type::s8 || type == Type::u8) return hash >> 56;
  if (type == Type::s32) return int(hash >> 44) - (1 << 19);
  const float magnitude = coarse ? float((hash >> 62 & 1) + 1) / 2 : float((hash >> 39 & 0xffffff) | 1) * 0x1p-24F;
  const unsigned sign = unsigned(hash >> 63) << 31;
  if (type == Type::f32) return sign | __float_as_uint(magnitude);
  if (type == Type::bf16) return (sign | __float_as_uint(magnitude)) >> 16;
  if (type == Type::e4m3) return sign >> 24 | __float_as_uint(fmaxf(magnitude, 0x1p-9F) * 0x1p-120F) >> 20;
  return sign >> 16 | __float_as_uint(magnitude * 0x1p-112F) >> 13;
}

extern "C" __global__ void reference_fill(const Fill fill) {
  const Tensor& tensor = fill.tensor;
  for (Index i = first_element(); i < tensor.count * tensor.rows * tensor.cols; i += element_step()) {
    const Index offset = offset_of(tensor, i);
    write_bits(tensor, offset, random_bits(tensor.type, offset, fill.seed, fill.coarse));
  }
}

inline float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }
inline int multiply_add(int a, int b, int sum) { return a * b + sum; }

/// Padding counts as the zero point.
template <class T>
T left_factor(const Multiply& job, Index matrix, Index row, Index k) {
  const auto& [y, x, channels, table, channels_outermost, transposed] = job.windows;
  if (channels == 0) return read<T>(job.a, offset_of(job.a, matrix, row, k)) - job.a_zero;
  if (table != 0) {
    const Index volume = (transposed ? job.sums.rows : job.b.rows) / channels;
    const Index window = transposed ? k : row;
    const Index within = transposed ? row : k;
    const int input = at<int>(table, window * volume + (channels_outermost ? within % volume : within / channels));
    const Index channel = channels_outermost ? within / volume : within % channels;
    return input < 0 ? 0 : read<T>(job.a, offset_of(job.a, 0, input, channel));
  }
  const Index in_y = row / x.outputs % y.outputs * y.stride - y.pad + k / channels / x.filter * y.dilation;
  const Index in_x = row % x.outputs * x.stride - x.pad + k / channels % x.filter * x.dilation;
  if (in_y < 0 || in_y >= y.size || in_x < 0 || in_x >= x.size) return 0;
  return read<T>(job.a, offset_of(job.a, row / x.outputs / y.outputs, in_y * x.size + in_x,
                                  matrix * channels + k % channels)) -
         job.a_zero;
}

// Each thread keeps 4 x 4 sums of a 64 x 64 tile.
template <class T>
void multiply_tile(const Multiply& job, Index matrix, Index first_row, Index first_col) {
  constexpr int depth = 16;
  __shared__ T a[depth][tile_size + 1];
  __shared__ T b[depth][tile_size + 1];
  const int across = int(threadIdx.x % 16);
  const int down = int(threadIdx.x / 16);
  T sums[4][4] = {};
  for (Index first_k = 0; first_k < job.b.rows; first_k += depth) {
    const Index k = first_k + across;
    for (int i = down; i < tile_size; i += 16) {
      const bool in_a = k < job.b.rows && first_row + i < job.sums.rows;
      const bool in_b = k < job.b.rows && first_col + i < job.b.cols;
      a[across][i] = in_a ? left_factor<T>(job, matrix, first_row + i, k) : 0;
      b[across][i] = in_b ? read<T>(job.b, offset_of(job.b, matrix, k, first_col + i)) : 0;
    }
    __syncthreads();
    for (int step = 0; step < depth; ++step) {
      for (int i = 0; i < 16; ++i) {
        sums[i / 4][i % 4] = multiply_add(a[step][down + i / 4 * 16], b[step][across + i % 4 * 16], sums[i / 4][i % 4]);
      }
    }
    __syncthreads();
  }
  for (int i = 0; i < 16; ++i) {
    const Index row = first_row + down + i / 4 * 16;
    const Index col = first_col + across + i % 4 * 16;
    if (row < job.sums.rows && col < job.b.cols)
      at<T>(job.sums.address, offset_of(job.sums, matrix, row, col)) = sums[i / 4][i % 4];
  }
}

extern "C" __global__ void reference_multiply(const Multiply job) {
  const Index down = (job.sums.rows + tile_size - 1) / tile_size;
  const Index across = (job.b.cols + tile_size - 1) / tile_size;
  for (Index tile = blockIdx.x; tile < job.sums.count * down * across; tile += gridDim.x) {
    const Index row = tile / across % down * tile_size;
    const Index col = tile % across * tile_size;
    if (job.sums.type == Type::s32) {
      multiply_tile<int>(job, tile / across / down, row, col);
    } else {
      multiply_tile<float>(job, tile / across / down, row, col);
    }
  }
}

inline double activated(Activation activation, double v) {
  if (activation == Activation::relu) return fmax(v, 0.0);
  if (activation == Activation::relu6) return fmin(fmax(v, 0.0), 6.0);
  if (activation == Activation::gelu) return v * erfc(-v / sqrt(2.0)) / 2;
  if (activation == Activation::silu) return v / (1 + exp(-v));
  return v;
}

struct Expectation {
  double value, tolerance;
};

/// For a float output: one rounding to its type, and f32 arithmetic on terms of size `scale`.
inline Expectation rounded(const Compare& job, double v, double scale, double sum_tolerance) {
  const double value = activated(job.activation, v);
  const double half_unit = job.out.type == Type::bf16 ? 0x1p-8 : job.out.type == Type::f16 ? 0x1p-11 : 0x1p-24;
  return {value, half_unit * fabs(value) + 1.2 * (sum_tolerance + 0x1p-21 * scale) + 0x1p-24};
}

/// The code of `v`, which counts steps from the zero point.
inline float quantized(float v, int zero_point, Type type) {
  const float code = rintf(v) + float(zero_point);
  if (type == Type::s8) return fminf(fmaxf(code, -128), 127);
  return fminf(fmaxf(code, 0), type == Type::u8 ? 255 : 15);
}

inline Expectation requantized(const Compare& job, int sum, Index col, float residual) {
  const ModelNumbers& model = job.model;
  const ColumnNumbers column = at<ColumnNumbers>(model.columns, col);
  const float step = job.intermediate ? model.intermediate.scale : model.output.scale;
  float v = fmaf(float(Index{sum} + column.int_bias), model.input.scale * column.weight_scale / step,
                 column.float_bias / step);
  if (job.intermediate) {
    const int zero_point = model.intermediate.zero_point;
    v = (quantized(v, zero_point, job.out.type) - float(zero_point)) * (step / model.output.scale);
  }
  if (job.residual.address != 0)
    v = fmaf(model.residual.scale / model.output.scale, residual - float(model.residual.zero_point), v);
  const bool approximated = job.activation == Activation::gelu || job.activation == Activation::silu;
  if (job.out.type == Type::f16 || job.out.type == Type::bf16 || job.out.type == Type::f32)
    return rounded(job, v, approximated ? fabsf(v) : 0, 0);

  if (job.activation == Activation::relu || job.activation == Activation::relu6) v = fmaxf(v, 0);
  if (job.activation == Activation::relu6) v = fminf(v, 6 / model.output.scale);
  return {fminf(fmaxf(quantized(v, model.output.zero_point, job.out.type), float(model.low)), float(model.high)), 0};
}

// An expression is evaluated on ranges, each of which holds all that a right kernel may have computed. A range that
// may have left f32 is unknown, as is all that follows from it, and any result passes.

struct Range {
  double low, high;
};

constexpr double largest_f32 = 0x1.fffffep127;
constexpr double unknown_bound = 0x1p200;

inline double magnitude_of(Range range) { return fmax(fabs(range.low), fabs(range.high)); }
inline bool is_known(Range range) { return range.low >= -largest_f32 && range.high <= largest_f32; }

/// By so many units in the last place, and by what is lost where small values count as zero.
inline Range widened(Range range, double units, double absolute = 0) {
  const double error = units * 0x1p-23 * magnitude_of(range) + absolute + 0x1p-125;
  return {range.low - error, range.high + error};
}

inline Range product_of(Range a, Range b) {
  return {fmin(fmin(a.low * b.low, a.low * b.high), fmin(a.high * b.low, a.high * b.high)),
          fmax(fmax(a.low * b.low, a.low * b.high), fmax(a.high * b.low, a.high * b.high))};
}

inline Range quotient_of(Range a, Range b) {
  if (b.low <= 0 && b.high >= 0) return {-unknown_bound, unknown_bound};
  return widened(product_of(a, {1 / b.high, 1 / b.low}), 2);
}

inline double function_of(Operation operation, double x) {
  const double hard = fmin(fmax(x + 3, 0.0), 6.0) / 6;
  if (operation == Operation::exp) return exp(x);
  if (operation == Operation::tanh) return fabs(x) < 0x1p-20 ? x : 1 - 2 / (exp(2 * x) + 1);
  if (operation == Operation::sigmoid) return 1 / (1 + exp(-x));
  if (operation == Operation::hardsigmoid) return hard;
  if (operation == Operation::hardswish) return x * hard;
  if (operation == Operation::gelu_tanh) return x / (1 + exp(-2 * 0.7978845608028654 * (x + 0.044715 * x * x * x)));
  return activated(operation == Operation::gelu ? Activation::gelu : Activation::silu, x);
}

/// For a function that only rises.
inline Range rising(Operation operation, Range x) {
  return {function_of(operation, x.low), function_of(operation, x.high)};
}

/// For one that is like relu, but dips below 0. None is steeper than 1.5, and far below 0 all are flat.
inline Range dipping(Operation operation, Range x) {
  const double middle = function_of(operation, (x.low + x.high) / 2);
  const double reach = x.high < -100 ? 0 : 1.5 * (x.high - x.low) / 2;
  return widened({middle - reach, middle + reach}, 8, 0x1p-20);
}

inline Range codes_of(Range x, Range scale, Range zero_point, Type type) {
  const Range steps = quotient_of(x, scale);
  if (!is_known(steps)) return steps;
  return {quantized(float(rint(steps.low) + rint(zero_point.low)), 0, type),
          quantized(float(rint(steps.high) + rint(zero_point.high)), 0, type)};
}

inline Range entries_of(const Tensor& table, Range codes) {
  Range entries{unknown_bound, -unknown_bound};
  for (int code = int(codes.low); code <= int(codes.high); ++code) {
    const auto entry = read<double>(table, code < 0 ? code + 256 : code);
    entries = {fmin(entries.low, entry), fmax(entries.high, entry)};
  }
  return entries;
}

inline Range applied(const Step& step, Range a, Range b, Range c) {
  const auto least = [](Range x, Range y) { return Range{fmin(x.low, y.low), fmin(x.high, y.high)}; };
  const auto greatest = [](Range x, Range y) { return Range{fmax(x.low, y.low), fmax(x.high, y.high)}; };
  const auto sum = [](Range x, Range y) { return widened({x.low + y.low, x.high + y.high}, 1); };
  const auto negated = [](Range x) { return Range{-x.high, -x.low}; };
  const Range zero{0, 0};
  // clang-format off
  switch (step.operation) {
    case Operation::add:         return sum(a, b);
    case Operation::subtract:    return sum(a, negated(b));
    case Operation::multiply:    return widened(product_of(a, b), 1);
    case Operation::divide:      return quotient_of(a, b);
    case Operation::negate:      return negated(a);
    case Operation::fma:         return sum(product_of(a, b), c);
    case Operation::min:         return least(a, b);
    case Operation::max:         return greatest(a, b);
    case Operation::clamp:       return least(greatest(a, b), c);
    case Operation::abs:         return greatest(greatest(a, negated(a)), zero);
    case Operation::relu:        return greatest(a, zero);
    case Operation::relu6:       return least(greatest(a, zero), {6, 6});
    case Operation::leaky_relu:  return sum(greatest(a, zero), product_of(least(a, zero), b));
    case Operation::exp:         return widened(rising(step.operation, a), 4 + fmin(magnitude_of(a), 100.0));
    case Operation::tanh:        return widened(rising(step.operation, a), 32);
    case Operation::sigmoid:
    case Operation::hardsigmoid: return widened(rising(step.operation, a), 4, 0x1p-22);
    case Operation::quantize:    return codes_of(a, b, c, step.type);
    case Operation::dequantize:  return widened(product_of(sum(a, negated(c)), b), 1);
    case Operation::lookup:      return entries_of(step.operand, a);
    default:                     return dipping(step.operation, a);
  }
  // clang-format on
}

/// Without a Quantization, the model's numbers change nothing.
inline Range sum_at(const Compare& job, Index element) {
  if (!job.integer_sums) {
    const double sum = at<float>(job.sums, element);
    return {sum - job.sum_tolerance, sum + job.sum_tolerance};
  }
  const ColumnNumbers column = at<ColumnNumbers>(job.model.columns, element % job.out.cols);
  const double sum = fmaf(float(Index{at<int>(job.sums, element)} + column.int_bias),
                          job.model.input.scale * column.weight_scale, column.float_bias);
  return {sum, sum};
}

inline double leaf_at(const Compare& job, const Step& step, Index element) {
  if (step.operation == Operation::number) return step.number;
  if (step.operation == Operation::scalar) return read<double>(step.operand, 0);
  if (step.operation == Operation::row) return read<double>(step.operand, element / job.out.cols);
  if (step.operation == Operation::col) return read<double>(step.operand, element % job.out.cols);
  return read<double>(step.operand, offset_of(step.operand, element));
}

inline Expectation evaluated(const Compare& job, Index element) {
  Range slots[step_slots];
  for (Index i = 0; i < job.step_count; ++i) {
    const Step& step = at<Step>(job.steps, i);
    Range& result = slots[step.result];
    if (step.operation == Operation::acc) {
      result = sum_at(job, element);
    } else if (step.operation <= Operation::full) {
      result.low = result.high = leaf_at(job, step, element);
    } else {
      result = applied(step, slots[step.arguments[0]], slots[step.arguments[1]], slots[step.arguments[2]]);
    }
    if (!is_known(result)) return {0, unknown_bound};
  }
  const Range range = slots[0];
  const Expectation exact{(range.low + range.high) / 2, (range.high - range.low) / 2};
  if (job.out.type != Type::f16 && job.out.type != Type::bf16 && job.out.type != Type::f32) return exact;
  if (magnitude_of(range) > (job.out.type == Type::f16 ? 65504 : 0x1.fep127)) return {0, unknown_bound};
  return {exact.value, exact.tolerance + rounded(job, magnitude_of(range), 0, 0).tolerance};
}

inline Expectation expected(const Compare& job, Index element) {
  if (job.step_count != 0) return evaluated(job, element);
  const Index col = element % job.out.cols;
  const double bias = job.bias.address == 0 ? 0 : read<double>(job.bias, col);
  const double residual = job.residual.address == 0 ? 0 : read<double>(job.residual, offset_of(job.residual, element));
  if (!job.integer_sums) {
    const double product = double{job.alpha} * at<float>(job.sums, element);
    return rounded(job, product + bias + job.beta * residual, fabs(product) + fabs(bias) + fabs(job.beta * residual),
                   fabsf(job.alpha) * job.sum_tolerance);
  }
  const int sum = at<int>(job.sums, element);
  if (job.out.type == Type::s32) return {activated(job.activation, sum + bias + residual), 0};
  return requantized(job, sum, col, float(residual));
}

extern "C" __global__ void reference_compare(const Compare job) {
  auto& verdict = at<Verdict>(job.verdict, 0);
  for (Index i = first_element(); i < job.out.count * job.out.rows * job.out.cols; i += element_step()) {
    const Index offset = offset_of(job.out, i);
    const auto got = read<double>(job.out, offset);
    const Expectation wanted = expected(job, i);
    write_bits(job.out, offset, poison * 0x01010101U);
    // The second is false for NaN.
    const bool right = wanted.tolerance == unknown_bound || fabs(got - wanted.value) <= wanted.tolerance;
    if (!right && atomicAdd(&verdict.wrong, 1ULL) == 0) {
      verdict.first_wrong = i;
      verdict.got = got;
      verdict.wanted = wanted.value;
    }
  }
}

extern "C" __global__ void reference_find_strays(const FindStrays job) {
  for (Index i = first_element(); i < job.words; i += element_step()) {
    if (at<unsigned long long>(job.address, i) != poison * 0x0101010101010101ULL) {
      atomicAdd(&at<Verdict>(job.verdict, 0).strays, 1ULL);
    }
  }
}

#endif  // __CUDA_ARCH__

}  // namespace tilewright::reference

#endif  // TILEWRIGHT_TUNER_REFERENCE_CUH
