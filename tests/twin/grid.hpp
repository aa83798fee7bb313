// Runs a kernel's blocks one after another, with a fiber for each thread.
#pragma once

#include <map>

#include "generator/recipe.hpp"

namespace twin {

using Entry = void (*)(const void* parameters);

/// The first byte of each live allocation, and its size.
using Allocations = std::map<tilewright::u64, std::size_t>;

/// Throws tilewright::Error if a thread breaks a rule, or the threads wait for each other forever.
void run_grid(Entry entry, const void* parameters, const tilewright::Launch& launch, const Allocations& allocations);

}  // namespace twin
