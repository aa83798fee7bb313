#include "tests/twin/machine.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "cache/files.hpp"
#include "common/embedded.hpp"
#include "common/hash.hpp"
#include "tests/support/support.hpp"
#include "tests/twin/threads.hpp"
#include "tests/twin/tma.hpp"

namespace twin {
namespace {

using namespace tilewright;
namespace fs = std::filesystem;

std::string twin_headers() {
  std::string text = embedded_templates().hash;
  for (const char* name : {"threads.hpp", "builtins.hpp", "fp8.hpp", "templates/ptx/core.cuh", "templates/ptx/mma.cuh",
                           "templates/ptx/hopper.cuh", "templates/ptx/wgmma.cuh"}) {
    text += read_file(test::source_folder / "tests/twin" / name, SIZE_MAX);
  }
  return text;
}

std::vector<u64> prepared_operands(const Recipe& recipe, const Bindings& bindings) {
  std::vector<u64> addresses;
  for (std::size_t index = 0; index < recipe.operands.size(); ++index) {
    if (recipe.operands[index].prepared) addresses.push_back(bindings.pointers.at(index));
  }
  return addresses;
}

}  // namespace

Entry build(const Kernel& kernel, const fs::path& libraries) {
  static const std::string headers = twin_headers();
  const std::string source = fmt::format(
      "{}\nextern \"C\" void twin_entry(const void* const* arguments) {{\n"
      "  call_kernel({}{}, arguments);\n}}\n",
      kernel.source, kernel.entry.starts_with("reference") ? "tilewright::reference::" : "", kernel.entry);
  const fs::path library = libraries / (hash_of(headers + source) + ".so");
  if (!exists(library)) {
    const test::TemporaryFolder folder;
    const std::string root = test::source_folder;
    // Linking the system's libraries would take a third of the time. This process has all that a kernel calls in them.
    const test::Outcome outcome =
        test::run_program({TILEWRIGHT_HOST_COMPILER, "-std=c++20", "-Og", "-w", "-shared", "-fPIC", "-ffp-contract=off",
                           "-fno-strict-aliasing", "-fno-gnu-unique", "-I" + root + "/tests/twin", "-I" + root,
                           "-I" + root + "/include", "-include", "builtins.hpp", folder.write("kernel.cpp", source),
                           "-o", folder / "kernel.so", "-nostdlib", "-lgcc"});
    if (outcome.status != 0) fail("the twin cannot build {}:\n{}\n{}", kernel.entry, outcome.err, kernel.source);
    create_directories(library.parent_path());
    replace_file(library, read_file(folder / "kernel.so", SIZE_MAX), false);
  }
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail("{}", dlerror());
  return reinterpret_cast<Entry>(dlsym(handle, "twin_entry"));
}

Buffer Machine::allocate(std::size_t bytes) {
  // The slack keeps allocations apart, so that an access just past one is not inside the next.
  void* memory = std::aligned_alloc(256, round_up(bytes, 256) + 256);
  const auto address = reinterpret_cast<u64>(memory);
  allocations_[address] = bytes;
  return {address, std::shared_ptr<void>(memory, [this, address](void* freed) {
            allocations_.erase(address);
            std::free(freed);
          })};
}

void Machine::set(u64 address, unsigned char value, std::size_t bytes) {
  std::memset(reinterpret_cast<void*>(address), value, bytes);
}
void Machine::write(u64 address, const void* from, std::size_t bytes) {
  std::memcpy(reinterpret_cast<void*>(address), from, bytes);
}
void Machine::read(void* to, u64 address, std::size_t bytes) {
  std::memcpy(to, reinterpret_cast<void*>(address), bytes);
}

void Machine::run(const Recipe& recipe, const Bindings& bindings) {
  static OnceMap<Entry> entries;
  for (Launch launch : recipe.launches) {
    launch.blocks = launch.blocks_for(bindings);
    if (launch.blocks == 0) continue;
    alignas(vector_bytes) std::array<std::byte, max_parameter_bytes> parameters{};
    launch.parameters.write(parameters.data(), bindings);
    std::deque<Tensor> tensors;
    std::vector<TensorMap> tensor_maps;
    tensor_maps.reserve(launch.tensor_maps.size());
    for (const TensorMapRecipe& map : launch.tensor_maps)
      tensor_maps.push_back({.tensor = &tensors.emplace_back(map, bindings[map.base]), .unused = {}});
    const std::array<const void*, 2> arguments{parameters.data(), tensor_maps.data()};
    const Kernel& kernel = launch.kernel;
    run_grid(entries.get(kernel.entry + kernel.source, [&] { return build(kernel, test::build_folder / "twin"); }),
             arguments.data(), launch, {.allocations = allocations_, .prepared = prepared_operands(recipe, bindings)});
  }
}

}  // namespace twin
