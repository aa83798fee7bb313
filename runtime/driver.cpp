#include "runtime/driver.hpp"

#include <dlfcn.h>
#include <link.h>

#include "common/errors.hpp"

namespace tilewright {
namespace {

void* driver_library() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) fail("no GPU: the NVIDIA driver cannot be loaded ({})", dlerror());
  return library;
}

}  // namespace

std::filesystem::path driver_path() {
  link_map* loaded = nullptr;
  if (dlinfo(driver_library(), RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) fail("{}", dlerror());
  return loaded->l_name;
}

void* find_driver_function(const char* name, int version) {
  static const auto get_address = [] {
    void* function = dlsym(driver_library(), "cuGetProcAddress_v2");
    if (function == nullptr) fail("the NVIDIA driver is too old: it must support CUDA 12.0 or later");
    return reinterpret_cast<PFN_cuGetProcAddress_v12000>(function);
  }();
  void* function = nullptr;
  if (get_address(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) != CUDA_SUCCESS ||
      function == nullptr) {
    fail("no GPU: the NVIDIA driver lacks {}", name);
  }
  return function;
}

void check_driver_result(CUresult result, const char* function) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  reinterpret_cast<PFN_cuGetErrorString_v6000>(find_driver_function("cuGetErrorString", 6000))(result, &text);
  fail("{} failed: {} (CUDA error {})", function, text == nullptr ? "unknown error" : text, int(result));
}

std::optional<CudaVersion> installed_driver() try {
  int version = 0;
  DriverFunction<PFN_cuDriverGetVersion_v2020>{"cuDriverGetVersion", 2020}(&version);
  return CudaVersion{.major = version / 1000, .minor = version % 1000 / 10};
} catch (const Error&) {
  return std::nullopt;
}

const Driver& driver() {
  static const Driver loaded = [] {
    const Driver functions;
    check_driver_result(functions.initialize.unchecked(0), "no GPU: cuInit");
    return functions;
  }();
  return loaded;
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().get_capture_status(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

GraphExec capture(const std::function<void()>& work, CUstream stream, CUstreamCaptureMode mode) {
  using Graph = Owned<CUgraph, &Driver::destroy_graph>;
  CUgraph graph = nullptr;
  driver().begin_capture(stream, mode);
  try {
    work();
  } catch (...) {
    driver().end_capture.unchecked(stream, &graph);
    const Graph discarded(graph);
    throw;
  }
  driver().end_capture(stream, &graph);
  const Graph owner(graph);
  CUgraphExec executable = nullptr;
  driver().instantiate_graph(&executable, graph, 0);
  return GraphExec(executable);
}

OwnedStream make_stream() {
  CUstream stream = nullptr;
  driver().create_stream(&stream, CU_STREAM_NON_BLOCKING);
  return OwnedStream(stream);
}

}  // namespace tilewright
