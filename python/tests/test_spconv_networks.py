"""Whole networks of tilewright.spconv: the maps and plans that they make, training, and folding."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import tilewright
import tilewright.spconv as spconv
from spconv_support import ROWS, SIDE, Block, C, by_batch, sparse, unet, unit
from support import assert_equal, cloud, thorough
from tilewright.torch import sparse_map


def spy(monkeypatch, owner, name):
    """Gives the list of that function's results."""
    results, function = [], getattr(owner, name)

    def call(*arguments, **named):
        results.append(function(*arguments, **named))
        return results[-1]

    monkeypatch.setattr(owner, name, call)
    return results


@pytest.fixture
def maps(monkeypatch):
    return spy(monkeypatch, sparse_map, "for_one_frame")


def afresh(x):
    return spconv.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)


def gradients(model, y):
    return torch.autograd.grad(y.square().sum(), list(model.parameters()))


def subm(**named):
    return spconv.SubMConv3d(C, C, 3, bias=False, **named)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_layers_on_the_same_coordinates_share_a_map_whatever_their_keys(maps, mode):
    model = spconv.SparseSequential(subm(indice_key="a"), subm(indice_key="b"), unet())
    with mode():
        y = model(sparse())
        # TRELLIS puts its tensors together from their parts.
        subm()(spconv.SparseConvTensor(torch.ones(ROWS, C), y.indices, y.spatial_shape, 2, None, None, y.indice_dict))
    assert len(maps) == 3
    assert set(y.indice_dict) == {"a", "b", "down"}


@pytest.mark.parametrize("mode", [pytest.param(torch.no_grad, marks=thorough), torch.inference_mode])
def test_no_map_outlasts_a_change_of_the_indices(mode):
    layer, pool = subm(indice_key="key"), spconv.SparseMaxPool3d(2)
    with mode():
        x = sparse()
        for each in (x, layer(x), pool(x)):
            layer(each)
            each.indices[:, 1] *= 2
            assert_equal(layer(each).features, layer(afresh(each)).features)
            each.indices = each.indices.flip(0)
            assert_equal(layer(each).features, layer(afresh(each)).features)
        pool(x).indices[:, 1:] *= 2
        assert_equal(pool(x).indices, pool(afresh(x)).indices)


def test_maps_are_freed_without_the_garbage_collector(maps):
    model = unet()
    gc.disable()
    try:
        gradients(model, model(sparse()).features)
        references = [weakref.ref(each) for each in maps]
        maps.clear()
        assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()


def test_a_submanifold_layer_does_not_wait_in_inference(monkeypatch):
    summaries = spy(monkeypatch, sparse_map.SparseMap, "_summary")
    x = sparse()
    x.indices[0, 0] = -1  # A wait would report this.
    with torch.no_grad():
        assert subm()(x).features.isnan().all()
    assert not summaries


def test_a_new_number_of_rows_plans_nothing(monkeypatch):
    model = unet()
    gradients(model, model(sparse()).features)
    plans = spy(monkeypatch, tilewright.Context, "plan")
    for rows in (9, 300):
        gradients(model, model(sparse(by_batch(cloud(rows)))).features)
    assert not plans


def test_training_lowers_the_loss_and_repeats_bit_for_bit():
    def train():
        torch.manual_seed(1)
        model, losses = unet(), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        scene = by_batch(torch.cat([cloud(ROWS // 2), cloud(ROWS // 2)]))  # Some of its rows are duplicates.
        features = torch.randn(2, SIDE, SIDE, SIDE, C)[tuple(scene.long().T)]
        for _ in range(4):
            logits = model(spconv.SparseConvTensor(features, scene, [SIDE] * 3, 2)).features
            loss = F.cross_entropy(logits, (features[:, 0] > 0).long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, model.state_dict()

    (losses, state), (again, other) = train(), train()
    assert losses[-1] < 0.8 * losses[0]
    assert losses == again
    torch.testing.assert_close(state, other, rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, pytest.param(True, marks=thorough)])
def test_activation_checkpointing(reentrant):
    model, x = unet(), sparse(by_batch(torch.cat([cloud(ROWS // 2), cloud(ROWS // 2)])))
    expected = gradients(model, model(afresh(x)).features)
    y = checkpoint(lambda features: model(x.replace_feature(features)).features, x.features, use_reentrant=reentrant)
    y.square().sum().backward()
    torch.testing.assert_close([each.grad for each in model.parameters()], list(expected), rtol=0, atol=0)


@thorough
def test_distributed_data_parallel(tmp_path):
    model, x = unet(), sparse()
    expected = gradients(model, model(x).features)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(model)
        # The second step would raise if the first had left a parameter without a gradient.
        for each in (sparse(cloud(0)), afresh(x)):
            model.zero_grad()
            parallel(each).features.square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close([each.grad for each in model.parameters()], list(expected), rtol=0, atol=0)


@thorough
def test_a_compiled_model_runs_its_sparse_layers_eagerly():
    model, x = unet(), sparse()
    assert_equal(torch.compile(model, backend="eager")(afresh(x)).features, model(x).features)


@thorough
def test_a_used_model_and_its_output_can_be_copied():
    model, x = unet().eval(), sparse()
    with torch.no_grad():
        y = model(x)
        assert_equal(pickle.loads(pickle.dumps(model))(afresh(x)).features, y.features)
        assert_equal(copy.deepcopy(y).dense(), y.dense())


def test_a_layer_sees_every_change_to_its_weight():
    layer, x = subm().eval(), sparse()
    with torch.no_grad():
        y = layer(x).features
        layer.weight.data.mul_(2)
        assert_equal(layer(x).features, 2 * y)


def trained(model):
    """In eval mode, with batch norms that do something."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return model.eval()


@torch.no_grad()
def assert_same(folded, model, x, tolerance=1e-4):
    actual, expected = folded(afresh(x)), model(afresh(x))
    assert_equal(actual.indices, expected.indices)
    torch.testing.assert_close(actual.features, expected.features, rtol=tolerance, atol=tolerance)


@torch.no_grad()
def calls_of(model, x):
    """The names of the PyTorch functions that a call leaves to run on their own."""

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), named=None):
            names.append(function.__name__)
            return function(*arguments, **(named or {}))

    names = []
    model(x)
    with Recorder():
        model(x)
    return [name for name in names if name in ("batch_norm", "relu", "add", "add_")]


@pytest.mark.parametrize(
    "coords", [lambda: None, lambda: torch.cat([cloud(60), cloud(60)]), pytest.param(lambda: cloud(0), marks=thorough)]
)
def test_folding_leaves_no_norm_addition_or_activation(coords):
    model, x = trained(unet()), sparse(coords())
    folded = spconv.fold(model)
    assert_same(folded, model, x)
    assert set(calls_of(model, x)) == {"batch_norm", "relu", "add"}
    assert not calls_of(folded, x)
    torch.testing.assert_close(folded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_folded_model_follows_changes_to_its_parameters():
    model, x = trained(Block()), sparse()
    folded = spconv.fold(model)
    assert_same(folded, model, x)
    for assign in (False, True):
        model = trained(Block())
        folded.load_state_dict(copy.deepcopy(model.state_dict()), assign=assign)
        assert_same(folded, model, x)
    changes = [
        lambda each: each.conv1.weight.mul_(2),
        lambda each: each.norm2.running_mean.add_(1),
        lambda each: each.half().float(),
        lambda each: each.train()(x) and each.eval(),
    ]
    for change in changes:
        with torch.no_grad():
            change(model)
            change(folded)
        assert_same(folded, model, x)
    assert_same(pickle.loads(pickle.dumps(folded)), model, x)
    assert not calls_of(copy.deepcopy(folded), x)


def test_a_folded_model_still_gives_gradients_and_calls_hooks():
    model, x = trained(Block()), sparse()
    folded, seen = spconv.fold(model), []
    assert_equal(*(torch.autograd.grad(each(x).features.sum(), x.features)[0] for each in (folded, model)))
    folded.norm1.register_forward_hook(lambda *arguments: seen.append(arguments))
    assert_same(folded, model, x)
    assert len(seen) == 1


@thorough
@pytest.mark.parametrize("autocast", [False, True])
def test_folding_in_half_precision(device, autocast):
    model, x = trained(unet()), sparse()
    folded = spconv.fold(model)
    if not autocast:
        model, folded, x = model.half(), folded.half(), x.replace_feature(x.features.half())
    with torch.autocast(device.type, torch.float16, enabled=autocast):
        assert_same(folded, model, x, 2e-2)


@thorough
@pytest.mark.parametrize(
    "activation", [nn.ReLU6(), nn.LeakyReLU(0.2), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Hardswish(), nn.Tanh()]
)
def test_folding_other_activations(activation):
    model = trained(spconv.SparseSequential(spconv.SubMConv3d(C, C, 3), nn.BatchNorm1d(C), activation))
    assert_same(spconv.fold(model), model, sparse())


class Odd(spconv.SparseModule):
    """Each method is a forward that would go wrong if it were folded as its like are."""

    def __init__(self, method):
        super().__init__()
        self.conv, self.norm, self.inner = subm(), nn.BatchNorm1d(C), unit(subm())
        self.method, self.calls, self.outputs = method, 0, []

    def forward(self, x):
        y = self.conv(self.inner(x))
        return y.replace_feature(getattr(self, self.method)(x, y))

    def reads_the_sums_too(self, x, y):
        return self.norm(y.features) * y.features

    def changes_an_alias(self, x, y):
        alias = y.features
        alias += 1
        alias[:, 0] = 0
        return self.norm(y.features)

    def changes_the_input_before_the_addition(self, x, y):
        z = self.conv(y)
        y.features.zero_()
        return z.features + x.features

    def broadcasts(self, x, y):
        return (self.norm(y.features) + x.features[:1]).relu()

    def branches_on_values(self, x, y):
        return self.norm(y.features) if y.features.sum() > 0 else y.features

    def reads_coordinates(self, x, y):
        return self.norm(y.features) + y.indices[:, :1]

    def counts_calls(self, x, y):
        self.calls += 1
        return self.norm(y.features) + self.calls

    def keeps_outputs(self, x, y):
        self.outputs.append(y.features)
        return self.norm(y.features) + len(self.outputs)

    def sets_autocast(self, x, y):
        with torch.autocast(torch.empty(0).device.type, torch.bfloat16):
            return y.features[:, :1] @ self.norm.weight[None]


@pytest.mark.parametrize("method", [name for name in vars(Odd) if name != "forward" and not name.startswith("_")])
def test_folding_changes_no_result(method):
    model, x = trained(Odd(method)), sparse()
    folded = spconv.fold(model)
    for _ in range(2):
        assert_same(folded, model, x, 2e-2 if method == "sets_autocast" else 1e-4)
    assert not calls_of(folded.inner, x)
