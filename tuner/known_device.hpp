// The GPU that a cache entry names.
#pragma once

#include "cache/cache_file.hpp"

namespace tilewright {

/// An entry has only part of what the generator knows about a GPU. The rest comes from a GPU of that kind if this
/// machine has one, and else from the architecture. Throws InputError.
Device device_for(const DeviceKey& key);

}  // namespace tilewright
