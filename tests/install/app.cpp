// A user's program: it loads a cache, and runs the kernel that was tuned for it.
#include <tilewright/tilewright.hpp>

#include <cstdio>

int main(int /*count*/, char** arguments) {
  const tilewright::Context context({.cache = arguments[1]});
  const tilewright::Plan plan = context.plan(tilewright::Gemm{.m = 64, .n = 72, .k = 80});
  // The fake driver never touches memory.
  const auto address = [](std::size_t number) { return reinterpret_cast<void*>(number << 32); };
  plan.run({.a = address(1), .b = address(2), .c = address(3), .workspace = address(4)});
  std::printf("%s\n", plan.source() == tilewright::Source::tuned ? "tuned" : "not tuned");
}
