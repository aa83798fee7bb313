// The CPU twin runs generated kernels without a GPU. This is what a kernel's threads call on.
//
// The twin is stricter than a GPU. Every access must be aligned and inside an allocation; shared memory starts
// as poison; an asynchronous copy poisons its target at once and lands only at its wait; and each warp runs as
// far ahead of the others as the barriers let it.
#pragma once

namespace twin {

struct Place {
  unsigned x;
};

extern Place thread_index, block_index, block_count;

void sync_block();
void sync_warp();

/// Gives every lane what all 32 lanes passed in, as 32 rows of eight registers.
using Registers = unsigned[8];
const Registers* exchange_in_warp(const Registers& mine);

void follow_previous_kernel();

/// Checked pointers. Unless `valid_bytes` is less, an access takes `bytes` bytes, and is aligned to as many.
void* global_memory(unsigned long long address, int bytes, int valid_bytes);
void* shared_memory(unsigned address, int bytes);

void copy_async(unsigned to, unsigned long long from, int bytes, int valid_bytes);
void commit_copies();
void wait_for_copies(int pending_groups);

}  // namespace twin
