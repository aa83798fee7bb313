// ONNX Runtime's C++ wrappers, on the functions that it hands to a plugin. Nothing is linked.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <exception>
#include <string>

static_assert(ORT_API_VERSION >= 24, "The provider needs the headers of ONNX Runtime 1.24 or later");

namespace tilewright::onnx {

constexpr const char* provider_name = "TilewrightExecutionProvider";
constexpr std::uint32_t nvidia_vendor_id = 0x10DE;

/// No exception may reach ONNX Runtime, which has a C++ library of its own.
OrtStatus* status_of(auto action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

inline void write_log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& message) {
  const Ort::Status ignored(Ort::GetApi().Logger_LogMessage(logger, level, message.c_str(), "tilewright", 0, ""));
}

}  // namespace tilewright::onnx
