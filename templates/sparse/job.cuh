// A tile of a map, in shared memory: its number, a mask of the slabs that this block is to compute, how many live
// offsets it has, and a byte for each of those.
// `K::geometry` is the SparseGeometry.
#pragma once

#include "templates/parts/array.cuh"
#include "templates/parts/vector.cuh"
#include "templates/spec/sparse.cuh"

namespace tilewright {

template <class K>
TW_DEVICE MapLayout layout_of(const SparseParameters& parameters) {
  return {K::geometry.volume, parameters.extents.rows};
}

/// A word of the record of the `index`-th heaviest tile: its number, then its mask.
template <class K>
TW_DEVICE u32 record_word(const SparseParameters& parameters, u32 index, int word, u32 past_the_last = 0) {
  const MapLayout layout = layout_of<K>(parameters);
  const GlobalArray record{parameters.map + layout.list(list_for(K::spec.tile_m)) + index * layout.record_bytes};
  return record.get(word, index < ceil_div(parameters.extents.rows, K::spec.tile_m), past_the_last);
}

template <class K>
TW_DEVICE u32 live_offsets(const SparseParameters& parameters, u32 index) {
  u32 count = 0;
#pragma unroll
  for (int word = 0; word < mask_words_of(K::geometry.volume); ++word)
    count += __popc(record_word<K>(parameters, index, 1 + word));
  return count;
}

template <class K>
class Job {
  static constexpr u32 offset_bytes = K::geometry.offset_bytes;

 public:
  TW_DEVICE explicit Job(u32 address) : head_{address} {}

  /// One warp reads the `index`-th heaviest tile. Past the last, tile() is `absent`. Where `Parts` blocks
  /// split the tile, they take its live offsets in turns.
  template <int Parts = 1>
  TW_DEVICE void load(const SparseParameters& parameters, u32 index, u32 slabs = ~0U, u32 part = 0) const {
    constexpr int mask_words = mask_words_of(K::geometry.volume);
    const u32 tile = record_word<K>(parameters, index, 0, absent);
    u32 masks[mask_words];
#pragma unroll
    for (int word = 0; word < mask_words; ++word) masks[word] = record_word<K>(parameters, index, 1 + word);
    u32 count = 0;
#pragma unroll
    for (int word = 0; word < mask_words; ++word) {
      const u32 rank = count + lanes_before(masks[word]);
      if ((masks[word] >> lane_index() & 1) != 0 && rank % Parts == part)
        store_shared(head_.at(3) + rank / Parts, Bits<1>{32 * word + lane_index()});
      count += __popc(masks[word]);
    }
    count = (count + Parts - 1 - part) / Parts;
    if (lane_index() < 3) head_.set(lane_index(), lane_index() == 0 ? tile : lane_index() == 1 ? slabs : count);
  }

  TW_DEVICE u32 tile() const { return head_.get(0); }
  TW_DEVICE u32 slabs() const { return head_.get(1); }
  TW_DEVICE u32 depth_bytes() const { return head_.get(2) * offset_bytes; }

  /// The offset that a byte of the tile's depth belongs to.
  TW_DEVICE u32 offset_at(u32 byte) const { return load_shared<1>(head_.at(3) + byte / offset_bytes).reg[0]; }

  /// The same byte in the depth of the weights, which have all offsets. `absent` from the tile's `depth_bytes` on.
  TW_DEVICE u32 weight_byte(u32 byte, u32 depth_bytes) const {
    return byte < depth_bytes ? offset_at(byte) * offset_bytes + byte % offset_bytes : absent;
  }

 private:
  SharedArray head_;
};

/// A vector of input row `row`, at a byte of either depth.
template <class K>
TW_DEVICE Span input_vector(u64 input, u32 row, u32 depth_byte, bool exists) {
  constexpr SparseGeometry g = K::geometry;
  const u32 byte = depth_byte / vector_bytes % (g.offset_bytes / vector_bytes) * vector_bytes;
  return {input + byte + i64{int(row)} * g.row_bytes,
          g.row_bytes == g.offset_bytes ? vector_bytes : min_of(g.row_bytes - int(byte), vector_bytes),
          exists && row != absent};
}

/// A vector of packed weights, in either orientation. It is `more` rows of the packed matrix further down.
template <class K, bool KMajor = K::geometry.k_major_weights>
TW_DEVICE Span weight_vector(u64 weights, u32 weight_byte, u32 col, u32 more) {
  constexpr SparseGeometry g = K::geometry;
  constexpr u64 element_bytes = bytes_of(g.type);
  constexpr u64 row_bytes = KMajor ? g.depth_bytes : g.packed_row_bytes;
  constexpr u64 col_bytes = KMajor ? row_bytes : element_bytes;
  const u32 byte = weight_byte == absent ? 0 : weight_byte;
  const u64 depth = byte * (KMajor ? 1 : row_bytes / element_bytes);
  return {weights + depth + col * col_bytes + more * row_bytes, vector_bytes,
          weight_byte != absent && (g.k % K::spec.tile_n == 0 || col + (KMajor ? more : 0) < g.k)};
}

}  // namespace tilewright
