#include "runtime/gpu.hpp"

#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <map>
#include <mutex>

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

/// Retained for good, because kernels are never unloaded.
CUcontext primary_context(int ordinal) {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::lock_guard lock(mutex);
  CUcontext& context = contexts[ordinal];
  if (context == nullptr) driver().retain_primary_context(&context, ordinal);
  return context;
}

}  // namespace

int gpu_count() {
  int count = 0;
  driver().get_device_count(&count);
  return count;
}

std::string driver_version() {
  int version = 0;
  driver().get_version(&version);
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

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
  return {.name = name.data(),
          .architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          .threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
          .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
          // Integrated GPUs may report no clocks; the cost model only needs them to be positive.
          .clock_ghz = std::max(attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * 1e-6, 0.5),
          .memory_gb_per_s =
              std::max(transfers_per_s * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8e9, 50.0)};
}

Gpu::Gpu(std::optional<int> ordinal)
    : ordinal_(ordinal.value_or(current_ordinal().value_or(0))), device_(describe_gpu(ordinal_)) {
  if (device_.architecture < oldest_architecture) {
    fail("{} is sm_{}, but Tilewright needs sm_{} or later", device_.name, device_.architecture, oldest_architecture);
  }
}

std::string Gpu::uuid() const {
  CUuuid uuid{};
  driver().get_device_uuid(&uuid, ordinal_);
  return fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<unsigned char, sizeof(uuid)>>(uuid), ""));
}

ContextScope::ContextScope(int ordinal) {
  if (current_ordinal() == ordinal) return;
  driver().push_context(primary_context(ordinal));
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().pop_context.unchecked(&popped);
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

}  // namespace tilewright
