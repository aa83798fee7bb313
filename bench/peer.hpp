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

/// A library on the problem as stated, or on a workaround for it.
struct Peer {
  std::string name;
  Problem problem;
  std::vector<PeerRun> runs;  // None if the library cannot run it.
};

std::vector<Peer> peers_for(const Gemm& gemm, int ordinal);
std::vector<Peer> peers_for(const Conv2d& conv, int ordinal);

/// The vendor has no sparse convolution.
inline std::vector<Peer> peers_for(const SparseConv& /*conv*/, int /*ordinal*/) { return {}; }

}  // namespace tilewright::bench
