#include "tuner/known_device.hpp"

#include "generator/problem.hpp"
#include "runtime/gpu.hpp"

namespace tilewright {

Device device_for(const DeviceKey& key) {
  try {
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
      if (key_of(describe_gpu(ordinal)) == key) return describe_gpu(ordinal);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this machine has no driver.
  }
  check_range("sm_count", {key.sm_count}, 1, 4096);
  Device device = device_named(fmt::format("sm_{}", key.architecture));
  device.name = key.name;
  device.sm_count = key.sm_count;
  return device;
}

}  // namespace tilewright
