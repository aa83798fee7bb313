// The CPU twin as libcuda.so.1 and as NVRTC, so that code above the public API computes real results with no GPU.
// The GPU is an sm_80, or an sm_89 while TWIN_HAS_FP8 is set. Its memory is the host's, and a "cubin" is the kernel's
// source. A launch runs at once, unless a Sequence is capturing it. The fake driver answers all other calls. Load it
// with RTLD_GLOBAL: kernels call into it.
#include <cuda.h>
#include <nvrtc.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "tests/fake_driver/functions.hpp"
#include "tests/twin/machine.hpp"
#include "tilewright/error.hpp"

namespace {

constexpr int usual_architecture = 80;
constexpr int fp8_architecture = 89;

std::mutex gpu_mutex;

struct LoadedKernel {
  tilewright::Kernel kernel;
  twin::Entry entry = nullptr;  // Built when it is first launched.
};

/// Calls the fake driver's function.
template <class... Arguments>
CUresult fake(const char* name, Arguments... arguments) {
  return reinterpret_cast<CUresult (*)(Arguments...)>(fake_function(name))(arguments...);
}

CUresult get_name(char* name, int size) {
  std::strncpy(name, "CPU twin", size);
  return CUDA_SUCCESS;
}

CUresult get_attribute(int* value, CUdevice_attribute attribute, int device) {
  const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  if (!is_major && attribute != CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    return fake("cuDeviceGetAttribute", value, attribute, device);
  const int architecture = std::getenv("TWIN_HAS_FP8") == nullptr ? usual_architecture : fp8_architecture;
  *value = is_major ? architecture / 10 : architecture % 10;
  return CUDA_SUCCESS;
}

CUresult allocate(void** address, std::size_t bytes) {
  *address = std::aligned_alloc(256, tilewright::round_up(bytes, 256));
  return *address == nullptr ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}
CUresult release(void* address) {
  std::free(address);
  return CUDA_SUCCESS;
}
CUresult copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return CUDA_SUCCESS;
}
CUresult set_bytes(void* to, unsigned char value, std::size_t bytes) {
  std::memset(to, value, bytes);
  return CUDA_SUCCESS;
}

CUresult load_library(const char** library, const char* source) {
  *library = strdup(source);
  return CUDA_SUCCESS;
}
CUresult get_kernel(LoadedKernel** kernel, const char* library, const char* entry) {
  static std::map<std::pair<const char*, std::string>, LoadedKernel> kernels;
  const std::scoped_lock lock(gpu_mutex);
  *kernel = &kernels.try_emplace({library, entry}, LoadedKernel{{entry, library}}).first->second;
  return CUDA_SUCCESS;
}

struct CapturedLaunch {
  CUlaunchConfig config;
  LoadedKernel* kernel;
  std::vector<std::byte> parameters;  // An sm_80 has no tensor maps.
};
using Graph = std::vector<CapturedLaunch>;

thread_local std::unique_ptr<Graph> graph_in_capture;
std::map<void*, Graph> graphs;  // By the fake driver's handles. Those of the tuner only keep time, and are empty.
std::atomic<int> replays = 0;

CUresult launch(const CUlaunchConfig* config, LoadedKernel* loaded, void** arguments) try {
  if (graph_in_capture) {
    const auto* first = static_cast<const std::byte*>(*arguments);
    graph_in_capture->push_back({*config, loaded, {first, first + tilewright::max_parameter_bytes}});
    graph_in_capture->back().config.numAttrs = 0;
    return CUDA_SUCCESS;
  }
  static const twin::Allocations all_but_null{{4096, std::size_t{1} << 48}};
  const std::scoped_lock lock(gpu_mutex);
  if (loaded->entry == nullptr) loaded->entry = twin::build(loaded->kernel, TWIN_LIBRARIES);
  const tilewright::Launch shape{.kernel = {},
                                 .blocks = config->gridDimX,
                                 .threads = int(config->blockDimX),
                                 .shared_bytes = int(config->sharedMemBytes)};
  // A driver is not told which operands are prepared, so only twin::Machine checks what a kernel reads early.
  twin::run_grid(loaded->entry, arguments, shape,
                 {.allocations = all_but_null, .prepared = {all_but_null.begin()->first}});
  // The fake driver keeps the time.
  return fake("cuLaunchKernelEx", config, "");
} catch (const tilewright::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return CUDA_ERROR_ILLEGAL_ADDRESS;
}

CUresult begin_capture(void* stream, CUstreamCaptureMode mode) {
  if (mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) graph_in_capture = std::make_unique<Graph>();
  return fake("cuStreamBeginCapture", stream);
}
/// A graph is instantiated right after its capture, by the same thread.
CUresult instantiate(void** executable, void* graph) {
  const CUresult result = fake("cuGraphInstantiateWithFlags", executable, graph);
  const std::scoped_lock lock(gpu_mutex);
  graphs[*executable] = graph_in_capture ? std::move(*graph_in_capture) : Graph();
  graph_in_capture.reset();
  return result;
}
CUresult launch_graph(void* executable) {
  std::unique_lock lock(gpu_mutex);
  Graph graph = graphs.at(executable);
  lock.unlock();
  for (CapturedLaunch& each : graph) {
    void* parameters = each.parameters.data();
    if (const CUresult result = launch(&each.config, each.kernel, &parameters); result != CUDA_SUCCESS) return result;
  }
  ++replays;
  return fake("cuGraphLaunch", executable);
}

const std::string& source_of(nvrtcProgram program) { return *reinterpret_cast<std::string*>(program); }

template <class T>
nvrtcResult give(T* place, T value) {
  *place = value;
  return NVRTC_SUCCESS;
}

}  // namespace

extern "C" int twin_graph_replays() { return replays; }

CUresult cuGetProcAddress(const char* symbol, void** pfn, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*status*/) {
  static const Functions functions{{"cuDeviceGetName", erased(get_name)},
                                   {"cuDeviceGetAttribute", erased(get_attribute)},
                                   {"cuMemAlloc", erased(allocate)},
                                   {"cuMemFree", erased(release)},
                                   {"cuMemcpyHtoDAsync", erased(copy)},
                                   {"cuMemcpyDtoHAsync", erased(copy)},
                                   {"cuMemsetD8Async", erased(set_bytes)},
                                   {"cuLibraryLoadData", erased(load_library)},
                                   {"cuLibraryGetKernel", erased(get_kernel)},
                                   {"cuLaunchKernelEx", erased(launch)},
                                   {"cuMemcpyAsync", erased(copy)},
                                   {"cuStreamBeginCapture", erased(begin_capture)},
                                   {"cuGraphInstantiateWithFlags", erased(instantiate)},
                                   {"cuGraphLaunch", erased(launch_graph)}};
  const auto found = functions.find(symbol);
  *pfn = found == functions.end() ? fake_function(symbol) : found->second;
  return CUDA_SUCCESS;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
/// No real NVRTC has this version, so a store never takes one's "cubins" for the other's.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 12;
  return give(minor, 99);
}
const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "an error of the twin"; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return give(count, 2); }
nvrtcResult nvrtcGetSupportedArchs(int* list) {
  list[0] = usual_architecture;
  return give(list + 1, fp8_architecture);
}
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int /*count*/,
                               const char* const* /*headers*/, const char* const* /*names*/) {
  return give(program, reinterpret_cast<nvrtcProgram>(new std::string(source)));
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete &source_of(*program);
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcCompileProgram(nvrtcProgram /*program*/, int /*count*/, const char* const* /*options*/) {
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, std::size_t* size) { return give(size, {}); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) { return give(log, {}); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, std::size_t* size) { return give(size, {}); }
nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* ptx) { return give(ptx, {}); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) { return give(size, source_of(program).size()); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  source_of(program).copy(cubin, std::string::npos);
  return NVRTC_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
