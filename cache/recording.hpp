// TILEWRIGHT_RECORD: a workload file of the problems that a program plans.
#pragma once

#include <filesystem>

#include "tilewright/problem.hpp"

namespace tilewright {

constexpr std::size_t max_workload_problems = 100000;

/// Adds a canonical problem unless it is there, safely beside other processes. Throws Error, and leaves the file as it
/// is, if that is not a workload or is full.
void add_to_recording(const std::filesystem::path& path, const Problem& problem);

}  // namespace tilewright
