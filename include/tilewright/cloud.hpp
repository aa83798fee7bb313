// Point clouds on the host, to tune sparse layers on. Link tilewright::tuner.
#pragma once

#include <filesystem>
#include <memory>

#include "tilewright/problem.hpp"

namespace tilewright {

/// Reads an .npy file of int16, int32 or int64 rows (batch, x, y, z) or (batch, x, y). Throws InputError.
Cloud read_cloud(const std::filesystem::path& path);

/// Scans of a rolling surface, with the layer's `rows` and about its `neighbours`. The same layer gives the same cloud.
Cloud generate_cloud(const SparseConv& layer);

/// The layer with this cloud as its `coords`, and the cloud's own `rows` and `neighbours`. Throws InputError.
SparseConv with_cloud(SparseConv layer, std::shared_ptr<const Cloud> cloud);

}  // namespace tilewright
