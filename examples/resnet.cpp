// ResNet-50's four residual stages in int8, as one CUDA graph in which each layer reads what earlier ones wrote.
// The first image is checked against plain loops on the host, bit for bit. The weights are random.
//
//   example_resnet [BATCH] [CACHE]
#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "device_memory.hpp"

namespace {

using example::check;
using example::DeviceMemory;
using Codes = std::vector<signed char>;

constexpr tilewright::Quantized activations{.scale = 0.05F, .zero_point = -100};

struct Tensor {
  int size, channels;  // Images are square.
  DeviceMemory device;
  Codes first_image;  // As the host works it out.
};

/// The arithmetic of docs/arithmetic.md, for one image.
Codes convolve(const tilewright::Conv2d& conv, const Codes& x, const Codes& weights, const tilewright::Quantization& q,
               const Codes* residual) {
  const long size = tilewright::output_size(conv).h;
  const long taps = conv.filter.h * conv.filter.w;
  Codes y(size * size * conv.k);
  std::vector<short> window(taps * conv.c);
  for (long pixel = 0; pixel < size * size; ++pixel) {
    for (long i = 0; i < taps * conv.c; ++i) {
      const long row = pixel / size * conv.stride.h - conv.pad.front.h + i / conv.c / conv.filter.w;
      const long col = pixel % size * conv.stride.w - conv.pad.front.w + i / conv.c % conv.filter.w;
      const bool inside = row >= 0 && row < conv.h && col >= 0 && col < conv.w;
      window[i] = short(inside ? x[(row * conv.w + col) * conv.c + i % conv.c] - q.input.zero_point : 0);
    }
    for (long k = 0; k < conv.k; ++k) {
      const int sum =
          std::inner_product(window.begin(), window.end(), weights.begin() + k * taps * conv.c, q.int_bias[k]);
      float v = float(sum) * (q.input.scale * q.weight_scales[k] / q.output.scale);
      if (residual != nullptr)
        v = std::fma(q.residual.scale / q.output.scale, float((*residual)[pixel * conv.k + k] - q.residual.zero_point),
                     v);
      const float low = conv.activation == tilewright::Activation::relu ? float(q.output.zero_point) : -128;
      y[pixel * conv.k + k] =
          static_cast<signed char>(std::clamp(std::nearbyint(v) + float(q.output.zero_point), low, 127.0F));
    }
  }
  return y;
}

class Network {
 public:
  Network(const tilewright::Context& context, int batch) : context_(context), batch_(batch) {
    const Codes images = random_codes(std::size_t{56} * 56 * 64 * batch);
    Tensor x = keep({56, 64, example::upload(images), {images.begin(), images.begin() + std::ptrdiff_t{56} * 56 * 64}});
    for (const auto& [width, blocks] : {std::pair{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
      for (int block = 0; block < blocks; ++block) {
        const int stride = block == 0 && width != 64 ? 2 : 1;
        const Tensor skip = block == 0 ? add_layer(x, 4 * width, 1, stride, false) : x;
        x = add_layer(add_layer(add_layer(x, width, 1, 1, true), width, 3, stride, true), 4 * width, 1, 1, true, &skip);
      }
    }
  }

  /// How many results of the first image, over all layers, differ from the host's.
  std::size_t count_wrong() const {
    std::size_t wrong = 0;
    for (const Tensor& tensor : tensors_) {
      const Codes got = example::download<signed char>(tensor.device, tensor.first_image.size());
      wrong += std::inner_product(got.begin(), got.end(), tensor.first_image.begin(), std::size_t{0}, std::plus(),
                                  std::not_equal_to());
    }
    return wrong;
  }

  const std::vector<tilewright::BoundPlan>& layers() const { return layers_; }
  int tuned_layers() const { return tuned_layers_; }

 private:
  Codes random_codes(std::size_t count) {
    Codes codes(count);
    std::ranges::generate(codes, [&] { return static_cast<signed char>(int(random_() % 255) - 127); });
    return codes;
  }

  Tensor keep(Tensor tensor) { return tensors_.emplace_back(std::move(tensor)); }

  Tensor add_layer(const Tensor& x, int channels, int filter, int stride, bool relu, const Tensor* residual = nullptr) {
    const tilewright::Conv2d conv{.type = tilewright::Type::s8,
                                  .n = batch_,
                                  .h = x.size,
                                  .w = x.size,
                                  .c = x.channels,
                                  .k = channels,
                                  .filter = filter,
                                  .stride = stride,
                                  .pad = filter / 2,
                                  .bias = true,
                                  .residual = residual != nullptr,
                                  .activation = relu ? tilewright::Activation::relu : tilewright::Activation::none};
    const tilewright::Plan plan = context_.plan(conv);
    const int depth = filter * filter * x.channels;
    const Codes weights = random_codes(std::size_t(channels) * depth);
    tilewright::Quantization numbers{
        .input = activations, .weight_scales = {}, .output = activations, .residual = activations};
    for (int k = 0; k < channels; ++k) {
      numbers.weight_scales.push_back((0.008F + 0.001F * float(k % 7)) / std::sqrt(float(depth)));
      numbers.int_bias.push_back(int(random_() % 20000) - 10000);
    }

    const int size = int(tilewright::output_size(conv).h);
    Tensor y{size, channels, example::allocate(std::size_t(batch_) * size * size * channels),
             convolve(conv, x.first_image, weights, numbers, residual == nullptr ? nullptr : &residual->first_image)};
    const DeviceMemory packed = weights_.emplace_back(example::allocate(plan.packed_weights_bytes()));
    const DeviceMemory unpacked = example::upload(weights);
    layers_.push_back({plan,
                       {.x = x.device.get(),
                        .weights = plan.pack(unpacked.get(), tilewright::WeightLayout::krsc, packed.get()),
                        .y = y.device.get(),
                        .residual = residual == nullptr ? nullptr : residual->device.get(),
                        .quantization = plan.upload(numbers)}});
    if (plan.source() == tilewright::Source::tuned) ++tuned_layers_;
    check(cudaDeviceSynchronize());
    return keep(std::move(y));
  }

  const tilewright::Context& context_;
  int batch_;
  std::mt19937 random_{1};
  std::vector<Tensor> tensors_;
  std::vector<DeviceMemory> weights_;
  std::vector<tilewright::BoundPlan> layers_;
  int tuned_layers_ = 0;
};

}  // namespace

int main(int count, char** arguments) try {
  if (count > 1 && std::isdigit(arguments[1][0]) == 0)
    throw std::invalid_argument("usage: example_resnet [BATCH [CACHE]]");
  const int batch = count > 1 ? std::max(std::stoi(arguments[1]), 1) : 1;
  const tilewright::Context context({.cache = count > 2 ? arguments[2] : "", .on_warning = example::warn});
  const Network network(context, batch);
  const tilewright::Sequence sequence(network.layers());
  const float time_ms = example::median_ms([&](cudaStream_t stream) { sequence.replay(stream); });
  const std::size_t wrong = network.count_wrong();
  std::printf("%zu layers (%d tuned), batch %d: %.1f us, %zu wrong\n", network.layers().size(), network.tuned_layers(),
              batch, time_ms * 1000, wrong);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  example::warn(error.what());
  return 1;
}
