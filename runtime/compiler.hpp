// Kernel images for one architecture: from memory, else from a pack, else from the cubin store, else from NVRTC.
#pragma once

#include <atomic>
#include <string>

#include "cache/cubin_store.hpp"
#include "common/errors.hpp"
#include "generator/recipe.hpp"
#include "runtime/once_map.hpp"

namespace tilewright {

struct Image {
  std::string key;  // A hash of what went into it.
  std::string bytes;
};

/// What a kernel is filed under. A pack's key leaves out NVRTC's version, which cannot be asked where there is none.
std::string store_key(const Kernel& kernel, int architecture);
std::string pack_key(const Kernel& kernel, int architecture);

/// Thread-safe. Needs no GPU.
class Compiler {
 public:
  /// Its kernels may be for another machine.
  Compiler(int architecture, std::filesystem::path store, WarningHandler warn)
      : architecture_(architecture), store_(std::move(store), std::move(warn)) {}

  /// Its kernels are to run here, so it gives none that this machine's driver cannot load.
  Compiler(int architecture, std::filesystem::path store, const WarningHandler& warn, CubinFolder pack);

  const Image& image_of(const Kernel& kernel);
  void compile_all(const Recipe& recipe);

  /// False for what a pack lacks, unless NVRTC can stand in.
  [[nodiscard]] bool can_provide(const Recipe& recipe) const;
  [[nodiscard]] bool has_pack() const { return !pack_.path.empty(); }

  /// From now on, what the pack lacks is added to it. Throws InputError if there is no pack that this driver can load.
  void extend_pack();

  /// How many times NVRTC has run.
  [[nodiscard]] int compilations() const { return compilations_; }

 private:
  int architecture_;
  CubinStore store_;
  CubinFolder pack_;
  bool runs_here_ = false;
  bool extends_pack_ = false;
  Rejection pack_fault_;
  OnceMap<Image> images_;
  std::atomic<int> compilations_ = 0;
};

}  // namespace tilewright
