#include "onnxruntime/plugin/memory.hpp"

#include <algorithm>

namespace tilewright::onnx {
namespace {

bool is_on_gpu(const OrtMemoryDevice* memory) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
         api.MemoryDevice_GetVendorId(memory) == nvidia_vendor_id;
}

bool is_reachable(const OrtMemoryDevice* memory) {
  return is_on_gpu(memory) || Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
}

/// Returns when they have arrived. `gpu` is the memory of one side.
void copy_bytes(void* to, const Ort::ConstValue& from, const OrtMemoryDevice* gpu, CUstream stream) {
  if (from.GetTensorSizeInBytes() == 0) return;
  const ContextScope scope(int(Ort::GetEpApi().MemoryDevice_GetDeviceId(gpu)));
  driver().copy(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from.GetTensorRawData()),
                from.GetTensorSizeInBytes(), stream);
  driver().synchronize(stream);
}

/// `queue` is that of another provider, if its tensors come this way.
void copy_tensor(const OrtValue* from, OrtValue* to, OrtSyncStream* queue) {
  const OrtEpApi& api = Ort::GetEpApi();
  const OrtMemoryDevice* gpu = api.Value_GetMemoryDevice(is_on_gpu(api.Value_GetMemoryDevice(from)) ? from : to);
  CUstream stream =
      queue == nullptr ? CU_STREAM_PER_THREAD : static_cast<CUstream>(Ort::GetApi().SyncStream_GetHandle(queue));
  copy_bytes(Ort::UnownedValue(to).GetTensorMutableRawData(), Ort::ConstValue(from), gpu, stream);
}

}  // namespace

GpuAllocator::GpuAllocator(const OrtMemoryInfo* info) : OrtAllocator{}, info_(info) {
  version = ORT_API_VERSION;
  Info = [](const OrtAllocator* self) { return static_cast<const GpuAllocator*>(self)->info_; };
  Free = [](OrtAllocator* self, void* address) { static_cast<GpuAllocator*>(self)->release(address); };
  // Null is the only way to report a failure. A plan or a copy then refuses that address.
  Alloc = [](OrtAllocator* self, std::size_t bytes) {
    void* address = nullptr;
    const Ort::Status ignored(status_of([&] { address = static_cast<GpuAllocator*>(self)->allocate(bytes); }));
    return address;
  };
}

void* GpuAllocator::allocate(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_ + bytes);
  Buffer block;
  if (const auto found = idle_.find(bytes); found != idle_.end()) {
    block = std::move(idle_.extract(found).mapped());
    idle_bytes_ -= bytes;
  } else {
    const ContextScope scope(Ort::ConstMemoryInfo(info_).GetDeviceId());
    // Blocks of ever new sizes must not pile up.
    if (constexpr std::size_t slack_bytes = 64 << 20; idle_bytes_ > 2 * most_lent_bytes_ + slack_bytes)
      free_idle_blocks();
    try {
      block = allocate_on_gpu(bytes);
    } catch (const Error&) {
      // The idle blocks may be what fills the GPU.
      free_idle_blocks();
      block = allocate_on_gpu(bytes);
    }
  }
  lent_bytes_ += bytes;
  return lent_.try_emplace(reinterpret_cast<void*>(block.address), bytes, block).first->first;
}

void GpuAllocator::free_idle_blocks() {
  idle_.clear();
  idle_bytes_ = 0;
}

void GpuAllocator::release(void* address) {
  const std::scoped_lock lock(mutex_);
  const auto block = lent_.extract(address);
  if (block.empty()) return;
  lent_bytes_ -= block.mapped().first;
  idle_bytes_ += block.mapped().first;
  idle_.insert(block.mapped());
}

const void* GpuInputs::address_of(const Ort::ConstValue& input) {
  const std::size_t bytes = input.GetTensorSizeInBytes();
  if (bytes == 0 || is_on_gpu(Ort::GetEpApi().Value_GetMemoryDevice(input))) return input.GetTensorRawData();
  if (!allocator_) allocator_.emplace(run_.GetAllocator(*static_cast<const OrtMemoryInfo*>(gpu_)));
  void* copy = copies_.emplace_back(allocator_->GetAllocation(bytes)).get();
  const ContextScope scope(gpu_.GetDeviceId());
  driver().copy(reinterpret_cast<CUdeviceptr>(copy), reinterpret_cast<CUdeviceptr>(input.GetTensorRawData()), bytes,
                CU_STREAM_PER_THREAD);
  return copy;
}

std::vector<std::int64_t> read_list(const Ort::ConstValue& list) {
  std::vector<std::int64_t> numbers(list.GetTensorSizeInBytes() / sizeof(std::int64_t));
  if (const OrtMemoryDevice* memory = Ort::GetEpApi().Value_GetMemoryDevice(list); is_on_gpu(memory)) {
    copy_bytes(numbers.data(), list, memory, CU_STREAM_PER_THREAD);
  } else {
    std::copy_n(list.GetTensorData<std::int64_t>(), numbers.size(), numbers.begin());
  }
  return numbers;
}

OrtDataTransferImpl* data_transfer() {
  static OrtDataTransferImpl transfer = [] {
    OrtDataTransferImpl made{};
    made.ort_version_supported = ORT_API_VERSION;
    made.Release = [](OrtDataTransferImpl*) noexcept {};
    // NOLINTNEXTLINE(bugprone-exception-escape): the table of functions is there since the library was loaded.
    made.CanCopy = [](const OrtDataTransferImpl*, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
      return is_reachable(from) && is_reachable(to) && (is_on_gpu(from) || is_on_gpu(to));
    };
    made.CopyTensors = [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream** queues,
                          std::size_t count) noexcept {
      return status_of([&] {
        for (std::size_t index = 0; index < count; ++index)
          copy_tensor(from[index], to[index], queues == nullptr ? nullptr : queues[index]);
      });
    };
    return made;
  }();
  return &transfer;
}

}  // namespace tilewright::onnx
