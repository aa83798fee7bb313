// The library's two entry points, and the factory that offers the GPUs and makes a provider for each session.
#include <algorithm>
#include <array>
#include <span>

#include "common/names.hpp"
#include "generator/architecture.hpp"
#include "onnxruntime/plugin/memory.hpp"
#include "onnxruntime/plugin/provider.hpp"

namespace tilewright::onnx {
namespace {

using HardwareList = std::span<const OrtHardwareDevice* const>;

/// Such as "0000:3b:00.0".
std::string bus_id_of(int ordinal) {
  std::array<char, 32> text{};
  driver().get_bus_id(text.data(), int(text.size()), ordinal);
  return lower_case(text.data());
}

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const OrtLogger* logger) : OrtEpFactory{}, logger_(logger) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Tilewright"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return nvidia_vendor_id; };
    GetVersion = [](const OrtEpFactory*) noexcept { return TILEWRIGHT_VERSION; };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, std::size_t found_count,
                             OrtEpDevice** offers, std::size_t room, std::size_t* count) noexcept {
      return status_of([&] { *count = static_cast<Factory*>(self)->offer_gpus({found, found_count}, {offers, room}); });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const* metadata,
                  std::size_t count, const OrtSessionOptions* options, const OrtLogger* session_logger,
                  OrtEp** provider) noexcept {
      return status_of([&] {
        if (count != 1) refuse("a session runs on one GPU, but {} were given", count);
        const int device = std::stoi(Ort::GetApi().GetKeyValue(*metadata, "device_id"));
        *provider = std::make_unique<Provider>(device, options, session_logger).release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return status_of([&] {
        const int device = Ort::ConstMemoryInfo(info).GetDeviceId();
        *allocator = std::make_unique<GpuAllocator>(static_cast<Factory*>(self)->memories_.at(device)).release();
      });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      delete static_cast<GpuAllocator*>(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return status_of([&] { *transfer = data_transfer(); });
    };
    CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                   OrtSyncStreamImpl** stream) noexcept {
      return status_of([&] { *stream = nullptr; });
    };
  }

 private:
  using OwnedHardware = std::unique_ptr<OrtHardwareDevice, decltype(OrtEpApi::ReleaseHardwareDevice)>;

  /// Returns how many. The driver lists them, as ONNX Runtime can miss one in a container or a virtual machine.
  std::size_t offer_gpus(HardwareList found, std::span<OrtEpDevice*> offers) {
    int gpus = 0;
    try {
      gpus = gpu_count();
    } catch (const Error& error) {
      write_log(logger_, ORT_LOGGING_LEVEL_INFO, fmt::format("Tilewright offers no device: {}", error.what()));
    }
    std::size_t count = 0;
    for (int ordinal = 0; ordinal < gpus && count < offers.size(); ++ordinal) {
      if (const Device gpu = describe_gpu(ordinal); gpu.architecture >= oldest_architecture)
        offers[count++] = offer_gpu(ordinal, gpu, found);
    }
    return count;
  }

  OrtEpDevice* offer_gpu(int ordinal, const Device& gpu, HardwareList found) {
    const Ort::KeyValuePairs metadata({{"device_id", std::to_string(ordinal)}, {"name", gpu.name}});
    OrtEpDevice* offer = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(this, hardware_for(ordinal, found), metadata, nullptr, &offer));
    // With this name and this vendor, it is what ONNX Runtime's Python calls "cuda".
    const auto memory = memories_.try_emplace(ordinal, "Cuda", OrtMemoryInfoDeviceType_GPU, nvidia_vendor_id, ordinal,
                                              OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator);
    Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(offer, memory.first->second));
    return offer;
  }

  const OrtHardwareDevice* hardware_for(int ordinal, HardwareList found) {
    const std::string bus_id = bus_id_of(ordinal);
    for (const OrtHardwareDevice* each : found) {
      const char* own = Ort::ConstHardwareDevice(each).Metadata().GetValue("pci_bus_id");
      if (own != nullptr && lower_case(own) == bus_id) return each;
    }
    const Ort::KeyValuePairs metadata(std::unordered_map<std::string, std::string>{{"pci_bus_id", bus_id}});
    OrtHardwareDevice* made = nullptr;
    Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(OrtHardwareDeviceType_GPU, nvidia_vendor_id, ordinal,
                                                           "NVIDIA", metadata, &made));
    return hardware_.emplace_back(made, Ort::GetEpApi().ReleaseHardwareDevice).get();
  }

  const OrtLogger* logger_;
  std::vector<OwnedHardware> hardware_;
  std::map<int, Ort::MemoryInfo> memories_;  // By the GPU's ordinal.
};

}  // namespace
}  // namespace tilewright::onnx

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks these names up.
extern "C" [[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                                                       const OrtLogger* logger,
                                                                       OrtEpFactory** factories, std::size_t room,
                                                                       std::size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_EP_FAIL, "this ONNX Runtime is older than the provider's headers");
  Ort::InitApi(api);
  return tilewright::onnx::status_of([&] {
    *count = std::min<std::size_t>(room, 1);
    if (room > 0) *factories = new tilewright::onnx::Factory(logger);
  });
}

extern "C" [[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<tilewright::onnx::Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
