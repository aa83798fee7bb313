// The CUDA driver, loaded on first use, so that everything else works on a machine without one.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <compare>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "generator/device.hpp"

namespace tilewright {

/// Throws Error, with the driver's own vectors, unless `result` is success.
void check_driver_result(CUresult result, const char* function);

std::filesystem::path driver_path();

void* find_driver_function(const char* name, int version);

/// Of CUDA, NVRTC or the driver, whose version is the newest CUDA that it supports.
struct CudaVersion {
  int major = 0, minor = 0;

  auto operator<=>(const CudaVersion&) const = default;
  [[nodiscard]] std::string text() const { return fmt::format("{}.{}", major, minor); }
};

/// Nothing if there is no driver. It needs no GPU.
std::optional<CudaVersion> installed_driver();

/// Calling it throws Error on failure.
template <class Function>
struct DriverFunction {
  const char* name;
  int version;
  Function unchecked = reinterpret_cast<Function>(find_driver_function(name, version));

  void operator()(auto... arguments) const {
    if (const CUresult result = unchecked(arguments...); result != CUDA_SUCCESS) check_driver_result(result, name);
  }
};

// A function's signature depends on the version that is asked for, so each states the one it means.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is the name being declared.
#define TW_DRIVER(member, symbol, version) DriverFunction<PFN_##symbol##_v##version> member = {#symbol, version}

struct Driver {
  TW_DRIVER(initialize, cuInit, 2000);
  TW_DRIVER(get_device_count, cuDeviceGetCount, 2000);
  TW_DRIVER(get_device_name, cuDeviceGetName, 2000);
  TW_DRIVER(get_device_uuid, cuDeviceGetUuid, 11040);
  TW_DRIVER(get_bus_id, cuDeviceGetPCIBusId, 4010);
  TW_DRIVER(get_device_attribute, cuDeviceGetAttribute, 2000);
  TW_DRIVER(retain_primary_context, cuDevicePrimaryCtxRetain, 7000);
  TW_DRIVER(release_primary_context, cuDevicePrimaryCtxRelease, 11000);
  TW_DRIVER(get_current_context, cuCtxGetCurrent, 4000);
  TW_DRIVER(get_context_device, cuCtxGetDevice, 2000);
  TW_DRIVER(push_context, cuCtxPushCurrent, 4000);
  TW_DRIVER(pop_context, cuCtxPopCurrent, 4000);
  TW_DRIVER(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010);

  TW_DRIVER(load_library, cuLibraryLoadData, 12000);
  TW_DRIVER(get_kernel, cuLibraryGetKernel, 12000);
  TW_DRIVER(get_function, cuKernelGetFunction, 12000);
  TW_DRIVER(set_kernel_attribute, cuKernelSetAttribute, 12000);
  TW_DRIVER(get_largest_cluster, cuOccupancyMaxPotentialClusterSize, 11070);
  TW_DRIVER(encode_tensor_map, cuTensorMapEncodeTiled, 12000);
  TW_DRIVER(encode_im2col_map, cuTensorMapEncodeIm2col, 12000);
  TW_DRIVER(move_tensor_map, cuTensorMapReplaceAddress, 12000);
  TW_DRIVER(launch, cuLaunchKernelEx, 11060);

  TW_DRIVER(allocate, cuMemAlloc, 3020);
  TW_DRIVER(free, cuMemFree, 3020);
  TW_DRIVER(copy, cuMemcpyAsync, 4000);
  TW_DRIVER(copy_to_device, cuMemcpyHtoDAsync, 3020);
  TW_DRIVER(copy_to_host, cuMemcpyDtoHAsync, 3020);
  TW_DRIVER(set_bytes, cuMemsetD8Async, 3020);

  TW_DRIVER(create_stream, cuStreamCreate, 2000);
  TW_DRIVER(destroy_stream, cuStreamDestroy, 4000);
  TW_DRIVER(synchronize, cuStreamSynchronize, 2000);
  TW_DRIVER(create_event, cuEventCreate, 2000);
  TW_DRIVER(destroy_event, cuEventDestroy, 4000);
  TW_DRIVER(record_event, cuEventRecord, 2000);
  TW_DRIVER(get_elapsed_ms, cuEventElapsedTime, 2000);
  TW_DRIVER(get_capture_status, cuStreamIsCapturing, 10000);
  TW_DRIVER(begin_capture, cuStreamBeginCapture, 10010);
  TW_DRIVER(end_capture, cuStreamEndCapture, 10000);
  TW_DRIVER(destroy_graph, cuGraphDestroy, 10000);
  TW_DRIVER(instantiate_graph, cuGraphInstantiateWithFlags, 11040);
  TW_DRIVER(destroy_graph_exec, cuGraphExecDestroy, 10000);
  TW_DRIVER(launch_graph, cuGraphLaunch, 10000);
};

#undef TW_DRIVER

/// Throws Error if there is no driver, or no GPU.
const Driver& driver();

/// Owns a driver handle, which `Destroy`, a member of Driver, releases.
template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { (driver().*Destroy).unchecked(handle); }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using OwnedStream = Owned<CUstream, &Driver::destroy_stream>;

/// One that does not wait for the default stream.
OwnedStream make_stream();

bool is_capturing(CUstream stream);

using GraphExec = Owned<CUgraphExec, &Driver::destroy_graph_exec>;

/// What `work` queues on `stream`, ready to replay.
GraphExec capture(const std::function<void()>& work, CUstream stream,
                  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED);

}  // namespace tilewright
