"""The tests run on the GPU or, without one, on the CPU twin, which runs the generated kernels on host memory."""

import ctypes
import gc
import os
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.dlpack import DLDeviceType

import tilewright
from tilewright.torch import _device

BUILD = Path(tilewright.__file__).parents[2]
HAS_GPU = torch.cuda.is_available()
DLPACK_CPU, DLPACK_CUDA = DLDeviceType.kDLCPU, DLDeviceType.kDLCUDA


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    os.environ["TILEWRIGHT_CACHE_DIR"] = str(BUILD / "store")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(BUILD / "inductor")
    gc.set_threshold(50_000)  # The collector would spend a tenth of the time on the objects of PyTorch's modules.
    torch.backends.cudnn.allow_tf32 = False
    if HAS_GPU:
        # set_default_device() is a mode, which would send every call through the dispatcher.
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
    else:
        use_twin()


def pytest_report_header():
    return "kernels run on " + (torch.cuda.get_device_name() if HAS_GPU else "the CPU twin")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    if "torch._dynamo" in sys.modules:  # It takes seconds to import, and many files never need it.
        torch.compiler.reset()


@pytest.fixture
def device():
    return torch.device("cuda", 0) if HAS_GPU else torch.device("cpu")


def relabelled(capsule, device_type):
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # A DLTensor starts with its address, its device's type and its device's number.
    (ctypes.c_int32 * 4).from_address(get_pointer(capsule, b"dltensor"))[2:] = [device_type, 0]
    return capsule


def use_twin():
    """Loads the twin as the driver and as NVRTC, and passes PyTorch's host tensors off as its memory."""
    library = BUILD / "twin_driver/libcuda.so.1"
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    os.environ["TILEWRIGHT_NVRTC"] = str(library)
    # A launch builds its kernel and emulates it, which takes seconds. The twin finds deadlocks by itself.
    os.environ["TILEWRIGHT_TIMEOUT_SECONDS"] = "600"
    _device.TYPE = "cpu"
    _device.current_stream = lambda _: 0
    _device.is_capturing, _device.synchronize = lambda: False, lambda _: None
    # Freezing would give the layers of a CPU to oneDNN.
    os.environ["TORCHINDUCTOR_CPP_WEIGHT_PREPACK"] = "0"
    os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"  # Its own kernels compile much faster without vectors.
    scratch = {}

    def allocate(_device, _stream, size):
        tensor = torch.empty(size, dtype=torch.uint8)
        scratch[tensor.data_ptr()] = tensor
        return tensor.data_ptr()

    _device.allocate, _device.free = allocate, scratch.pop
    export, take = torch.Tensor.__dlpack__, torch.from_dlpack
    torch.Tensor.__dlpack_device__ = lambda _: (DLPACK_CUDA, 0)
    torch.Tensor.__dlpack__ = lambda tensor, stream: relabelled(export(tensor), DLPACK_CUDA)
    torch.from_dlpack = lambda tensor: take(relabelled(tensor.__dlpack__(stream=1), DLPACK_CPU))
