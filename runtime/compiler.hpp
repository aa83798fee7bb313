// Kernel images for one architecture: from memory, else from the cubin store, else from NVRTC.
#pragma once

#include <atomic>
#include <string>

#include "cache/cubin_store.hpp"
#include "generator/recipe.hpp"
#include "runtime/once_map.hpp"

namespace tilewright {

struct Image {
  std::string key;  // A hash of all that went into it.
  std::string bytes;
};

/// Thread-safe. Needs no GPU.
class Compiler {
 public:
  Compiler(int architecture, CubinStore store) : architecture_(architecture), store_(std::move(store)) {}

  const Image& image_of(const Kernel& kernel);

  /// How many times NVRTC has run.
  [[nodiscard]] int compilations() const { return compilations_; }

 private:
  int architecture_;
  CubinStore store_;
  OnceMap<Image> images_;
  std::atomic<int> compilations_ = 0;
};

}  // namespace tilewright
