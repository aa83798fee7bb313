#include "onnxruntime/lowering/pixel_pairs.hpp"

#include <algorithm>

#include "generator/expression/tree.hpp"

namespace tilewright::onnx {
namespace {

bool gains_from_pairs(const Conv2d& conv) {
  constexpr std::int64_t fewest_pixels = 1 << 13;
  const auto follows_an_axis = [](const Expression::Node* operand) {
    return operand->operation == Operation::row || operand->operation == Operation::col;
  };
  return conv.type != Type::u4 && conv.filter == 1 && conv.stride == 1 && conv.pad == 0 && conv.groups == 1 &&
         conv.c <= 16 && conv.w % 2 == 0 && conv.n * conv.h * conv.w >= fewest_pixels &&
         (conv.epilogue.empty() || std::ranges::none_of(conv.epilogue.root().operands, follows_an_axis));
}

template <class Number>
void repeat(std::vector<Number>& numbers) {
  const std::vector<Number> once = numbers;
  numbers.insert(numbers.end(), once.begin(), once.end());
}

/// Each half of the filters reads one pixel of the pair, and has zeros for the other.
std::shared_ptr<const Constant> paired_weights(const Constant& weights, const Conv2d& conv) {
  Constant result{weights.type, {2 * conv.k, 2 * conv.c}, std::string(4 * weights.bytes.size(), 0)};
  for (std::int64_t filter = 0; filter < 2 * conv.k; ++filter)
    weights.bytes.copy(&result.bytes[(2 * filter + filter / conv.k) * conv.c], conv.c, filter % conv.k * conv.c);
  return std::make_shared<Constant>(std::move(result));
}

}  // namespace

void pair_pixels(Program& program) {
  for (Step& step : program.steps) {
    auto* layer = std::get_if<LayerWork>(&step.work);
    auto* conv = layer != nullptr && layer->quantization ? std::get_if<Conv2d>(&layer->problem) : nullptr;
    if (conv == nullptr || !program.buffers[layer->weights].constant || !gains_from_pairs(*conv)) continue;
    const std::shared_ptr<const Constant> weights = paired_weights(*program.buffers[layer->weights].constant, *conv);
    layer->weights = program.buffers.size();
    program.buffers.push_back({ProgramBuffer::Kind::constant, weights->bytes.size(), 0, weights});

    Quantization& numbers = *layer->quantization;
    if (numbers.weight_scales.size() > 1) repeat(numbers.weight_scales);
    repeat(numbers.int_bias);
    repeat(numbers.float_bias);
    conv->w /= 2;
    conv->c *= 2;
    conv->k *= 2;
  }
}

}  // namespace tilewright::onnx
