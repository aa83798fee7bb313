// Loads a cache, runs one GEMM through the runtime library, and checks it.
//
//   tilewright tune gemm type=f16 m=1024 n=1024 k=1024 trans_b=true --cache gpu.json
//   example_gemm gpu.json
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

#include <tilewright/tilewright.hpp>

namespace {

constexpr std::size_t size = 1024;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

auto allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return std::unique_ptr<void, cudaError_t (*)(void*)>(memory, cudaFree);
}

int run(const char* cache) {
  const tilewright::Context context({.cache = cache, .on_warning = [](const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); }});
  const tilewright::Plan plan = context.plan(tilewright::Gemm{.type = tilewright::Type::f16, .m = size, .n = size, .k = size, .trans_b = true});
  std::printf("%s (%s)\n", plan.config().c_str(), plan.source() == tilewright::Source::tuned ? "tuned" : "not measured for this problem");

  // Row i of A holds i % 3 throughout, so row i of A times row j of A is (i % 3) (j % 3) size.
  std::vector<__half> values(size * size);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = float(i / size % 3);
  const std::size_t bytes = values.size() * sizeof(__half);
  const auto a = allocate(bytes);
  const auto c = allocate(bytes);
  const auto workspace = allocate(plan.workspace_bytes());
  check(cudaMemcpy(a.get(), values.data(), bytes, cudaMemcpyHostToDevice));

  plan.run({.a = a.get(), .b = a.get(), .c = c.get(), .workspace = workspace.get()}, /*stream=*/nullptr);

  check(cudaMemcpy(values.data(), c.get(), bytes, cudaMemcpyDeviceToHost));
  int wrong = 0;
  for (std::size_t i = 0; i < values.size(); ++i) wrong += float(values[i]) == float(i / size % 3 * (i % size % 3) * size) ? 0 : 1;
  std::printf("%zu results, %d wrong\n", values.size(), wrong);
  return wrong == 0 ? 0 : 1;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    return run(count > 1 ? arguments[1] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
