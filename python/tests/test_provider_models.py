"""Whole networks of many families on the execution provider, against ONNX Runtime's CPU provider."""

import numpy
import onnx
import pytest
import torch
import torchvision
from onnxruntime import quantization
from torch import nn

from onnx_models import export, make_lifelike, quantize, run
from provider_sessions import cpu_ops, session_of

pytestmark = pytest.mark.gpu

IMAGES = (2, 3, 128, 128)


class UNet(nn.Module):
    """It goes up once by a transposed convolution, and once by interpolating."""

    def __init__(self):
        super().__init__()

        def block(c, k):
            return nn.Sequential(*(torchvision.ops.Conv2dNormActivation(each, k) for each in (c, k)))

        self.down = nn.ModuleList([block(3, 32), block(32, 64), block(64, 128)])
        self.spread = nn.ConvTranspose2d(128, 64, 2, 2)
        self.up = nn.ModuleList([block(128, 64), block(96, 32)])
        self.head = nn.Conv2d(32, 4, 1)

    def forward(self, x):
        fine = self.down[0](x)
        middle = self.down[1](nn.functional.max_pool2d(fine, 2))
        x = self.spread(self.down[2](nn.functional.max_pool2d(middle, 2)))
        x = nn.functional.interpolate(self.up[0](torch.cat([middle, x], 1)), fine.shape[2:], mode="bilinear")
        return self.head(self.up[1](torch.cat([fine, x], 1)))


class Detector(nn.Module):
    """RetinaNet on a ResNet-18, up to its scores and boxes."""

    def __init__(self):
        super().__init__()
        detection = torchvision.models.detection
        self.backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d, returned_layers=[2, 3, 4]
        )
        self.head = detection.retinanet.RetinaNetHead(256, num_anchors=3, num_classes=5)

    def forward(self, x):
        found = self.head(list(self.backbone(x).values()))
        return torch.cat([found["cls_logits"].softmax(-1), found["bbox_regression"]], -1)


class Bert(nn.Module):
    """Two layers of BERT-base, from the embeddings on."""

    def __init__(self):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        config = transformers.BertConfig(num_hidden_layers=2, vocab_size=8, attn_implementation="eager")
        self.encoder = transformers.BertModel(config).encoder

    def forward(self, x):
        return self.encoder(x)[0]


def network_named(name):
    own = {"unet": UNet, "detector": Detector, "bert": Bert}
    with torch.device("cpu"):
        return own[name]() if name in own else torchvision.models.get_model(name)


@pytest.mark.parametrize(
    ("name", "form", "codes", "per_channel"),
    [
        ("resnet50", "QDQ", "QInt8", False),
        ("mobilenet_v2", "QOperator", "QUInt8", True),
        ("mobilenet_v3_small", "QDQ", "QUInt8", True),
        ("efficientnet_b0", "QDQ", "QInt8", False),
        ("shufflenet_v2_x0_5", "QDQ", "QInt8", True),
        ("squeezenet1_1", "QOperator", "QUInt8", False),
        ("regnet_y_400mf", "QOperator", "QInt8", True),
        ("convnext_tiny", "QDQ", "QUInt8", True),
        ("resnet18", "float", None, None),
        ("unet", "QDQ", "QUInt8", True),
        ("detector", "QDQ", "QInt8", False),
        ("bert", "QDQ", "QInt8", False),
        ("bert", "dynamic", None, True),
    ],
)
def test_a_network_runs_whole_and_agrees(name, form, codes, per_channel, tmp_path):
    x = numpy.random.default_rng(0).standard_normal((2, 32, 768) if name == "bert" else IMAGES, "float32")
    path = floats = export(make_lifelike(network_named(name), x), x.shape, tmp_path / "float.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(floats, path := tmp_path / "dynamic.onnx", per_channel=per_channel)
    elif form != "float":
        path = quantize(floats, x, form, codes, per_channel)
    session = session_of(model := onnx.load(path))
    assert cpu_ops(session) == []

    (actual,) = session.run(None, {"x": x})
    # The CPU provider fails to optimize some models for precise sums. Without that, it computes QDQ layers in floats.
    (expected,) = run(model, {"x": x}, optimized=form != "QDQ" and codes != "QInt8").values()
    (exact,) = run(onnx.load(floats), {"x": x}).values()
    distance, quantization_error = numpy.linalg.norm(actual - expected), numpy.linalg.norm(exact - expected)
    print(f"{distance=}, {quantization_error=}, norm={numpy.linalg.norm(exact)}")
    # A tie that rounds the other way spreads through the later layers, until the two round independently.
    assert distance <= 1.5 * quantization_error + 1e-4 * numpy.linalg.norm(exact)
    assert quantization_error < 0.3 * numpy.linalg.norm(exact)
    for _ in range(2):  # These replay a CUDA graph.
        numpy.testing.assert_array_equal(session.run(None, {"x": x})[0], actual)
