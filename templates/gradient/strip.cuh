// A strip of the weight gradient, and the map's tiles as it sees them. `K::geometry` is the SparseGeometry, and
// `K::spec` the GradientSpec.
#pragma once

#include "templates/parts/array.cuh"
#include "templates/spec/gradient.cuh"

namespace tilewright {

/// Its masks of offsets count from first_offset().
template <class K>
struct Strip {
  static constexpr u32 offset_bytes = K::geometry.offset_bytes;
  u32 index;

  TW_DEVICE u32 first_byte() const { return index * K::spec.strip_bytes; }
  TW_DEVICE u32 first_offset() const { return first_byte() / offset_bytes; }

  /// Those that `bytes` bytes of the strip belong to, from `byte` on.
  TW_DEVICE u32 offsets(u32 byte = 0, u32 bytes = K::spec.strip_bytes) const {
    const u32 first = first_byte() + byte;
    const u32 end = min_of<u32>(first + bytes, K::geometry.depth_bytes);
    if (first >= end) return 0;
    return (2U << ((end - 1) / offset_bytes - first_offset())) - (1U << (first / offset_bytes - first_offset()));
  }

  TW_DEVICE u32 band_offsets(u32 band) const { return offsets(band * K::spec.band_bytes, K::spec.band_bytes); }

  /// Those that a tile has, from its TileRecords::masks().
  TW_DEVICE u32 live_offsets(Bits<8> masks) const {
    return __funnelshift_r(masks.reg[0], masks.reg[1], first_offset()) & offsets();
  }
};

/// The map's list of tiles. A map with a fault has none.
template <class K>
class TileRecords {
  static constexpr u32 mask_words = mask_words_of(K::geometry.volume);

 public:
  TW_DEVICE explicit TileRecords(const GradientParameters& parameters)
      : words_{parameters.map +
               MapLayout(K::geometry.volume, parameters.extents.rows).list(list_for(K::spec.tile.rows))},
        rows_(int(GlobalArray{parameters.map}.get(0))) {}

  TW_DEVICE bool faulty() const { return rows_ < 0; }
  TW_DEVICE u32 count() const { return ceil_div(max_of(rows_, 0), K::spec.tile.rows); }
  TW_DEVICE u32 tile(u32 record) const { return words_.get(record * (1 + mask_words), record < count()); }

  /// The word of a record's mask that has `offset`, and the next. Past the last record they are 0.
  TW_DEVICE Bits<8> masks(u32 record, u32 offset) const {
    const u32 word = mask_words == 1 ? 0 : offset / 32;
    const u32 first = record * (1 + mask_words) + 1 + word;
    return {words_.get(first, record < count()),
            mask_words == 1 ? 0 : words_.get(first + 1, record < count() && word + 1 < mask_words)};
  }

 private:
  GlobalArray words_;
  int rows_;
};

}  // namespace tilewright
