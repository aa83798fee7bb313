#include "runtime/gpu.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "runtime/once_map.hpp"

namespace tilewright {
namespace {

std::optional<int> current_ordinal() {
  // Asking for the device with no context would count as an error under compute-sanitizer.
  CUcontext context = nullptr;
  driver().get_current_context(&context);
  CUdevice device = 0;
  if (context == nullptr || driver().get_context_device.unchecked(&device) != CUDA_SUCCESS) return std::nullopt;
  return device;
}

CUcontext retain_primary_context(int ordinal) {
  CUcontext context = nullptr;
  driver().retain_primary_context(&context, ordinal);
  return context;
}

CUcontext lasting_primary_context(int ordinal) {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::scoped_lock lock(mutex);
  CUcontext& context = contexts[ordinal];
  if (context == nullptr) context = retain_primary_context(ordinal);
  return context;
}

/// For blocks that each fill an SM. The driver answers for a kernel only, and PTX gives it one without NVRTC.
int ask_largest_cluster(int ordinal, const Device& device) {
  constexpr const char* ptx = ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry probe() { ret; }\n";
  const RelaxedCaptureScope relaxed;
  const ContextScope context(ordinal, ContextScope::Retention::brief);
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  // A container may lack the driver's PTX compiler, which nothing else needs.
  if (driver().load_library.unchecked(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0) != CUDA_SUCCESS ||
      driver().get_kernel.unchecked(&kernel, library, "probe") != CUDA_SUCCESS ||
      driver().get_function.unchecked(&function, kernel) != CUDA_SUCCESS) {
    return device.max_cluster_blocks;
  }
  driver().set_kernel_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device.shared_bytes_per_block, kernel,
                                ordinal);
  CUlaunchConfig config{};
  config.gridDimX = device.sm_count * device.max_cluster_blocks;
  config.blockDimX = warp_threads;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = device.shared_bytes_per_block;
  int blocks = 0;
  driver().get_largest_cluster(&blocks, function, &config);
  return std::clamp(blocks, 1, device.max_cluster_blocks);
}

}  // namespace

int gpu_count() {
  int count = 0;
  driver().get_device_count(&count);
  return count;
}

std::string driver_version() { return installed_driver().value_or(CudaVersion()).text(); }

Device describe_gpu(int ordinal) {
  if (ordinal < 0 || ordinal >= gpu_count()) refuse("there is no GPU {}; this machine has {}", ordinal, gpu_count());
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver().get_device_attribute(&value, which, ordinal);
    return value;
  };
  std::array<char, 256> name{};
  driver().get_device_name(name.data(), int(name.size()), ordinal);
  const double transfers_per_s = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  Device device = typical_device(name.data(),
                                 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                                 attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  device.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  device.shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  device.threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  device.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  // Integrated GPUs may report no clocks, and then keep the typical ones.
  if (const int clock_khz = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE); clock_khz > 0)
    device.clock_ghz = clock_khz / 1e6;
  if (const double bits_per_s = transfers_per_s * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
      bits_per_s > 0)
    device.memory_gb_per_s = bits_per_s / 8e9;
  return device;
}

Gpu::Gpu(std::optional<int> ordinal)
    : ordinal_(ordinal.value_or(current_ordinal().value_or(0))), device_(describe_gpu(ordinal_)) {
  if (device_.architecture < oldest_architecture) {
    fail("{} is sm_{}, but Tilewright needs sm_{} or later", device_.name, device_.architecture, oldest_architecture);
  }
  if (!device_.has().clusters) return;
  static OnceMap<int> largest_clusters;
  device_.max_cluster_blocks =
      largest_clusters.get(std::to_string(ordinal_), [&] { return ask_largest_cluster(ordinal_, device_); });
}

std::string uuid_of_gpu(int ordinal) {
  CUuuid uuid{};
  driver().get_device_uuid(&uuid, ordinal);
  return fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<unsigned char, sizeof(uuid)>>(uuid), ""));
}

ContextScope::ContextScope(int ordinal, Retention retention)
    : ordinal_(ordinal), is_brief_(retention == Retention::brief), pushes_(current_ordinal() != ordinal) {
  if (pushes_) driver().push_context(is_brief_ ? retain_primary_context(ordinal) : lasting_primary_context(ordinal));
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
ContextScope::~ContextScope() {
  if (!pushes_) return;
  CUcontext popped = nullptr;
  driver().pop_context.unchecked(&popped);
  if (is_brief_) driver().release_primary_context.unchecked(ordinal_);
}

Buffer allocate_on_gpu(std::size_t bytes) {
  CUdeviceptr address = 0;
  const CUresult result = driver().allocate.unchecked(&address, std::max<std::size_t>(bytes, 1));
  check_driver_result(result, fmt::format("allocating {} MiB of GPU memory", ceil_div(bytes, 1U << 20)).c_str());
  return {address, std::shared_ptr<void>(nullptr, [address](void* /*unused*/) {
            const RelaxedCaptureScope relaxed;
            driver().free.unchecked(address);
          })};
}

Buffer upload_to_gpu(const void* data, std::size_t bytes, int ordinal) {
  const RelaxedCaptureScope relaxed;
  const ContextScope context(ordinal);
  Buffer buffer = allocate_on_gpu(bytes);
  const OwnedStream stream = make_stream();
  driver().copy_to_device(buffer.address, data, bytes, stream.get());
  driver().synchronize(stream.get());
  return buffer;
}

}  // namespace tilewright
