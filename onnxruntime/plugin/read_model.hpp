// From ONNX Runtime's graph to a Model.
#pragma once

#include "onnxruntime/model/model.hpp"
#include "onnxruntime/plugin/api.hpp"

namespace tilewright::onnx {

/// Its nodes are those of GetNodes(), in that order. It has copies of the constants.
Model read_model(Ort::ConstGraph graph);

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values);

}  // namespace tilewright::onnx
