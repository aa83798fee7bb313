// A tensor core reads 32 bytes of channels at a time, and the fastest kernels need that many. So a large 1 x 1 layer of
// at most 16 quantized channels runs on pairs of pixels. No tensor moves, as a pair is a pixel of twice the channels.
#pragma once

#include "onnxruntime/lowering/program.hpp"

namespace tilewright::onnx {

void pair_pixels(Program& program);

}  // namespace tilewright::onnx
