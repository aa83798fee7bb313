"""The backend where the twin cannot go: streams, CUDA graphs, and many architectures at their real size."""

import copy

import pytest
import torch
from torch import nn

import tilewright.torch
from compiling import EVERY_LAYER, Compiled, assert_near, freezing

pytestmark = pytest.mark.gpu

ARCHITECTURES = {
    "torchvision": """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet maxvit_t mnasnet1_0
        mobilenet_v2 mobilenet_v3_large regnet_y_400mf resnet50 resnext50_32x4d shufflenet_v2_x1_0 squeezenet1_1 swin_t
        vgg11_bn vit_b_32""",
    "timm": """cspdarknet53 deit_tiny_patch16_224 dla34 edgenext_xx_small ghostnet_100 levit_128s mixer_s16_224
        mobilevit_xxs nf_resnet26 poolformer_s12 repvgg_a0 resnest14d rexnet_100 tf_efficientnet_lite0""",
    "transformers": "Albert Bert DebertaV2 DistilBert Electra GPT2 GPTNeoX Llama OPT Qwen2",
}
SMALL = {"num_hidden_layers": 2, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 688}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Text(nn.Module):
    def __init__(self, transformers, name):
        super().__init__()
        kind = getattr(transformers, name + "Model")
        sizes = SMALL | ({"num_key_value_heads": 2} if name == "Qwen2" else {})
        self.model = kind(kind.config_class(**sizes))

    def forward(self, tokens):
        return self.model(input_ids=tokens)[0]


def model_and_input(source, name):
    library = pytest.importorskip(source)
    if source == "transformers":
        return Text(library, name).eval(), torch.randint(1000, (2, 50))
    model = library.create_model(name) if source == "timm" else library.models.get_model(name)
    size = getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
    return model.eval(), torch.randn(4, *size)


def make_lifelike(model, x):
    """Fresh biases are 0, some scales nearly 0 and batch norms idle, which would hide a wrong fusion."""
    for parameter in model.parameters():
        if parameter.dim() == 1 and parameter.abs().max() < 1e-3:
            parameter.normal_(0, 0.1)
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.train().momentum = 1.0
    model(x)
    model.eval()


def check_against_inductor(model, x, frozen):
    make_lifelike(model, x)
    expected = model(x)
    model, x = copy.deepcopy(model).half(), x.half() if x.is_floating_point() else x
    errors, ours = [], Compiled(model)
    # With its padding, the Inductor of PyTorch 2.11 fails on LeViT.
    for compiled in (ours, torch.compile(model, options={"shape_padding": False})):
        torch.compiler.reset()
        with torch._inductor.config.patch(freezing=frozen):
            errors.append((compiled(x).float() - expected).norm() / expected.norm())
    assert ours.epilogues
    assert errors[0] <= 2 * errors[1]


@pytest.mark.parametrize("frozen", [False, True], ids=["unfrozen", "frozen"])
@pytest.mark.parametrize(
    ("source", "name"), [(key, name) for key, names in ARCHITECTURES.items() for name in names.split()]
)
def test_an_architecture_is_as_near_to_float32_as_with_inductor(source, name, frozen):
    check_against_inductor(*model_and_input(source, name), frozen)


@pytest.fixture
def network():
    return nn.Sequential(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.SiLU(), nn.Linear(7, 33)).eval().half()


def images(batch=2):
    return torch.randn(batch, 16, 9, 9, dtype=torch.float16)


@pytest.mark.parametrize("frozen", [False, True], ids=["unfrozen", "frozen"])
def test_inductors_cuda_graphs(network, frozen):
    compiled = Compiled(network, {**EVERY_LAYER, "triton.cudagraphs": True})
    with torch._inductor.config.patch(freezing=frozen):
        for batch in (2, 2, 2, 3, 3, 3, 2):
            x = images(batch)
            assert_near(compiled(x), network(x))
            if not frozen:
                network[0].weight.neg_()
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_the_users_cuda_graph_and_streams(network):
    compiled, x, graph = Compiled(network), images(), torch.cuda.CUDAGraph()
    with freezing():
        for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(100_000_000)
                x.neg_()
                assert_near(compiled(x), network(x))
        with torch.cuda.graph(graph):
            y = compiled(x)
    x.copy_(images())
    graph.replay()
    assert_near(y, network(x))


def test_max_autotune_times_a_convolution(network, tmp_path):
    tilewright.torch.configure(tmp_path / "cache.json")
    try:
        compiled, x = Compiled(network, {"max_autotune": True, "tilewright.effort": "quick"}), images()
        with freezing():
            assert_near(compiled(x), network(x))
    finally:
        tilewright.torch.configure()
    assert [(each.source, each.reason[:8]) for each in compiled.layers] == [("tuned", "timed at")] * 2
