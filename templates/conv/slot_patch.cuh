// A tile's input patch: how it is loaded, and how each tap's fragments are read from it. See PatchLayout.
#pragma once

#include "templates/parts/shared_tile.cuh"
#include "templates/parts/word.cuh"
#include "templates/spec/patch.cuh"

namespace tilewright {

/// An instance is the row that one lane reads for ldmatrix.
template <class K>
class SlotPatch {
  using Tile = SharedTile<K::spec.patch.slots, K::spec.chunk_bytes>;

 public:
  /// Starts `thread`'s share of the copies for the rows from `first_row`, and the channels from `first_byte` of
  /// `group`. Beside wgmma these warps issue slowly, so every instruction per copy counts.
  static TW_DEVICE void load(u32 patch, u64 input, const ConvShape& shape, u32 first_row, u32 group, u32 first_byte,
                             u32 thread) {
    constexpr Geometry g = K::geometry;
    constexpr PatchLayout layout = K::spec.patch;
    const u32 own_slot = thread / layout.lanes;
    const u32 own_byte = thread % layout.lanes * word_bytes;
    const u64 own_channels = input + g.channel_offset(group * g.group_bytes + first_byte + own_byte, g.in_area);
    // The shuffle hides from ptxas that the next chunk has the same pixels, whose addresses it would spill.
    int found = __shfl_sync(~0U, g.corner(first_row).pixel, 0) + int(own_slot) * layout.planes;
#pragma unroll
    for (int slot = 0; slot < layout.slots; slot += layout.slots_per_pass) {
      // To gather, each lane finds the pixel of one row in 32, and passes it to the lanes that copy it.
      if (layout.gathers && slot % warp_threads == 0)
        found = g.corner(min_of<u32>(first_row + slot + thread % warp_threads, shape.rows - 1)).pixel;
      const int pixel = layout.gathers ? __shfl_sync(~0U, found, slot % warp_threads + own_slot)
                                       : found + layout.further_pixels(slot);
      const bool exists = (layout.gathers && !g.padded) || u32(pixel) < u32(shape.pixels);
#pragma unroll
      for (int more = 0; more < layout.chunk_bytes; more += layout.lanes * word_bytes) {
        const u64 address =
            own_channels + g.pixel_offset(pixel, g.in_area, g.pixel_bytes) + g.channel_offset(more, g.in_area);
        const int bytes = g.segment_bytes == g.segment_pitch
                              ? word_bytes
                              : bytes_in_word<1>(g.segment_bytes - int(first_byte + own_byte) - more);
        copy_word_async<g.align_bytes>(patch + Tile::offset(own_slot, own_byte, slot, more), {address, bytes, exists});
      }
    }
  }

  SlotPatch() = default;
  TW_DEVICE SlotPatch(u64 /*input*/, u32 first_row, u32 warp_row, int rows) {
    const u32 row = warp_row + threadIdx.x % 16;
    constexpr Geometry g = K::geometry;
    corner_ = g.corner(min_of<u32>(first_row + row, rows - 1));
    slot_ = K::spec.patch.gathers ? row : u32(corner_.pixel - g.corner(first_row).pixel) / K::spec.patch.planes;
  }

  /// A tap outside the image reads `padding_line` instead, on the banks that it would have used.
  TW_DEVICE void read(Word (&fragments)[K::spec.tap_steps], u32 patch, u32 padding_line, u32 /*padding*/,
                      int tap) const {
    constexpr Geometry g = K::geometry;
    constexpr PatchLayout layout = K::spec.patch;
    const int down = tap / g.x.filter;
    const int across = tap % g.x.filter * g.x.dilation;
    const int further = down * layout.line_slots + across;
    const u32 offset = Tile::offset(slot_, threadIdx.x % warp_threads / 16 * word_bytes,
                                    further % layout.planes * layout.plane_slots + further / layout.planes);
    const bool inside = g.inside(corner_.y + down * g.y.dilation, corner_.x + across);
#pragma unroll
    for (int step = 0; step < layout.chunk_bytes / wgmma_step_bytes; ++step) {
      const u32 byte = step * wgmma_step_bytes;
      const u32 panel = inside ? patch + offset + byte / Tile::pitch * Tile::panel_bytes : padding_line + offset % 128;
      const Word loaded = load_matrices<false>(panel ^ (byte % Tile::pitch));
      if constexpr (g.type == Type::u4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          fragments[2 * step].reg[i] = loaded.reg[i] & 0x0f0f0f0f;
          fragments[2 * step + 1].reg[i] = loaded.reg[i] & 0xf0f0f0f0;
        }
      } else {
        fragments[step] = loaded;
      }
    }
  }

 private:
  Corner corner_;
  u32 slot_;
};

}  // namespace tilewright
