#include "runtime/compiler.hpp"

#include <algorithm>

#include "common/errors.hpp"
#include "common/hash.hpp"
#include "generator/version.hpp"
#include "runtime/driver.hpp"
#include "runtime/nvrtc.hpp"

namespace tilewright {

std::string store_key(const Kernel& kernel, int architecture) {
  return hash_of(compilation_recipe(architecture) + "\n" + version_of(kernel));
}

std::string pack_key(const Kernel& kernel, int architecture) {
  return hash_of(fmt::format("sm_{}\n{}", architecture, version_of(kernel)));
}

Compiler::Compiler(int architecture, std::filesystem::path store, const WarningHandler& warn, CubinFolder pack)
    : architecture_(architecture), store_(std::move(store), warn), pack_(std::move(pack)), runs_here_(true) {
  const CudaVersion installed = installed_driver().value_or(CudaVersion());
  if (pack_.cuda_version() <= installed.major) return;
  pack_fault_ = fmt::format(
      "the pack {} needs a driver for CUDA {}, and this one is for CUDA {}. Update the driver, or run "
      "`tilewright pack` again with TILEWRIGHT_NVRTC set to an NVRTC of CUDA {}",
      pack_.path.parent_path().string(), pack_.cuda_version(), installed.text(), installed.major);
  if (why_no_nvrtc()) return;
  warn(*pack_fault_ + ". Until then its kernels are compiled");
  pack_ = {};
}

const Image& Compiler::image_of(const Kernel& kernel) {
  return images_.get(kernel.source, [&] {
    if (has_pack()) {
      if (pack_fault_) fail("{}", *pack_fault_);
      const std::string key = pack_key(kernel, architecture_);
      if (std::optional<std::string> bytes = pack_.find(key)) return Image{key, std::move(*bytes)};
      if (const std::optional<std::string>& reason = why_no_nvrtc()) {
        fail(
            "the pack {} has no sound {} kernel for this on sm_{}. It serves its own problems, with the version of "
            "Tilewright that wrote it; `tilewright pack` writes it anew. Anything else is compiled, but {}",
            pack_.path.parent_path().string(), kernel.entry, architecture_, *reason);
      }
    }
    if (runs_here_) require_nvrtc();
    const std::string key = store_key(kernel, architecture_);
    std::optional<std::string> bytes = store_.find(key);
    if (!bytes) {
      bytes = compile(kernel, architecture_).image;
      ++compilations_;
      store_.add(key, *bytes);
    }
    if (extends_pack_) pack_.add(pack_key(kernel, architecture_), *bytes);
    return Image{key, std::move(*bytes)};
  });
}

void Compiler::extend_pack() {
  if (!has_pack() || pack_fault_) refuse("extend_pack needs a `cache` that is a pack for this driver");
  require_nvrtc();
  if (nvrtc_major_version() > pack_.cuda_version()) pack_.set_cuda_version(nvrtc_major_version());
  extends_pack_ = true;
}

void Compiler::compile_all(const Recipe& recipe) {
  for (const Launch& launch : recipe.launches) image_of(launch.kernel);
}

bool Compiler::can_provide(const Recipe& recipe) const {
  const auto is_packed = [&](const Launch& launch) {
    return pack_.find(pack_key(launch.kernel, architecture_)).has_value();
  };
  return std::ranges::all_of(recipe.launches, is_packed) || !why_no_nvrtc();
}

}  // namespace tilewright
