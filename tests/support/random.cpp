#include "tests/support/random.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "generator/problem.hpp"

namespace tilewright::test {
namespace {

struct Dice {
  std::mt19937& random;
  int below(int limit) const { return int(random() % limit); }
  /// From 1 to `limit`, with every doubling as likely as the next.
  i64 any_magnitude(i64 limit) const { return i64(std::pow(double(limit + 1), below(1000) / 1000.0)); }
  template <class T>
  T one_of(std::initializer_list<T> values) const {
    return values.begin()[below(int(values.size()))];
  }
};

template <class Operator>
Problem with_random_epilogue(Operator problem, const Dice& dice) {
  const bool quantized = !is_float(*problem.out) && problem.out != Type::s32;
  if (problem.type == Type::f32 && dice.below(2) == 0) problem.math = Math::tf32;
  problem.bias = dice.below(2) == 0;
  problem.residual = dice.below(3) == 0;
  problem.activation = Activation(dice.below(2) * dice.below(problem.out == Type::s32 ? 2 : quantized ? 3 : 5));
  if constexpr (requires { problem.intermediate; }) problem.intermediate = quantized && dice.below(2) == 0;
  problem.align = dice.below(4) == 0 ? dice.one_of({1, 2, 4, 8}) : 16;
  return canonical(problem);
}

class RandomTree {
 public:
  RandomTree(Dice dice, const EpilogueProblem& problem) : dice_(dice), out_(problem.out), sum_(expr::acc()) {
    const double deviation = (is_nibble(problem.input) ? 40 : 7000) * std::sqrt(double(problem.depth + 1));
    if (!is_float(problem.input)) sum_ = dice.below(2) == 0 ? expr::dequantize(sum_) : sum_ * (1 / deviation);
  }

  Expression whole(int size) {
    Expression value = grow(size, true);
    if (is_float(out_)) return value;
    if (is_nibble(out_)) return expr::quantize(value, 0.3, 7);
    return dice_.below(3) == 0 ? expr::lookup("last", codes(value)) : expr::quantize(value, 0.02, 3);
  }

 private:
  /// A tree that `has_sum` depends on it.
  Expression grow(int size, bool has_sum) {
    if (size <= 0) return has_sum ? sum_ : leaf();
    const int first_size = dice_.below(size);
    const int kind = dice_.below(12);
    const Expression a = grow(kind < 7 ? first_size : size - 1, has_sum);
    if (kind == 7) return through_codes(a);
    if (kind > 7) {
      return Expression::make(
          dice_.one_of({Operation::negate, Operation::abs, Operation::exp, Operation::tanh, Operation::sigmoid,
                        Operation::relu, Operation::relu6, Operation::leaky_relu, Operation::gelu, Operation::gelu_tanh,
                        Operation::silu, Operation::hardswish, Operation::hardsigmoid}),
          {a});
    }
    const Expression b = grow(size - 1 - first_size, false);
    if (kind == 0) return a / (expr::abs(b) + 0.5);
    if (kind == 1) return Expression::make(dice_.one_of({Operation::fma, Operation::clamp}), {a, b, leaf()});
    return Expression::make(dice_.one_of({Operation::add, Operation::add, Operation::subtract, Operation::multiply,
                                          Operation::multiply, Operation::min, Operation::max}),
                            {a, b});
  }

  Expression codes(const Expression& value) const {
    return expr::quantize(value, 0.03, 5, dice_.one_of({Type::s8, Type::u8}));
  }

  Expression through_codes(const Expression& value) const {
    if (dice_.below(2) == 0) return expr::lookup("table", codes(value), Type::f16);
    return expr::dequantize(codes(value), 0.03, 5);
  }

  Expression leaf() {
    constexpr std::size_t most_operands = max_expression_operands - 2;  // The others are tables.
    if (dice_.below(8) == 0) return sum_;
    if (dice_.below(8) == 0) return (dice_.below(33) - 16) / 10.0;
    if (operands_.size() == most_operands) return operands_.at(dice_.below(most_operands));
    const Operation last = is_nibble(out_) ? Operation::row : Operation::full;
    const Operation kind = dice_.one_of({Operation::scalar, Operation::row, Operation::col, last, last});
    const auto type =
        dice_.one_of<expr::StatedType>({{}, {}, {}, Type::f32, Type::f16, Type::bf16, Type::s8, Type::u8});
    const Expression operand = Expression::make(kind, {}, fmt::format("x{}", operands_.size()), type);
    const bool has_codes = !is_float(type.value_or(kind == Operation::full ? out_ : Type::f32));
    return operands_.emplace_back(has_codes ? expr::dequantize(operand, 0.01, 9) : operand);
  }

  Dice dice_;
  Type out_;
  Expression sum_;
  std::vector<Expression> operands_;
};

struct RandomAxis {
  i64 size, filter, stride, dilation, pad_front, pad_back;
};

RandomAxis extreme_axis(const Dice& dice, i64 filter, i64 most_size) {
  const i64 stride = dice.one_of<i64>({1, 2, filter, filter, dice.any_magnitude(32), 1 + dice.below(32)});
  const i64 dilation = dice.below(4) == 0 ? dice.any_magnitude(64) : 1;
  const i64 window = (filter - 1) * dilation + 1;
  const i64 pad_front = dice.one_of<i64>({0, 0, window / 2, dice.below(int(window) + 2)});
  const i64 pad_back = dice.one_of<i64>({pad_front, pad_front, 0, dice.below(int(window) + 2)});
  const i64 size = dice.one_of<i64>({1, dice.any_magnitude(most_size), 1 + dice.below(int(most_size)), 224, 224});
  return {std::max(size, window - pad_front - pad_back), filter, stride, dilation, pad_front, pad_back};
}

Conv2d unbounded_extreme_conv(const Dice& dice) {
  const auto any_filter = [&] { return dice.one_of<i64>({1, 3, dice.any_magnitude(32), 1 + dice.below(32)}); };
  const RandomAxis y = extreme_axis(dice, any_filter(), 500);
  const RandomAxis x = dice.below(3) == 0 ? y : extreme_axis(dice, any_filter(), 6000);
  Conv2d conv{.type = dice.one_of({Type::f16, Type::bf16, Type::f32, Type::s8, Type::u8, Type::u4}),
              .n = dice.below(3) == 0 ? dice.any_magnitude(500) : 2,
              .h = y.size,
              .w = x.size,
              .c = dice.one_of<i64>({1, 1, 3, 3, 4, 32, 64, dice.any_magnitude(300)}),
              .k = dice.one_of<i64>({1, 16, 16, dice.any_magnitude(300)}),
              .filter = {y.filter, x.filter},
              .stride = {y.stride, x.stride},
              .dilation = {y.dilation, x.dilation},
              .pad = {y.pad_front, x.pad_front, y.pad_back, x.pad_back}};
  if (dice.below(6) == 0) conv.groups = conv.k = conv.c;
  conv.out = conv.type;
  return conv;
}

}  // namespace

Problem extreme_conv(std::mt19937& random, double most_work) {
  const Dice dice{random};
  for (;;) {
    const Conv2d conv = unbounded_extreme_conv(dice);
    const Pair outputs{(conv.h + conv.pad.front.h + conv.pad.back.h) / conv.stride.h + 1,
                       (conv.w + conv.pad.front.w + conv.pad.back.w) / conv.stride.w + 1};
    const i64 depth = conv.filter.h * conv.filter.w * conv.c;
    // A narrow layer costs as much as a tile of columns, and an input element as much as a few products.
    const double products = double(conv.n * outputs.h * outputs.w + 64) * double(round_up(conv.k, 32) * (depth + 32));
    const auto inputs = double(conv.n * conv.h * conv.w * conv.c);
    if (depth < 65000 && products + 16 * inputs <= most_work) return with_random_epilogue(conv, dice);
  }
}

Problem extreme_gemm(std::mt19937& random, double most_work) {
  const Dice dice{random};
  for (;;) {
    const int grain = dice.one_of({1, 16});
    const auto extent = [&] { return dice.below(3) == 0 ? 1 : round_up(dice.any_magnitude(60000), grain); };
    Gemm gemm{.type = dice.one_of({Type::f16, Type::bf16, Type::f32, Type::s8}),
              .m = extent(),
              .n = extent(),
              .k = extent(),
              .batch = dice.below(3) == 0 ? dice.any_magnitude(70000) : 1,
              .trans_a = dice.below(2) == 0,
              .trans_b = dice.below(2) == 0};
    gemm.out = gemm.type == Type::s8 ? dice.one_of({Type::s32, Type::s8}) : gemm.type;
    const double tiles = double(gemm.batch * round_up(gemm.m, 64)) * double(round_up(gemm.n, 64));
    if (tiles * double(gemm.k + 32) <= most_work) return with_random_epilogue(gemm, dice);
  }
}

Problem random_conv(std::mt19937& random, int largest) {
  const Dice dice{random};
  const auto pair = [&](std::initializer_list<int> values) {
    return dice.below(3) == 0 ? Pair{dice.one_of(values), dice.one_of(values)} : Pair(dice.one_of(values));
  };
  Conv2d conv{.type = dice.one_of({Type::f16, Type::bf16, Type::f32, Type::s8, Type::s8, Type::u8, Type::u4, Type::u4}),
              .n = 1 + dice.below(3),
              .filter = pair({1, 1, 2, 3, 3, 3, 5, 7}),
              .stride = pair({1, 1, 1, 2, 2, 3}),
              .dilation = pair({1, 1, 1, 2, 3})};
  const Pair window{(conv.filter.h - 1) * conv.dilation.h, (conv.filter.w - 1) * conv.dilation.w};
  conv.pad = dice.below(2) == 0 ? Padding{window.h / 2, window.w / 2}
                                : Padding{dice.below(3), dice.below(3), dice.below(4), dice.below(4)};
  conv.h = std::max<i64>(1 + dice.below(largest), window.h + 1 - conv.pad.front.h - conv.pad.back.h);
  conv.w = std::max<i64>(1 + dice.below(largest), window.w + 1 - conv.pad.front.w - conv.pad.back.w);
  conv.out = dice.below(4) != 0    ? conv.type
             : is_float(conv.type) ? Type::f32
                                   : dice.one_of({Type::s8, Type::u8, Type::u4, Type::s32, Type::f16, Type::f32});
  if (conv.type == Type::u4 && conv.out == Type::u4 && dice.below(2) == 0) conv.layout = Layout::nchw64;
  const int grain = conv.layout == Layout::nchw64 ? 64 : dice.one_of({1, 4, 8, 32, 32, 64});
  const auto channels = [&] { return round_up(1 + dice.below(dice.below(4) == 0 ? 8 : 4 * largest), grain); };
  conv.c = channels();
  conv.k = dice.below(4) == 0 ? conv.c : channels();
  const i64 common = std::gcd(conv.c, conv.k);
  conv.groups = conv.c == conv.k ? dice.one_of<i64>({1, common, common})
                                 : dice.one_of<i64>({1, 1, 1, 1, std::gcd(common, 6), std::gcd(common, 8)});
  return with_random_epilogue(conv, dice);
}

Problem random_sparse_conv(std::mt19937& random, int most_rows, int most_channels) {
  const Dice dice{random};
  // Each geometry has map kernels of its own to compile, so there are few.
  auto conv = dice.one_of<SparseConv>({{},
                                       {},
                                       {},
                                       {.filter = 5},
                                       {.filter = {3, 3}},
                                       {.filter = 2, .stride = 2},
                                       {.filter = 3, .stride = 2},
                                       {.filter = {1, 25, 5}, .stride = {32, 7, 6}},
                                       {.filter = {3, 1, 4}, .stride = {2, 1, 3}, .pad = Axes(0, 1, 2)}});
  conv.type = dice.one_of({Type::f16, Type::f16, Type::bf16, Type::f32});
  conv.out = dice.one_of({conv.type, conv.type, conv.type, Type::f32, Type::f16});
  const auto channels = [&] {
    return round_up(1 + dice.below(dice.below(3) == 0 ? 12 : most_channels), dice.one_of({1, 2, 4, 8, 32}));
  };
  conv.c = channels();
  conv.k = channels();
  conv.transposed = dice.below(conv.stride == 1 ? 8 : 2) == 0;
  conv.rows = dice.below(4) == 0 ? dice.any_magnitude(most_rows) : 1 + dice.below(most_rows);
  conv.neighbours = 1 + dice.below(conv.filter.count == 2 ? 9 : 20);
  return with_random_epilogue(conv, dice);
}

Problem random_sparse_gradient(std::mt19937& random, int most_rows, int most_channels) {
  auto conv = std::get<SparseConv>(without_epilogue(random_sparse_conv(random, most_rows, most_channels)));
  conv.gradient = Dice{random}.one_of({Gradient::input, Gradient::weight, Gradient::weight});
  return canonical(conv);
}

Problem random_gemm(std::mt19937& random, int largest) {
  const Dice dice{random};
  const int grain = dice.one_of({1, 1, 2, 4, 16, 16});
  const auto extent = [&] { return round_up(1 + dice.below(dice.below(4) == 0 ? 20 : largest), grain); };
  Gemm gemm{.type = dice.one_of({Type::f16, Type::bf16, Type::f32, Type::s8, Type::s8}),
            .m = extent(),
            .n = extent(),
            .k = extent() * dice.one_of({1, 1, 4}),
            .batch = dice.one_of({1, 1, 2, 3}),
            .trans_a = dice.below(2) == 0,
            .trans_b = dice.below(2) == 0};
  const auto strides = [&](i64 rows, i64 cols, auto& leading, auto& stride, bool may_repeat) {
    const i64 ld = dice.below(2) == 0 ? cols : round_up(cols, dice.one_of({1, 16})) + dice.below(3) * grain;
    leading = ld;
    if (dice.below(4) == 0) stride = may_repeat && dice.below(2) == 0 ? 0 : rows * ld + dice.below(20) * grain;
  };
  strides(gemm.trans_a ? gemm.k : gemm.m, gemm.trans_a ? gemm.m : gemm.k, gemm.lda, gemm.stride_a, true);
  strides(gemm.trans_b ? gemm.n : gemm.k, gemm.trans_b ? gemm.k : gemm.n, gemm.ldb, gemm.stride_b, true);
  strides(gemm.m, gemm.n, gemm.ldc, gemm.stride_c, false);
  gemm.out = gemm.type == Type::s8
                 ? dice.one_of({Type::s32, Type::s32, Type::s8, Type::s8, Type::f16, Type::bf16, Type::f32})
                 : dice.one_of({gemm.type, gemm.type, gemm.type, Type::f32, Type::f16});
  return with_random_epilogue(gemm, dice);
}

Problem random_fp8_gemm(std::mt19937& random, int largest) {
  const Dice dice{random};
  Gemm gemm = std::get<Gemm>(random_gemm(random, largest));
  gemm.type = Type::e4m3;
  gemm.math = Math::native;
  gemm.out = dice.one_of({Type::f16, Type::bf16, Type::f32});
  return with_random_epilogue(gemm, dice);
}

Problem random_gemm_in_f16(std::mt19937& random, int largest) {
  Gemm gemm = std::get<Gemm>(random_fp8_gemm(random, largest));
  gemm.type = Type::f16;
  gemm.math = Math::f16;
  gemm.out = gemm.out.value_or(Type::f16);
  return canonical(gemm);
}

Problem with_random_expression(std::mt19937& random, const Problem& problem, int size) {
  Problem result = without_epilogue(problem);
  if (epilogue_of(result).out == Type::s32) std::visit([](auto& each) { each.out = Type::f32; }, result);
  const Expression tree = RandomTree({random}, epilogue_of(result)).whole(size);
  std::visit([&](auto& each) { each.epilogue = tree; }, result);
  return canonical(result);
}

Config random_config(std::mt19937& random, const Problem& problem, const Target& target) {
  std::vector<Candidate> candidates = rank(problem, target);
  const auto second_family = std::ranges::stable_partition(candidates, [](const Candidate& each) {
                               return std::holds_alternative<WarpConfig>(each.config.kernel) ||
                                      std::holds_alternative<GradientWarpConfig>(each.config.kernel);
                             }).begin();
  if (second_family == candidates.begin() || (second_family != candidates.end() && random() % 3 != 0)) {
    candidates.erase(candidates.begin(), second_family);
  } else {
    candidates.erase(second_family, candidates.end());
  }
  // The choice must not depend on the cost model's order.
  std::vector<std::pair<std::string, Config>> named;
  named.reserve(candidates.size());
  for (const Candidate& each : candidates) named.emplace_back(name_of(each.config), each.config);
  const auto chosen = named.begin() + std::ptrdiff_t(random() % named.size());
  std::nth_element(named.begin(), chosen, named.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  chosen->second.specialize = random() % 5 == 0 && can_specialize(problem);
  return chosen->second;
}

}  // namespace tilewright::test
