#include "runtime/compiler.hpp"

#include "runtime/nvrtc.hpp"

namespace tilewright {

const Image& Compiler::image_of(const Kernel& kernel) {
  return images_.get(kernel.source, [&] {
    const std::string key = hash_of(compilation_recipe(architecture_) + "\n" + kernel.source);
    std::optional<std::string> bytes = store_.find(key);
    if (!bytes) {
      bytes = compile(kernel, architecture_).image;
      ++compilations_;
      store_.add(key, *bytes);
    }
    return Image{key, std::move(*bytes)};
  });
}

}  // namespace tilewright
