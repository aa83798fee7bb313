// Reading 16 bytes from any address, by aligned loads that stay inside the words which hold those bytes.
#pragma once

#include "templates/ptx/core.cuh"

namespace tilewright {

/// Up to a word of global memory. `bytes` is in [0, 16]; whatever follows them reads as zero, and so does a span
/// that does not exist. Keeping the two apart lets the words of one column share their shifts and masks.
struct Span {
  u64 address;
  int bytes;
  bool exists = true;
  u32 skip = u32(address) % word_bytes;  // Worth giving where it is known to repeat.
};

/// The bytes of a word that starts `elements_left` elements before the end of its row.
template <int ElementBytes>
TW_DEVICE int bytes_in_word(int elements_left) {
  return clamp_to(elements_left, 0, word_bytes / ElementBytes) * ElementBytes;
}

/// How far `address`, a multiple of `Align`, lies past the start of a word.
template <int Align>
TW_DEVICE u32 skip_of(u64 address) {
  return u32(address) & (word_bytes - Align);
}

/// The word that starts `skip` bytes, a multiple of `Align`, into `low` followed by `high`.
template <int Align>
TW_DEVICE Word shift_words(Word low, Word high, u32 skip) {
  u32 r[8] = {low.reg[0], low.reg[1], low.reg[2], low.reg[3], high.reg[0], high.reg[1], high.reg[2], high.reg[3]};
#pragma unroll
  for (int i = 0; i < 6; ++i) r[i] = Align <= 8 && (skip & 8) != 0 ? r[i + 2] : r[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) r[i] = Align <= 4 && (skip & 4) != 0 ? r[i + 1] : r[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) r[i] = Align <= 2 ? __funnelshift_r(r[i], r[i + 1], skip * 8) : r[i];
  return {r[0], r[1], r[2], r[3]};
}

/// A load in flight. Nothing waits for memory until value(), so many can be started first.
template <int Align>
class PendingWord {
 public:
  TW_DEVICE void start(Span span) {
    const u32 skip = skip_of<Align>(span.skip);
    low_ = load_global<word_bytes>(span.address - skip, span.exists && span.bytes > 0);
    if constexpr (Align < word_bytes) {
      high_ = load_global<word_bytes>(span.address - skip + word_bytes, span.exists && skip + span.bytes > word_bytes);
    }
  }

  TW_DEVICE Word value(Span span) const {
    Word word = shift_words<Align>(low_, high_, skip_of<Align>(span.skip));
    #pragma unroll
    for (int i = 0; i < 4; ++i) word.reg[i] &= __funnelshift_lc(~0U, 0, max_of(span.bytes - 4 * i, 0) * 8);
    return word;
  }

 private:
  Word low_{}, high_{};
};

/// Loads `Count` words, all in flight together. `span_of(i)` says where word i is.
template <int Align, int Count, class SpanOf>
TW_DEVICE void load_words(Word (&words)[Count], SpanOf span_of) {
  PendingWord<Align> pending[Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) pending[i].start(span_of(i));
#pragma unroll
  for (int i = 0; i < Count; ++i) words[i] = pending[i].value(span_of(i));
}

/// Starts copying a word to shared memory, in pieces as wide as its alignment (4 or more) allows.
template <int Align>
TW_DEVICE void copy_word_async(u32 to, Span span) {
#pragma unroll
  for (int byte = 0; byte < word_bytes; byte += Align) {
    const int valid_bytes = Align == word_bytes ? span.bytes : clamp_to(span.bytes - byte, 0, Align);
    copy_async<Align>(to + byte, span.address + byte, span.exists ? valid_bytes : 0);
  }
}

}  // namespace tilewright
