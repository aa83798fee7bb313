// The execution provider of one session: it claims nodes, and turns each piece that it gets into a Subgraph.
#pragma once

#include "onnxruntime/plugin/api.hpp"
#include "tilewright/context.hpp"

namespace tilewright::onnx {

class Provider : public OrtEp {
 public:
  /// Throws InputError for an option that it does not know.
  Provider(int device, const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  void claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const;

  const OrtLogger* logger_;
  Context context_;
};

}  // namespace tilewright::onnx
