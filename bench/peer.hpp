// A vendor's library as a competitor: every way that it offers to run a problem.
#pragma once

#include <functional>
#include <vector>

#include "generator/recipe.hpp"
#include "tilewright/plan.hpp"

namespace tilewright::bench {

constexpr i64 peer_workspace_bytes = i64{256} << 20;

/// Queues one run on the stream. Throws Error if the library refuses.
using PeerRun = std::function<void(const Bindings&, Stream)>;

/// cuBLASLt's heuristics for the problem as stated. None if it cannot run it.
std::vector<PeerRun> peer_runs(const Gemm& gemm);

}  // namespace tilewright::bench
