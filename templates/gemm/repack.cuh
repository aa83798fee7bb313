// Copies operands into the workspace with aligned rows, in the same orientation or transposed, and perhaps sliced.
#pragma once

#include "templates/parts/slices.cuh"
#include "templates/parts/staging.cuh"
#include "templates/spec/gemm.cuh"

namespace tilewright {

constexpr u32 early_blocks = 512;

/// A vector or a tile of an operand.
struct RepackUnit {
  u32 batch, down, across;

  TW_DEVICE RepackUnit(const RepackOperand& operand, u32 index)
      : batch(operand.by_down.quotient(operand.by_across.quotient(index))),
        down(operand.by_down.remainder(operand.by_across.quotient(index))),
        across(operand.by_across.remainder(index)) {}
};

template <int ElementBytes>
TW_DEVICE Span source_vector(const RepackOperand& operand, u32 batch, u32 row, u32 vector, bool exists) {
  const int cols_left = int(operand.cols - vector * (vector_bytes / ElementBytes));
  return {operand.from + operand.from_strides.offset(batch, row) + u64{vector} * vector_bytes,
          bytes_in_vector<ElementBytes>(cols_left), exists};
}

/// The first blocks start while the previous kernel ends, and can bring their vectors as far as L2 meanwhile.
template <int Align, int Count, class SpanOf>
TW_DEVICE void load_source(Vector (&vectors)[Count], SpanOf span_of) {
#pragma unroll
  for (int i = 0; i < Count && blockIdx.x < early_blocks; ++i) {
    if (const Span span = span_of(i); span.exists && span.bytes > 0) prefetch_to_l2(span.address);
  }
  follow_previous_kernel();
  load_vectors<Align>(vectors, span_of);
}

/// Gives `store(byte, bits)` the bits that belong at `byte` of the copy, or each plane of them at its own place.
template <int Planes, int Bytes, class Store>
TW_DEVICE void store_planes(u64 byte, Bits<Bytes> bits, Store store) {
#pragma unroll
  for (int plane = 0; plane < Planes; ++plane) {
    Bits<Bytes> stored = bits;
#pragma unroll
    for (int i = 0; i < Bytes / 4 && Planes > 1; ++i) stored.reg[i] = sliced_for_plane(bits.reg[i], plane);
    store(Planes == 1 ? byte
                      : (byte / sliced_piece_bytes * Planes + plane) * sliced_piece_bytes + byte % sliced_piece_bytes,
          stored);
  }
}

template <int ElementBytes, int Align, int Planes>
TW_DEVICE void pad_block(const RepackOperand& operand, u32 block) {
  const auto index = [&](int i) { return (block * repack_vectors_per_thread + i) * helper_threads + threadIdx.x; };
  Vector vectors[repack_vectors_per_thread];
  load_source<Align>(vectors, [&](int i) {
    const RepackUnit unit(operand, index(i));
    return source_vector<ElementBytes>(operand, unit.batch, unit.down, unit.across, index(i) < operand.units);
  });
#pragma unroll
  for (int i = 0; i < repack_vectors_per_thread; ++i) {
    store_planes<Planes>(u64{index(i)} * vector_bytes, vectors[i], [&](u64 byte, Vector vector) {
      store_global(operand.to + byte, vector, index(i) < operand.units);
    });
  }
}

/// A thread loads one vector of four rows, and stages each of its columns as part of a row of the result.
template <int ElementBytes, int Align, int Planes>
TW_DEVICE void transpose_block(const RepackOperand& operand, u32 block) {
  constexpr int per_vector = vector_bytes / ElementBytes;
  using Tile = SharedTile<transpose_tile / ElementBytes, Planes * transpose_tile * ElementBytes>;
  const RepackUnit unit(operand, block);
  const u32 vector = threadIdx.x % 8;
  const u32 quad = threadIdx.x / 8;
  const u32 first_row = unit.down * transpose_tile;
  const u32 first_col = unit.across * Tile::rows;

  Vector rows[4];
  load_source<Align>(rows, [&](int i) {
    const u32 row = first_row + 4 * quad + i;
    return source_vector<ElementBytes>(operand, unit.batch, row, unit.across * 8 + vector, row < u32(operand.rows));
  });
#pragma unroll
  for (int col = 0; col < per_vector; ++col) {
    Bits<4 * ElementBytes> column;
#pragma unroll
    for (int i = 0; i < ElementBytes; ++i)
      column.reg[i] = gather_column<ElementBytes>(rows + i * 4 / ElementBytes, col);
    store_planes<Planes>(quad * 4 * ElementBytes, column, [&](u32 byte, auto bits) {
      store_shared(shared_base() + Tile::offset(vector, byte, 8 * col), bits);
    });
  }
  __syncthreads();

  const i64 first_byte = i64{first_row} * ElementBytes * Planes;
  const Rectangle to{.address = operand.to + operand.to_strides.offset(unit.batch, first_col) + first_byte,
                     .pitch_bytes = operand.to_strides.row_bytes,
                     .rows = min_of(Tile::rows, int(operand.cols - first_col)),
                     .row_bytes = int(min_of<i64>(Tile::row_bytes, operand.to_strides.row_bytes - first_byte))};
  Staging<Tile, helper_threads, per_vector, vector_bytes>::drain(shared_base(), to, threadIdx.x);
}

template <Repack Kind, int ElementBytes, bool KMajor, int Align>
TW_DEVICE void repack_block(const RepackOperand& operand, u32 block) {
  if constexpr (transposes(Kind, KMajor)) {
    transpose_block<ElementBytes, Align, planes_of(Kind)>(operand, block);
  } else if constexpr (Kind != Repack::none) {
    pad_block<ElementBytes, Align, planes_of(Kind)>(operand, block);
  }
}

/// One launch serves both operands.
template <class K>
TW_DEVICE void repack_operands(const RepackParameters& parameters) {
  if (blockIdx.x < parameters.a_blocks) {
    repack_block<K::a, K::element_bytes, K::from_a.k_major, K::from_a.align_bytes>(parameters.a, blockIdx.x);
  } else {
    repack_block<K::b, K::element_bytes, K::from_b.k_major, K::from_b.align_bytes>(parameters.b,
                                                                                   blockIdx.x - parameters.a_blocks);
  }
}

}  // namespace tilewright
