// The host's share: how long planning takes, and how long `run` keeps the calling thread.
#include <chrono>

#include "generator/problem.hpp"
#include "tuner/machine.hpp"

namespace tilewright::bench {
namespace {

double elapsed_us(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

/// The median over bursts that are too short to fill the stream's queue.
double call_us(const std::function<void()>& call, Stream stream) {
  constexpr int burst = 100;
  std::array<double, 21> times{};
  for (double& time : times) {
    time = elapsed_us([&] {
             for (int i = 0; i < burst; ++i) call();
           }) /
           burst;
    driver().synchronize(stream);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void measure() {
  const Context context;
  GpuMachine machine(context);
  const Executable bare =
      machine.load({.buffers = {},
                    .launches = {{.kernel = {"nothing", "extern \"C\" __global__ void nothing() {}"}, .threads = 32}}});
  fmt::print("an empty kernel: {:.2f} us a launch\n",
             call_us([&] { bare.run({}, machine.stream()); }, machine.stream()));

  const Buffer memory = machine.allocate(std::size_t{256} << 20);
  const auto part = [&](u64 index) { return reinterpret_cast<void*>(memory.address + (index << 26)); };
  for (const Gemm& gemm :
       {Gemm{.type = Type::f32, .m = 64, .n = 64, .k = 64}, Gemm{.type = Type::f16, .m = 1024, .n = 1024, .k = 1024},
        Gemm{.type = Type::f16, .m = 8000, .n = 256, .k = 301}}) {
    const double first_us = elapsed_us([&] { std::ignore = context.plan(gemm); });
    const double again_us = call_us([&] { std::ignore = context.plan(gemm); }, machine.stream());
    const Plan plan = context.plan(gemm);
    const double run_us =
        call_us([&] { plan.run({.a = part(0), .b = part(1), .c = part(2), .workspace = part(3)}, machine.stream()); },
                machine.stream());
    fmt::print("{} ({}): first plan {:.1f} ms, again {:.1f} us, run {:.2f} us\n", describe(gemm), plan.config(),
               first_us / 1000, again_us, run_us);
  }
}

}  // namespace
}  // namespace tilewright::bench

int main() try {
  tilewright::bench::measure();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_host: %s\n", error.what());
  return 1;
}
