// The state of the cluster that is running, which all parts of the twin share.
#pragma once

#include <ucontext.h>

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "tests/twin/grid.hpp"
#include "tests/twin/threads.hpp"

namespace twin {

using tilewright::i64;
using tilewright::u32;
using tilewright::u64;
using tilewright::warp_threads;

constexpr unsigned char poison = 0xff;

/// Asynchronous work in order of issue, which is waited for in groups.
template <class Work>
class AsyncQueue {
 public:
  void start(Work work) { work_.push_back(std::move(work)); }
  void commit() { group_ends_.push_back(started()); }
  [[nodiscard]] std::size_t started() const { return finished_ + work_.size(); }
  [[nodiscard]] bool idle() const { return work_.empty(); }

  /// How much must have finished if only the newest `pending` groups may go on.
  [[nodiscard]] std::size_t all_but(int pending) const {
    return std::ssize(group_ends_) > pending ? group_ends_[group_ends_.size() - 1 - pending] : 0;
  }

  /// Passes what is left of the first `count` to `finish`.
  void finish_first(std::size_t count, auto finish) {
    for (; finished_ < count; ++finished_, work_.pop_front()) finish(work_.front());
  }

 private:
  std::deque<Work> work_;
  std::vector<std::size_t> group_ends_;
  std::size_t finished_ = 0;
};

struct Copy {
  u32 to;
  const void* from;
  int bytes, valid_bytes;
};

/// One thread's share of a wgmma.
struct Wgmma {
  const WgmmaForm* form;
  void* accumulators;
  bool x_in_registers;
  std::array<u32, 4> x_registers;
  u64 x_descriptor, y_descriptor;
  bool add;
  u64 started_at;
};

/// A thread sleeps while `*counter` is `value`. The rest is for the report of a deadlock.
struct Sleep {
  const u64* counter = nullptr;
  u64 value = 0;
  const char* what = "";
  u32 which = 0;
};

/// Where a fiber goes on, as __builtin_setjmp() keeps it.
using ResumePoint = std::array<void*, 5>;

struct Thread {
  ucontext_t start{};
  bool started = false;
  ResumePoint resume_point{};
  Sleep sleep;
  bool exited = false;
  bool followed_previous_kernel = false;
  AsyncQueue<Copy> copies;
  AsyncQueue<std::function<void()>> box_stores;
  AsyncQueue<Wgmma> wgmmas;
};

/// Threads that have exited count as arrived.
struct Barrier {
  int members = 0, arrived = 0;
  u64 generation = 0;
};

struct Warp {
  Barrier barrier{warp_threads};
  Registers exchanged[2][warp_threads]{};  // Two sets, so that a fast lane cannot overwrite what a slow one reads.
};

struct Mbarrier {
  int arrivals = 0, missing_arrivals = 0;
  i64 missing_bytes = 0;
  u32 parity = 0;                                  // Of the phase that is still open.
  std::vector<std::function<void()>> in_flight{};  // It lands when a thread waits here.
  u64 changes = 0;                                 // Wakes those threads.
};

struct Block {
  u32 index = 0;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<unsigned char> shared;
  std::vector<u64> written_at;  // For each 16 bytes of shared memory.
  Barrier barrier;
  std::array<Barrier, 16> named_barriers{};
  std::map<u32, Mbarrier> mbarriers;
};

struct Cluster {
  const GlobalMemory& memory;
  std::vector<Block> blocks;
  Barrier barrier;
  u64 clock = 0;  // Counts writes to shared memory.
};

Cluster& this_cluster();
Block& this_block();
Warp& this_warp();
Thread& this_thread();

/// Ends the launch with an error that names this thread.
void report(const char* what, u64 address);
inline void require(bool condition, const char* what, u64 address = 0) {
  if (!condition) report(what, address);
}

/// It must still be running.
Block& block_of_rank(u32 rank);

void sleep_while_unchanged(const u64& counter, const char* what, u32 which);

/// Lets every other warp run as far as it can.
void let_others_run();

/// These check bounds, but not alignment.
unsigned char* global_bytes(u64 address, i64 bytes, Access access);
unsigned char* shared_bytes(Block& block, u32 address, int bytes, Access access);

/// For a unit that reads shared memory some time after its instruction was issued.
const unsigned char* unchanged_shared_bytes(u32 address, int bytes, u64 since);

/// The address at which TMA and wgmma keep a byte of a tile whose rows are swizzled within `swizzle_bytes`.
constexpr u32 swizzled(u32 address, u32 swizzle_bytes) {
  return swizzle_bytes < 32 ? address : address ^ ((address >> 7) % (swizzle_bytes / 16) * 16);
}

/// Lands the first `count` copies that the thread has started.
void land_copies(Block& block, Thread& thread, std::size_t count);

/// Once a thread waits at the block's mbarrier, `land` runs and so many bytes count as arrived.
void land_at_wait(Block& block, u32 barrier, int bytes, std::function<void()> land);

}  // namespace twin
