// Specs as C++ initializers, and the frame of a generated kernel. Only numbers and enumerators get here:
// no text from a user or a file becomes source.
#pragma once

#include <string>
#include <string_view>

#include "generator/recipe.hpp"
#include "templates/spec/gemm.cuh"
#include "templates/spec/patch.cuh"
#include "templates/spec/sparse.cuh"
#include "templates/spec/warp.cuh"
#include "templates/spec/warpgroup.cuh"

namespace tilewright {

std::string to_source(Type type);
std::string to_source(const OperandSpec& spec);
std::string to_source(const EpilogueSpec& spec);
std::string to_source(const WarpSpec& spec);
std::string to_source(const WarpgroupSpec& spec);
std::string to_source(const GemmShape& shape);
std::string to_source(const GeometryBasis& geometry);
std::string to_source(const PatchSpec& spec);
std::string to_source(const DepthwiseSpec& spec);
std::string to_source(const ConvShape& shape);
std::string to_source(const SparseFilter& filter);
std::string to_source(const SparseBasis& geometry);
std::string to_source(const GatherSpec& spec);

/// For KernelOutline::constants.
std::string layout_constant(WeightLayout layout);

/// The statement that gives a kernel's body its `shape`: these constants, or the one in its parameters.
std::string shape_statement(std::string_view type, const std::string& constants, bool specialize);

/// The line that defines `struct Wgmma`. X has no orientation if it comes from registers.
std::string wgmma_definition(Type type, int width, std::optional<bool> x_k_major, bool y_k_major);

struct KernelOutline {
  std::string_view entry;
  std::string_view header;             // Under templates/.
  std::vector<std::string> constants;  // Of `struct Kernel`, each as "Type name = value".
  std::string definitions{};
  std::string launch_bounds{};
  std::string_view parameter_type{};
  std::string_view maps_type{};
  std::string body;
};

Kernel write_kernel(const KernelOutline& outline);

}  // namespace tilewright
