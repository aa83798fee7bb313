// Glue: the work between layers, such as quantizing, pooling, adding, joining and transposing. See docs/sequences.md.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/problem.hpp"
#include "tilewright/stream.hpp"

namespace tilewright {

/// Where the elements of a tensor are. Strides and the offset count elements, and a stride of 0 broadcasts.
struct StridedTensor {
  Type type = Type::f32;  ///< f16, bf16, f32, s8 or u8.
  std::vector<std::int64_t> strides;
  std::int64_t offset = 0;
};

/// One of the input rows that an output row reads, or the same of columns. An index of -1 reads nothing.
struct WindowTap {
  std::int32_t index = -1;
  float weight = 1;
};

/// Pooling or resizing. An output pixel reads the input at each pair of a tap of its row and a tap of its column.
struct ImageWindow {
  Pair input_size = 0;
  std::vector<WindowTap> rows;  ///< Equally many for each output row, one row after the other.
  std::vector<WindowTap> cols;
  bool takes_max = false;   ///< The largest value. Otherwise the sum of the values times both weights.
  int zero_point = 0;       ///< Subtracted from each value that is read.
  bool takes_root = false;  ///< The square root of that result, as for a norm.
};

/// output = epilogue(input), element by element.
struct Glue {
  std::vector<std::int64_t> sizes;  ///< Of the output. There are at most six, and with a window they are n, h, w, c.
  StridedTensor input;
  StridedTensor output;
  /// `acc` is the input's element, or its window's result. It has no row, col or dequantize(acc).
  Expression epilogue = expr::acc();
  /// For each of the epilogue's full operands, by its name.
  std::map<std::string, std::vector<std::int64_t>> operand_strides{};
  std::optional<ImageWindow> window{};
};

/// Device pointers. Those of the input, the output and full operands are aligned to 16 bytes.
struct GlueOperands {
  const void* input = nullptr;
  void* output = nullptr;
  EpilogueOperands epilogue{};
};

/// Made by Context::plan_glue(). It has no configs, so it is never tuned. Cheap to copy, and valid after its Context is
/// gone. With a window it must outlive the runs and CUDA graphs that use it.
class GluePlan {
 public:
  struct State;
  explicit GluePlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// As Plan::run(). The output shares no byte with another operand.
  void run(const GlueOperands& operands, Stream stream = nullptr) const;

  /// The GPU's ordinal.
  [[nodiscard]] int device() const;

  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tilewright
