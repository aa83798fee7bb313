#include "onnxruntime/lowering/program.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace tilewright::onnx {

std::vector<BufferId> buffers_of(const Step& step) {
  std::vector<BufferId> buffers{step.input, step.output};
  const auto* layer = std::get_if<LayerWork>(&step.work);
  if (layer != nullptr && !layer->packs_weights()) buffers.push_back(layer->weights);
  for (const auto& [name, buffer] : step.operands) buffers.push_back(buffer);
  return buffers;
}

void drop_unread_steps(Program& program) {
  std::set<BufferId> needed;
  std::vector<Step> kept;
  for (Step& step : std::views::reverse(program.steps)) {
    const bool is_result = program.buffers[step.output].kind == ProgramBuffer::Kind::output;
    if (!is_result && !needed.contains(step.output) && std::holds_alternative<Glue>(step.work)) continue;
    std::ranges::copy(buffers_of(step), std::inserter(needed, needed.end()));
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  program.steps = std::move(kept);
}

void place_scratch(Program& program) {
  constexpr std::size_t align_bytes = 256;
  std::map<BufferId, std::size_t> last_steps;
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    for (const BufferId buffer : buffers_of(program.steps[index])) last_steps[buffer] = index;
  }
  std::map<std::size_t, BufferId> in_use;  // By their places.
  const auto end_of = [&](const ProgramBuffer& buffer) {
    return buffer.place + (buffer.bytes / align_bytes + 1) * align_bytes;
  };
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    std::erase_if(in_use, [&](const auto& each) { return last_steps[each.second] < index; });
    const BufferId id = program.steps[index].output;
    ProgramBuffer& buffer = program.buffers[id];
    const bool is_placed = std::ranges::any_of(in_use, [&](const auto& each) { return each.second == id; });
    if (buffer.kind != ProgramBuffer::Kind::scratch || is_placed) continue;
    // It takes the first gap that is large enough.
    for (const auto& [place, other] : in_use) {
      if (end_of(buffer) <= place) break;
      buffer.place = end_of(program.buffers[other]);
    }
    in_use[buffer.place] = id;
    program.scratch_bytes = std::max(program.scratch_bytes, end_of(buffer));
  }
}

}  // namespace tilewright::onnx
