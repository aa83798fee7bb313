// Moves a staged tile between shared memory and rows of global memory that may start and end anywhere.
//
// Staged row 8 i + g stands for row spread(8, RowRun, i, g): writers stage rows in the order in which their
// lanes hold them, which is the order that is free of bank conflicts.
#pragma once

#include "templates/parts/shared_tile.cuh"
#include "templates/parts/word.cuh"

namespace tilewright {

/// The part of a tile that exists in global memory.
struct Rectangle {
  u64 address;
  i64 pitch_bytes;
  int rows, row_bytes;
};

template <class Tile, int Threads, int RowRun, int Align>
class Staging {
 public:
  /// Writes the rectangle and nothing else: whole words in the middle of each row, small units at its ends.
  static TW_DEVICE void drain(u32 buffer, Rectangle to, u32 thread) {
    const u32 lane = thread % lanes;
    const u32 slots = min_of(Tile::rows, round_up(to.rows, 8 * RowRun));
#pragma unroll 2
    for (u32 slot = thread / lanes; slot < slots; slot += Threads / lanes) {
      const Row row = row_of(to, slot);
      const int head = int(skip_of<Align>(-row.address));  // Bytes before the first whole word.
#pragma unroll
      for (int more = 0; more < Tile::row_bytes; more += lanes * word_bytes) {
        const int byte = int(lane) * word_bytes + more;
        Word word = load_shared<word_bytes>(buffer + Tile::offset(slot, lane * word_bytes, 0, more));
        if constexpr (Align < word_bytes) {
          const u32 next = min_of(byte + word_bytes, Tile::row_bytes - word_bytes);
          word = shift_words<Align>(word, load_shared<word_bytes>(buffer + Tile::offset(slot, next)), head);
        }
        store_global(row.address + head + byte, word, head + byte + word_bytes <= row.bytes);
      }
      if constexpr (Align < word_bytes) drain_ends(buffer, slot, row, head, lane);
    }
  }

  /// Reads the rectangle. The caller synchronizes before anyone else reads the buffer.
  static TW_DEVICE void fill(u32 buffer, Rectangle from, u32 thread) {
    constexpr bool async = has_async_copy && Align >= async_align_bytes;
    const int first_byte = int(thread % lanes) * word_bytes;
#pragma unroll 2
    for (u32 slot = thread / lanes; slot < Tile::rows; slot += Threads / lanes) {
      const Row row = row_of(from, slot);
#pragma unroll
      for (int more = 0; more < Tile::row_bytes; more += lanes * word_bytes) {
        const Span span{row.address + first_byte + more, bytes_in_word<1>(row.bytes - first_byte - more)};
        const u32 to = buffer + Tile::offset(slot, first_byte, 0, more);
        if constexpr (async) {
          copy_word_async<Align>(to, span);
        } else {
          Word word[1];
          load_words<Align>(word, [&](int) { return span; });
          store_shared(to, word[0]);
        }
      }
    }
    if constexpr (async) {
      commit_copies();
      wait_for_copies<0>();
    }
  }

 private:
  static constexpr int lanes = power_of_two_in(Tile::row_bytes / word_bytes, 16);  // That share a row.

  struct Row {
    u64 address;
    int bytes;
  };

  static TW_DEVICE Row row_of(Rectangle rectangle, u32 slot) {
    const int row = int(spread(8, RowRun, slot / 8, slot % 8));
    return {rectangle.address + row * rectangle.pitch_bytes, row < rectangle.rows ? rectangle.row_bytes : 0};
  }

  // Neighbouring lanes write neighbouring units, so that each end is a single request to L2.
  static TW_DEVICE void drain_ends(u32 buffer, u32 slot, Row row, int head, u32 lane) {
    constexpr int units = word_bytes / Align;
#pragma unroll
    for (int more = 0; more < 2 * units; more += lanes) {
      const int unit = int(lane) + more;
      const int word = unit < units ? -word_bytes : (row.bytes - head) & -word_bytes;
      const int byte = head + word + unit % units * Align;
      const bool exists = unit < 2 * units && byte >= 0 && byte < row.bytes;
      store_global(row.address + byte, load_shared<Align>(buffer + Tile::offset(slot, exists ? byte : 0)), exists);
    }
  }
};

}  // namespace tilewright
