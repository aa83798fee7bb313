// A model's quantization numbers. They are run-time values: changing them needs no new plan.
// docs/arithmetic.md has the formula.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace tilewright {

/// real = scale * (code - zero_point)
struct Quantized {
  float scale = 1;
  int zero_point = 0;
};

/// With `input.scale` and `output.scale` left at 1, the other numbers are used exactly as given.
struct Quantization {
  Quantized input{};
  std::vector<float> weight_scales{1};  ///< One in all, or one per output column.
  Quantized output{};
  std::vector<std::int32_t> int_bias{};  ///< A problem with `bias` needs this, `float_bias`, or both.
  std::vector<float> float_bias{};
  Quantized residual{};
  Quantized intermediate{};
  std::optional<int> low{};  ///< Narrows the range of an integer output.
  std::optional<int> high{};
};

/// A Quantization in GPU memory, made by Plan::upload(). Copies share that memory, which must outlive the
/// runs and CUDA graphs that use it.
class DeviceQuantization {
 public:
  struct State;
  DeviceQuantization() = default;
  explicit DeviceQuantization(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  [[nodiscard]] const State* state() const { return state_.get(); }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewright
