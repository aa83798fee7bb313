#include "tests/twin/grid.hpp"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "common/errors.hpp"
#include "tests/twin/state.hpp"

namespace twin {

Place thread_index, block_index, block_count;

namespace {

using tilewright::fail;

constexpr std::size_t stack_bytes = std::size_t{128} << 10;

struct Scheduler {
  Entry entry;
  const void* const* arguments;
  Cluster cluster;
  Block* block = nullptr;
  ResumePoint resume_point{};
  u64 round = 0;  // In each, every warp runs until it sleeps.
  std::string fault{};
};

Scheduler* scheduler = nullptr;

// Most of a kernel's time would go to swapcontext(), which makes a system call for the mask of signals. The compiler's
// own jumps make none. They must not stand in the function that sets their target.
[[noreturn, gnu::noinline]] void jump_to(ResumePoint& point) { __builtin_longjmp(point.data(), 1); }

void yield() {
  if (__builtin_setjmp(this_thread().resume_point.data()) == 0) jump_to(scheduler->resume_point);
}

/// Returns when the thread yields.
void resume(Thread& thread) {
  if (__builtin_setjmp(scheduler->resume_point.data()) != 0) return;
  if (!std::exchange(thread.started, true)) setcontext(&thread.start);
  jump_to(thread.resume_point);
}

bool can_run(const Thread& thread) {
  return !thread.exited && (thread.sleep.counter == nullptr || *thread.sleep.counter != thread.sleep.value);
}

void open_if_complete(Barrier& barrier) {
  if (barrier.arrived < barrier.members) return;
  barrier.arrived = 0;
  ++barrier.generation;
}

void arrive_at(Barrier& barrier) {
  ++barrier.arrived;
  open_if_complete(barrier);
}

void wait_at(Barrier& barrier, const char* what, u32 which = 0) {
  const u64 generation = barrier.generation;
  arrive_at(barrier);
  if (barrier.generation == generation) sleep_while_unchanged(barrier.generation, what, which);
}

Barrier& named_barrier(u32 name, int threads) {
  require(name != 0 && name < this_block().named_barriers.size(), "a named barrier outside 1 to 15", name);
  Barrier& barrier = this_block().named_barriers.at(name);
  require(barrier.arrived == 0 || barrier.members == threads, "two numbers of threads at one named barrier", name);
  barrier.members = threads;
  return barrier;
}

void thread_main() {
  scheduler->entry(scheduler->arguments);
  require(this_thread().box_stores.idle(), "an exit before TMA has read what it stores");
  require(this_thread().wgmmas.idle(), "an exit before a wgmma has finished");
  if (this_block().barrier.members == 1) {
    for (const auto& [address, barrier] : this_block().mbarriers)
      require(barrier.in_flight.empty(), "an exit while data is on its way to the block", address);
  }
  this_thread().exited = true;
  for (Barrier* barrier : {&this_cluster().barrier, &this_block().barrier, &this_warp().barrier}) {
    --barrier->members;
    open_if_complete(*barrier);
  }
  jump_to(scheduler->resume_point);
}

/// Returns whether any of its lanes could run.
bool run_warp(Block& block, std::size_t warp) {
  scheduler->block = &block;
  block_index.x = block.index;
  bool ran = false;
  for (int lane = 0, idle = 0; idle < warp_threads; lane = (lane + 1) % warp_threads, ++idle) {
    thread_index.x = warp * warp_threads + lane;
    if (!can_run(this_thread())) continue;
    resume(this_thread());
    if (!scheduler->fault.empty()) fail("{}", scheduler->fault);
    ran = true;
    idle = -1;
  }
  return ran;
}

/// Names the first thread that sleeps at each barrier.
[[noreturn]] void report_deadlock() {
  std::string sleepers;
  for (const Block& block : this_cluster().blocks) {
    std::set<const u64*> named;
    for (const Thread& thread : block.threads) {
      if (thread.exited || !named.insert(thread.sleep.counter).second) continue;
      sleepers += fmt::format("\n  thread {} of block {} at {} {:#x}", &thread - block.threads.data(), block.index,
                              thread.sleep.what, thread.sleep.which);
    }
  }
  fail("a deadlock: these threads wait forever:{}", sleepers);
}

char* stack_of(std::size_t thread) {
  static std::vector<std::unique_ptr<char[]>> stacks;
  while (stacks.size() <= thread) stacks.push_back(std::make_unique_for_overwrite<char[]>(stack_bytes));
  return stacks[thread].get();
}

void start_block(Block& block, u32 index, const tilewright::Launch& launch) {
  block.index = index;
  block.threads.resize(launch.threads);
  block.warps.resize(launch.threads / warp_threads);
  block.shared.assign(launch.shared_bytes, poison);
  block.written_at.resize(tilewright::ceil_div(launch.shared_bytes, 16));
  block.barrier.members = launch.threads;
  std::size_t stack = std::size_t{index % launch.cluster_blocks} * launch.threads;
  for (Thread& thread : block.threads) {
    getcontext(&thread.start);
    thread.start.uc_stack = {.ss_sp = stack_of(stack++), .ss_flags = 0, .ss_size = stack_bytes};
    makecontext(&thread.start, thread_main, 0);
  }
}

void run_cluster() {
  while (this_cluster().barrier.members > 0) {
    ++scheduler->round;
    bool ran = false;
    for (Block& block : this_cluster().blocks) {
      const std::size_t warps = block.warps.size();
      for (std::size_t i = 0; i < warps; ++i) ran = run_warp(block, block.index % 2 == 0 ? i : warps - 1 - i) || ran;
    }
    if (!ran) report_deadlock();
  }
}

}  // namespace

void run_grid(Entry entry, const void* const* arguments, const tilewright::Launch& launch, const GlobalMemory& memory) {
  const u32 cluster_blocks = launch.cluster_blocks;
  if (launch.blocks % cluster_blocks != 0) fail("{} blocks are no whole clusters of {}", launch.blocks, cluster_blocks);
  block_count.x = launch.blocks;
  for (u32 first = 0; first < launch.blocks; first += cluster_blocks) {
    Scheduler state{.entry = entry,
                    .arguments = arguments,
                    .cluster = {.memory = memory,
                                .blocks = std::vector<Block>(cluster_blocks),
                                .barrier = {.members = launch.threads * launch.cluster_blocks}}};
    scheduler = &state;
    for (u32 rank = 0; rank < cluster_blocks; ++rank) start_block(state.cluster.blocks[rank], first + rank, launch);
    run_cluster();
    scheduler = nullptr;
  }
}

Cluster& this_cluster() { return scheduler->cluster; }
Block& this_block() { return *scheduler->block; }
Warp& this_warp() { return this_block().warps[thread_index.x / warp_threads]; }
Thread& this_thread() { return this_block().threads[thread_index.x]; }

/// An exception cannot leave a fiber, so the scheduler throws it.
void report(const char* what, u64 address) {
  scheduler->fault = fmt::format("{} ({:#x}) in thread {} of block {}", what, address, thread_index.x, block_index.x);
  yield();
}

Block& block_of_rank(u32 rank) {
  require(rank < this_cluster().blocks.size(), "a rank outside the cluster", rank);
  Block& block = this_cluster().blocks[rank];
  require(block.barrier.members > 0, "an access to a block that has exited", rank);
  return block;
}

void sleep_while_unchanged(const u64& counter, const char* what, u32 which) {
  this_thread().sleep = {.counter = &counter, .value = counter, .what = what, .which = which};
  yield();
}

void let_others_run() { sleep_while_unchanged(scheduler->round, "the end of round", u32(scheduler->round)); }

void sync_warp() { wait_at(this_warp().barrier, "the barrier of warp", thread_index.x / warp_threads); }
void sync_block() { wait_at(this_block().barrier, "barrier"); }
void sync_cluster() { wait_at(this_cluster().barrier, "the cluster's barrier"); }
void arrive_named(unsigned name, int threads) { arrive_at(named_barrier(name, threads)); }
void sync_named(unsigned name, int threads) { wait_at(named_barrier(name, threads), "barrier", name); }

const Registers* exchange_in_warp(const Registers& mine) {
  Registers* all = this_warp().exchanged[this_warp().barrier.generation % 2];
  std::ranges::copy(mine, all[thread_index.x % warp_threads]);
  require(this_warp().barrier.members == warp_threads, "a warp-wide instruction after a lane has exited");
  sync_warp();
  return all;
}

}  // namespace twin
