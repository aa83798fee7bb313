"""Models that PyTorch exports and ONNX Runtime quantizes, and graphs of a few nodes."""

import json

import numpy
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization

from tilewright import to_json
from tilewright.onnx import find_problems, load


def make_lifelike(network, x):
    """With fresh weights, activations die out or blow up, and the exporter merges the biases, which are all zero.

    A batch norm with a small gain and a positive shift also keeps rounding errors from growing layer by layer.
    """
    with torch.device("cpu"), torch.no_grad():
        for name, parameter in network.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
            elif name.endswith("layer_scale"):
                parameter.uniform_(0.1, 0.3)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                module.weight.uniform_(0.4, 0.6)
                module.bias.uniform_(0.3, 0.6)
            elif isinstance(module, torch.nn.LayerNorm):
                module.weight.uniform_(0.8, 1.2)
        network.train()(torch.tensor(x))
    return network


def export(module, shape, path, dynamo=False, opset=None):
    """The older exporter leaves the batch open."""
    options = {"verbose": False} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    with torch.device("cpu"):
        inputs = (torch.zeros(shape),)
        module = module.cpu().eval()
        torch.onnx.export(module, inputs, path, dynamo=dynamo, input_names=["x"], opset_version=opset, **options)
    return path


def workload(path, **dims):
    """A file's problems as a workload has them, and the reasons for the nodes that are left out."""
    findings = find_problems(load(path, dims))
    return [json.loads(to_json(problem)) for _, problem in findings.problems], [why for _, why in findings.left_out]


def as_texts(problems):
    """For comparing them in any order."""
    return sorted(json.dumps(each, sort_keys=True) for each in problems)


def quantize(path, image, form, activations="QUInt8", per_channel=True):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([{"x": image}])

        def get_next(self):
            return next(self.samples, None)

    result = path.with_suffix(f".{form}.onnx")
    options = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
    quantization.quantize_static(path, result, Reader(), per_channel=per_channel, **options)
    return result


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and "-" is an input that is left out. "ms.Op" is ONNX Runtime's."""
    prefix, _, op = op.rpartition(".")
    domain = {"": "", "ms": "com.microsoft"}.get(prefix, prefix)
    names = [[name.strip("-") for name in each.split()] for each in (inputs, outputs)]
    return helper.make_node(op, *names, domain=domain, **attributes)


def model_of(nodes, inputs, constants=None, opset=21):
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
    opsets = {node.domain: 1 for node in nodes} | {"": opset}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()], ir_version=10
    )


def optimize(path, level):
    """As ONNX Runtime's graph optimizer saves it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(result := path.with_suffix(f".{level}.onnx"))
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return result


def run(model, inputs, optimized=True):
    """Every output, by name."""
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if all(each.dtype != "int8" for each in inputs.values()):
        # Without VNNI, its fast u8 x s8 kernels saturate in 16 bits.
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))
