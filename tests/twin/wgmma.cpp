// wgmma, a warp at a time: warp w of a warpgroup has rows 16 w to 16 w + 15 of X and of the accumulators. The layouts
// are those of the PTX manual, and share no code with the templates.
#include <bit>
#include <cmath>
#include <cstring>
#include <string_view>

#include "tests/twin/fp8.hpp"
#include "tests/twin/state.hpp"

namespace twin {
namespace {

constexpr int warp_rows = 16;
constexpr int depth_bytes = 32;

enum class Element { f16, bf16, tf32, e4m3, s8, u8 };

struct Instruction {
  int width;
  Element x, y;
  bool x_transposed = false, y_transposed = false;
};

Element element_named(std::string_view name) {
  static const std::map<std::string_view, Element> elements{{"f16", Element::f16},   {"bf16", Element::bf16},
                                                            {"tf32", Element::tf32}, {"e4m3", Element::e4m3},
                                                            {"s8", Element::s8},     {"u8", Element::u8}};
  return elements.at(name);
}

bool is_integer(Element element) { return element == Element::s8 || element == Element::u8; }

int size_of(Element element) {
  if (is_integer(element) || element == Element::e4m3) return 1;
  return element == Element::tf32 ? 4 : 2;
}

Instruction decode(const Wgmma& wgmma) {
  const std::string_view types = wgmma.form->types;
  const std::size_t y_dot = types.rfind('.');
  const std::size_t x_dot = types.rfind('.', y_dot - 1);
  Instruction instruction{.width = wgmma.form->width,
                          .x = element_named(types.substr(x_dot + 1, y_dot - x_dot - 1)),
                          .y = element_named(types.substr(y_dot + 1))};
  if (size_of(instruction.x) == 2) {
    // Two signs, and then a flag for each operand in shared memory.
    const std::string_view options = wgmma.form->options;
    instruction.x_transposed = !wgmma.x_in_registers && options.starts_with(", 1, 1, 1");
    instruction.y_transposed = options.ends_with('1');
  }
  return instruction;
}

/// A float holds every integer element exactly.
float value_of(Element element, const unsigned char* bytes) {
  u32 bits = 0;
  std::memcpy(&bits, bytes, size_of(element));
  switch (element) {
    case Element::f16: return float(std::bit_cast<_Float16>(std::uint16_t(bits)));
    case Element::bf16: return std::bit_cast<float>(bits << 16);
    case Element::tf32: return std::bit_cast<float>(bits & ~0x1fffU);
    case Element::e4m3: return from_e4m3(bits);
    case Element::s8: return std::int8_t(bits);
    case Element::u8: return float(bits);
  }
  std::unreachable();
}

/// Where the matrix of a descriptor has the element of row `row` that starts `byte` bytes into the depth.
u32 address_in(u64 descriptor, bool transposed, u32 row, u32 byte) {
  const auto field = [&](int first_bit) { return u32(descriptor >> first_bit & 0x3fff) * 16; };
  const u32 start = field(0);
  const u32 leading_bytes = field(16);
  const u32 stride_bytes = field(32);
  const u32 pitch = 256 >> (descriptor >> 62);
  if (!transposed) return swizzled(start + row / 8 * stride_bytes + row % 8 * pitch + byte, pitch);
  const u32 k = byte / 2;
  return swizzled(start + 2 * row / pitch * leading_bytes + k / 8 * stride_bytes + k % 8 * pitch + 2 * row % pitch,
                  pitch);
}

/// As [depth][row].
std::vector<float> read_matrix(u64 descriptor, Element element, bool transposed, int first_row, int rows, u64 since) {
  require(descriptor >> 62 != 0, "a wgmma operand without a swizzle, which the twin lacks", descriptor);
  const int size = size_of(element);
  const int run_bytes = transposed ? size : 16;  // Of depth that lies together.
  std::vector<float> matrix(std::size_t(rows) * depth_bytes / size);
  for (int row = 0; row < rows; ++row) {
    for (int byte = 0; byte < depth_bytes; byte += run_bytes) {
      const u32 address = address_in(descriptor, transposed, first_row + row, byte);
      const unsigned char* run = unchanged_shared_bytes(address, run_bytes, since);
      for (int i = 0; i < run_bytes; i += size) matrix[(byte + i) / size * rows + row] = value_of(element, run + i);
    }
  }
  return matrix;
}

/// Register 2 v + h of lane 4 g + q has bytes 16 v + 4 q on of row 8 h + g.
std::vector<float> read_registers(const std::array<Wgmma, warp_threads>& lanes, Element element) {
  const int size = size_of(element);
  std::vector<float> matrix(warp_rows * depth_bytes / size);
  for (int row = 0; row < warp_rows; ++row) {
    for (int byte = 0; byte < depth_bytes; byte += size) {
      const u32& reg = lanes.at(row % 8 * 4 + byte % 16 / 4).x_registers.at(byte / 16 * 2 + row / 8);
      matrix[byte / size * warp_rows + row] =
          value_of(element, reinterpret_cast<const unsigned char*>(&reg) + byte % 4);
    }
  }
  return matrix;
}

/// Accumulator 4 j + 2 h + e of lane 4 g + q is row 8 h + g, column 8 j + 2 q + e.
void execute(const std::array<Wgmma, warp_threads>& lanes) {
  const Wgmma& first = lanes.front();
  for (const Wgmma& lane : lanes) {
    require(lane.x_descriptor == first.x_descriptor && lane.y_descriptor == first.y_descriptor && lane.add == first.add,
            "lanes that disagree about a wgmma");
  }
  const Instruction instruction = decode(first);
  const int width = instruction.width;
  const int first_row = int(thread_index.x / warp_threads % 4) * warp_rows;
  const std::vector<float> x = first.x_in_registers
                                   ? read_registers(lanes, instruction.x)
                                   : read_matrix(first.x_descriptor, instruction.x, instruction.x_transposed, first_row,
                                                 warp_rows, first.started_at);
  const std::vector<float> y =
      read_matrix(first.y_descriptor, instruction.y, instruction.y_transposed, 0, width, first.started_at);
  for (int row = 0; row < warp_rows; ++row) {
    // 32 products of bytes stay below 2^24, so these are exact for integers.
    std::array<float, 256> products{};
    for (int k = 0; k < depth_bytes / size_of(instruction.x); ++k) {
      for (int col = 0; col < width; ++col) products[col] += x[k * warp_rows + row] * y[k * width + col];
    }
    for (int col = 0; col < width; ++col) {
      void* accumulators = lanes[row % 8 * 4 + col % 8 / 2].accumulators;
      const int index = col / 8 * 4 + row / 8 * 2 + col % 2;
      if (is_integer(instruction.x)) {
        u32& sum = static_cast<u32*>(accumulators)[index];
        sum = (first.add ? sum : 0) + u32(int(products[col]));
      } else {
        float& sum = static_cast<float*>(accumulators)[index];
        sum = (first.add ? sum : 0) + products[col];
        if (instruction.x == Element::e4m3) sum = truncated_fp8_sum(sum);
      }
    }
  }
}

}  // namespace

void start_wgmma(const WgmmaForm& form, void* accumulators, const unsigned* x_registers, u64 x_descriptor,
                 u64 y_descriptor, bool add) {
  Wgmma wgmma{.form = &form,
              .accumulators = accumulators,
              .x_in_registers = x_registers != nullptr,
              .x_registers = {},
              .x_descriptor = x_descriptor,
              .y_descriptor = y_descriptor,
              .add = add,
              .started_at = this_cluster().clock};
  if (wgmma.x_in_registers) std::copy_n(x_registers, 4, wgmma.x_registers.begin());
  this_thread().wgmmas.start(wgmma);
}

void commit_wgmma_group() { this_thread().wgmmas.commit(); }

/// The last lane to get here does the work of all.
void wait_for_wgmma(int pending_groups) {
  require(this_warp().barrier.members == warp_threads, "a wgmma after a lane has exited");
  if (this_warp().barrier.arrived == warp_threads - 1) {
    let_others_run();
    std::vector<std::array<Wgmma, warp_threads>> due;
    Thread* const threads = &this_thread() - thread_index.x % warp_threads;
    for (int lane = 0; lane < warp_threads; ++lane) {
      AsyncQueue<Wgmma>& queue = threads[lane].wgmmas;
      require(queue.started() == this_thread().wgmmas.started(), "a wgmma that some lanes did not issue");
      std::size_t i = 0;
      queue.finish_first(queue.all_but(pending_groups), [&](const Wgmma& wgmma) {
        if (i == due.size()) due.emplace_back();
        due[i++].at(lane) = wgmma;
      });
    }
    for (const auto& lanes : due) execute(lanes);
  }
  sync_warp();
}

}  // namespace twin
