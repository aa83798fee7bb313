"""Models that PyTorch exports and ONNX Runtime quantizes, and graphs of a few nodes."""

import numpy
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization


def export(module, shape, path):
    axes = {"x": {0: "batch"}}
    image = torch.zeros(shape, device="cpu")
    torch.onnx.export(module.cpu().eval(), (image,), path, dynamo=False, input_names=["x"], dynamic_axes=axes)
    return path


def quantize(path, image, form, activations="QUInt8"):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([{"x": image}])

        def get_next(self):
            return next(self.samples, None)

    result = path.with_suffix(f".{form}.onnx")
    options = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
    quantization.quantize_static(path, result, Reader(), per_channel=True, **options)
    return result


def model_of(nodes, inputs, constants=None):
    """`inputs` are arrays, or the shapes of f32 ones. The last node's result is the output."""

    def declared(name, value):
        if not isinstance(value, numpy.ndarray):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declared(*each) for each in inputs.items()],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(numpy.asarray(value), name) for name, value in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def run(model, inputs):
    """Every output, by name."""
    options = onnxruntime.SessionOptions()
    if all(each.dtype != "int8" for each in inputs.values()):
        # Without VNNI, its fast u8 x s8 kernels saturate in 16 bits.
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))
