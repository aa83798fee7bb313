// Convolutions and products as problems, with the epilogues that they can have.
#pragma once

#include "onnxruntime/lowering/lowering.hpp"

namespace tilewright::onnx {

/// It is computed in integers if its input and its weights are codes that a kernel takes, and else in floats.
void lower_layer(Lowering& lowering, const Op& op);

}  // namespace tilewright::onnx
