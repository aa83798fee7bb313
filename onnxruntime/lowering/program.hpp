// A subgraph for inputs of known sizes, as plain data: buffers, and the layers and glue that run on them in turn.
#pragma once

#include "onnxruntime/model/model.hpp"
#include "tilewright/glue.hpp"
#include "tilewright/quantization.hpp"

namespace tilewright::onnx {

/// A position in Program::buffers.
using BufferId = std::size_t;

struct ProgramBuffer {
  enum class Kind { input, output, scratch, constant, table };

  Kind kind;
  std::size_t bytes = 0;
  std::size_t place = 0;  // Which input or output it is, or its offset in the scratch memory.
  std::shared_ptr<const Constant> constant{};
};

struct LayerWork {
  std::string name;                // No other layer of the subgraph has it.
  std::vector<std::string> nodes;  // Its own, and then those of its epilogue.
  Problem problem;
  BufferId weights;  // A convolution's are a constant in the order kcrs, which is still to be packed.
  std::optional<Quantization> quantization{};

  [[nodiscard]] bool packs_weights() const { return std::holds_alternative<Conv2d>(problem); }
};

struct Step {
  std::variant<LayerWork, Glue> work;
  BufferId input, output;
  std::map<std::string, BufferId> operands{};  // By their names in the epilogue.
};

/// All that it reads and writes, but for weights that are packed.
std::vector<BufferId> buffers_of(const Step& step);

struct Program {
  std::vector<ProgramBuffer> buffers;
  std::vector<Step> steps;  // One that writes a table reads only constants, so it need run only once.
  std::vector<Sizes> output_sizes;
  std::size_t scratch_bytes = 0;
};

/// Lowering may copy an operand for a fusion that then does not come about.
void drop_unread_steps(Program& program);

/// Gives each scratch buffer its place, which it shares with those that are not in use at the same time.
void place_scratch(Program& program);

}  // namespace tilewright::onnx
