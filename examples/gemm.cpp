// Loads a cache, runs one GEMM through the runtime library, and checks it.
//
//   tilewright tune gemm type=f16 m=1024 n=1024 k=1024 trans_b=true --cache gpu.json
//   example_gemm gpu.json
#include <cuda_fp16.h>

#include "device_memory.hpp"

int main(int count, char** arguments) try {
  constexpr std::size_t size = 1024;
  const tilewright::Context context({.cache = count > 1 ? arguments[1] : "", .on_warning = example::warn});
  const tilewright::Plan plan =
      context.plan(tilewright::Gemm{.type = tilewright::Type::f16, .m = size, .n = size, .k = size, .trans_b = true});
  std::printf("%s (%s)\n", plan.config().c_str(),
              plan.source() == tilewright::Source::tuned ? "tuned" : "not measured for this problem");

  // Row i of A holds i % 3 throughout, so row i of A times row j of A is (i % 3) (j % 3) size.
  std::vector<__half> values(size * size);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = int(i / size % 3);
  const example::DeviceMemory a = example::upload(values);
  const example::DeviceMemory c = example::allocate(values.size() * sizeof(__half));
  const example::DeviceMemory workspace = example::allocate(plan.workspace_bytes());

  plan.run({.a = a.get(), .b = a.get(), .c = c.get(), .workspace = workspace.get()}, /*stream=*/nullptr);

  values = example::download<__half>(c, values.size());
  int wrong = 0;
  for (std::size_t i = 0; i < values.size(); ++i)
    wrong += int(values[i]) == int(i / size % 3 * (i % size % 3) * size) ? 0 : 1;
  std::printf("%zu results, %d wrong\n", values.size(), wrong);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  example::warn(error.what());
  return 1;
}
