// Workloads: files of problems, or one problem written on the command line. docs/workloads.md has the format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tilewright/problem.hpp"

namespace tilewright {

struct NamedProblem {
  std::string workload;  // The file's stem, or "inline".
  std::string name;      // Its description, unless it was given one.
  Problem problem;       // Canonical.
};

/// Throws InputError, naming the file, the problem and the key.
std::vector<NamedProblem> read_workload(const std::filesystem::path& path);

/// Each word is a file, or an operator's name followed by words of the form key=value.
std::vector<NamedProblem> read_workloads(const std::vector<std::string>& words);

}  // namespace tilewright
