"""Sessions on the execution provider."""

import functools

import onnxruntime
import pytest

plugin = pytest.importorskip("onnxruntime_ep_tilewright", reason="needs -DTILEWRIGHT_BUILD_PROVIDER=ON")


@functools.cache
def gpus():
    onnxruntime.register_execution_provider_library("tested", plugin.get_library_path())
    return [each for each in onnxruntime.get_ep_devices() if each.ep_name == plugin.get_ep_name()]


def session_of(model, log_level=3, optimized=True, **provider_options):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = log_level
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(gpus()[:1], {name: str(value) for name, value in provider_options.items()})
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def cpu_ops(session):
    pieces = [each for each in session.get_provider_graph_assignment_info() if each.ep_name != plugin.get_ep_name()]
    return sorted(member.op_type for each in pieces for member in each.get_nodes())
