// Specs as C++ initializers, and the frame of a generated kernel. Only numbers and enumerators get here:
// no text from a user or a file becomes source.
#pragma once

#include <string>
#include <string_view>

#include "generator/recipe.hpp"
#include "templates/spec/gemm.cuh"
#include "templates/spec/warp.cuh"
#include "templates/spec/warpgroup.cuh"

namespace tilewright {

std::string to_source(Type type);
std::string to_source(const OperandSpec& spec);
std::string to_source(const EpilogueSpec& spec);
std::string to_source(const WarpSpec& spec);
std::string to_source(const WarpgroupSpec& spec);
std::string to_source(const GemmShape& shape);

/// The line that defines `struct Wgmma` for a kernel.
std::string wgmma_definition(const WarpgroupSpec& spec);

struct KernelOutline {
  std::string_view entry;
  std::string_view header;  // Under templates/.
  std::vector<std::string> constants;  // Of `struct Kernel`, each as "Type name = value".
  std::string definitions{};
  std::string launch_bounds;
  std::string_view parameter_type;
  std::string_view maps_type{};
  std::string body;
};

Kernel write_kernel(const KernelOutline& outline);

}  // namespace tilewright
