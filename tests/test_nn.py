"""Modules, tracing and compiling, as users meet them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import assert_close, counting

import tatamu
from tatamu import DataError, SettingError, ShapeError, TatamuError, nn, optim
from tatamu.backends import Engine
from tatamu.nn import functional as F


class Scaled(nn.Module):
    def __init__(self):
        self.blocks = [nn.Linear(3, 4, seed=1), nn.Linear(4, 2, seed=2)]
        self.scale = nn.Parameter([2.0, 3.0])
        self.shift = 0.0

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x * self.scale + self.shift


@pytest.fixture
def builds(monkeypatch):
    """The graphs that get compiled."""
    graphs, build = [], Engine.build
    monkeypatch.setattr(
        Engine, "build", lambda *args, **kw: graphs.append(args[1]) or build(*args, **kw)
    )
    return graphs


def test_lenet5_has_the_known_size_and_pytorchs_layouts():
    net = tatamu.create_model("lenet5")
    assert net.parameter_count() == 61_706
    assert net.state_dict()["conv2.weight"].shape == (16, 6, 5, 5)
    assert net.state_dict()["fc1.weight"].shape == (120, 400)


def test_a_seed_fixes_the_weights_and_he_initialisation_scales_them():
    first, same, other = (tatamu.create_model("mlp", seed=s).fc1.weight.data for s in (1, 1, 2))
    assert (first == same).all()
    assert (first != other).any()
    assert first.std() == pytest.approx((2 / 784) ** 0.5, rel=0.02)


def test_functions_work_on_arrays_at_once():
    assert_close(F.avg_pool2d(counting(2, 4), 2), [[[[3.5, 5.5]]]])


def test_grad_with_a_constant_array(rng):
    x, w = counting(2, 4).repeat(3, 0), rng.standard_normal((3, 1, 1, 2))
    want = np.zeros(x.shape)
    want[:, :, 1:, 1::2] = w
    assert_close(tatamu.grad(lambda x: (w * F.max_pool2d(x, 2)).sum())(x), want)


def test_grad_of_several_arguments_and_of_an_unused_one():
    da, db, dc = tatamu.grad(lambda a, b, c: (a * b).sum(), wrt=(0, 1, 2))([1, 2], [3, 4], [5])
    assert [da.tolist(), db.tolist(), dc.tolist()] == [[3, 4], [1, 2], [0]]


def test_grad_of_a_module_comes_by_name(rng):
    net, x = Scaled(), rng.standard_normal((5, 3))
    gradients = tatamu.grad(lambda x: net(x).sum(), wrt=net)(x)
    assert list(gradients) == list(net.state_dict())
    assert_close(gradients["blocks.1.bias"], [10, 15])


def test_a_call_sees_every_kind_of_change(rng):
    net, x = Scaled(), rng.standard_normal((5, 3))
    before = net(x)
    net.scale.data = [4, 6]
    assert_close(net(x), 2 * before)
    net.shift = 1.0
    assert_close(net(x), 2 * before + 1)
    net.blocks.append(nn.ReLU())
    assert_close(net(x), np.maximum(2 * before, 0) + 1)


def test_compile_takes_a_snapshot(rng):
    net, x = Scaled(), rng.standard_normal((5, 3))
    before, run = net(x), tatamu.compile(net)
    tatamu.compile_step(net, optim.SGD(lr=1))(x, [0, 1, 0, 1, 1])
    net.shift = 1.0
    assert_close(run(x), before)


def test_weights_cannot_be_changed_behind_a_programs_back():
    net = Scaled()
    net.state_dict()["scale"][:] = 0
    assert net.scale.data.tolist() == [2, 3]
    with pytest.raises(ValueError, match="read-only"):
        net.scale.data[0] = 1
    with pytest.raises(TatamuError, match=r"scale\.data"):
        net.scale = np.zeros(2)


def test_loading_wrong_weights_changes_nothing():
    net = Scaled()
    zeros = {name: 0 * array for name, array in net.state_dict().items()}
    with pytest.raises(ShapeError, match=r"blocks\.1\.bias is \(2\).*\(3\)"):
        net.load_state_dict(zeros | {"blocks.1.bias": np.zeros(3)})
    with pytest.raises(SettingError, match=r"Missing: none\. Unknown: extra"):
        net.load_state_dict(zeros | {"extra": 0})
    assert net.scale.data.tolist() == [2, 3]


def test_three_programs_serve_every_batch_size(builds, rng):
    net, x = tatamu.create_model("lenet5", seed=0), rng.standard_normal((700, 1, 28, 28))
    want = tatamu.compile(net, device="reference")(x)
    builds.clear()
    for count in (1, 2, 15, 16, 17, 33, 700, 129, 3):
        assert_close(net(x[:count]), want[:count])
    assert net(x[:0]).shape == (0, 10)
    assert len(builds) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x / x.shape[0],
        lambda x: x.reshape(len(x) * 2, -1),
        lambda x: x * (2 if x.shape[0] == 40_000 else 3),
    ],
)
def test_code_that_mixes_images_or_needs_the_batch_size(function, rng):
    net = nn.Module()
    net.forward = lambda x: function(x * 2) * 0.5
    for count in (40_000, 20):
        x = rng.standard_normal((count, 40)) + np.arange(count)[:, None] / count
        assert_close(net(x), function(x * 2) * 0.5)


def test_one_network_from_several_python_threads(rng):
    net = tatamu.create_model("lenet5", seed=0)
    batches = [rng.standard_normal((count, 1, 28, 28)) for count in [1, 5, 40, 41] * 10]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(net, batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result, net(batch))


def test_sequential_can_be_sliced_and_printed():
    net = nn.Sequential(nn.Conv2d(1, 2, 3, stride=2, bias=False), nn.ReLU(), head=nn.Flatten())
    assert net[:2](counting(5, 5)).shape == (1, 2, 2, 2)
    assert repr(net).splitlines()[1].strip() == "0=Conv2d(1, 2, 3, stride=2, bias=False),"


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (
            (8, 28, 28, 1),
            r"conv1, Conv2d\(1, 6, 5.*\(N, 1, H, W\) but got \(8, 28, 28, 1\).*transpose",
        ),
        ((8, 3, 28, 28), r"conv1.*in_channels=3"),
        ((28, 28), r"conv1.*\(N, C, H, W\).*x\[None, None\]"),
        ((2, 1, 6, 6), r"conv2.*5x5 window.*3x3 maps.*larger images"),
        ((2, 1, 32, 32), r"fc1, Linear\(400, 120\), expects \(N, 400\) but got \(2, 576\)"),
        ((2, 1, 0, 28), r"conv1.*does not fit"),
    ],
)
def test_a_wrong_shape_names_the_layer_the_cause_and_the_fix(shape, message):
    with pytest.raises(ShapeError, match=message):
        tatamu.create_model("lenet5")(np.zeros(shape))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 8, 0), SettingError, "kernel_size must be .* at least 1, not 0"),
        (lambda: nn.Conv2d(3, 8, 3, stride=1.5), SettingError, "stride"),
        (lambda: nn.Conv2d(3, 8, 3, padding="full"), SettingError, "same"),
        (lambda: nn.Conv2d(3, 8, 3, groups=2), SettingError, "must divide"),
        (lambda: nn.Sequential(F.relu), SettingError, "takes modules"),
        (lambda: nn.MaxPool2d(2, padding=2)(counting(4, 4)), ShapeError, "nothing but padding"),
        (lambda: F.max_pool2d(counting(4, 4), 2, 2**40), SettingError, "stride must be at most"),
        (lambda: F.avg_pool2d(counting(2, 2), 3), ShapeError, "avg_pool2d has a 3x3 window"),
        (lambda: F.conv2d(counting(1, 1), counting(1, 1), padding=30_000), ShapeError, "limit"),
        (lambda: nn.Linear(4, 2)(counting(2, 2)), ShapeError, "Flatten"),
        (lambda: F.relu("cat.jpg"), DataError, "real numbers but got a str"),
        (lambda: F.relu([[1], [1, 2]]), DataError, "differ in size"),
        (lambda: F.softmax(np.ones(3)), ShapeError, "dim 1"),
        (lambda: tatamu.grad(F.relu)(np.ones(3)), ShapeError, r"\.sum\(\)"),
        (lambda: tatamu.grad(lambda x: np.exp(x).sum())([1]), TatamuError, "cannot go into NumPy"),
        (lambda: tatamu.compile(nn.ReLU(), device="gpu"), SettingError, "device"),
        (lambda: tatamu.compile(nn.ReLU(), device="cpu:z80")([1]), SettingError, "Choose from"),
        (lambda: tatamu.compile(nn.ReLU(), threads=0), SettingError, "threads"),
        (lambda: tatamu.create_model("lenet"), SettingError, "lenet5"),
        (lambda: tatamu.create_model("lenet5", pretrained=True), TatamuError, "no public weights"),
        (lambda: optim.SGD(lr=-1), SettingError, "lr"),
        (lambda: nn.ReLU().eval(), TatamuError, "no attribute 'eval'. There is no mode"),
        (lambda: setattr(nn.BatchNorm2d(3), "training", False), SettingError, "no mode"),
        (lambda: nn.Linear(2, 2).weight.chunk(2), AttributeError, "Use slices"),
        (lambda: nn.ModuleList, AttributeError, "Use a list"),
        (lambda: optim.Adam, AttributeError, "Use AdamW"),
        (lambda: optim.SGD().step(), AttributeError, "compile_step"),
        (lambda: nn.Sequential(torch.nn.ReLU()), SettingError, "not PyTorch's ReLU"),
        (lambda: nn.Linear(2, 2).load_state_dict("a.safetensors"), SettingError, "load_file"),
        (lambda: nn.Linear(2, 2).weight.transpose(0, 7), ShapeError, "no dims 0 and 7"),
        (lambda: tatamu.compile_step(nn.ReLU(), optim.SGD(), "mse"), SettingError, "F.mse_loss"),
        (lambda: tatamu.compile_step(nn.ReLU(), optim.SGD())([[1]]), SettingError, "labels"),
        (lambda: optim.AdamW([{"rate": 1}]), SettingError, "rate"),
    ],
)
def test_mistakes_are_refused(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, 1],
        lambda x: x[..., None, ::-2],
        lambda x: x[-1, :, 1:3, -2],
        lambda x: x[1:, None, :2] ** 2,
        lambda x: (x >= 0) * 2 + (x <= x[:, :1]) + (x != 0),
    ],
)
def test_indexing_and_comparing_as_in_numpy(function, rng):
    net, x = nn.Module(), rng.standard_normal((3, 5, 4, 6)).astype("f")
    net.forward = function
    assert_close(net(x), function(x))


@pytest.mark.parametrize("layer", [lambda x: x.tanh(), lambda x: x + x * x * -0.01])
def test_a_very_long_chain_of_elementwise_operators(layer, rng):
    class Chain(nn.Module):
        def forward(self, x):
            for _ in range(300):
                x = layer(x)
            return x

    x = rng.random((1, 5), np.float32)
    assert_close(Chain()(x), tatamu.compile(Chain(), device="reference")(x), 1e-4)


def test_a_gradient_is_compiled_again_only_when_what_it_computes_has_changed(monkeypatch):
    builds, build = [], Engine.build
    monkeypatch.setattr(Engine, "build", lambda *args: builds.append(1) or build(*args))
    layer, factor, x = nn.Linear(2, 1), np.array([3.0]), np.ones((1, 2))
    slopes = tatamu.grad(lambda x: (layer(x).square() * factor).sum(), wrt=layer)
    for value, factor[0], expected_builds in (1, 3, 1), (2, 3, 1), (2, 5, 2):
        layer.load_state_dict({"weight": [[value, 0]], "bias": [0]})
        assert (slopes(x)["bias"].item(), len(builds)) == (2 * value * factor[0], expected_builds)
    layer.bias.frozen = True
    assert slopes(x).keys() == {"weight"}


@pytest.mark.parametrize("keep", [np.asarray, lambda y: y[0, 1:].T, lambda y: y.ravel().data])
def test_a_large_result_keeps_its_memory_while_any_part_of_it_is_held(keep):
    x = np.ones((2, 300, 301), np.float32)
    held = keep(F.relu(x))
    addresses = {F.relu(x * number).ctypes.data for number in range(2, 6)}
    assert (np.asarray(held) == 1).all()
    assert len(addresses) == 1  # the others, which nothing held, took turns in one place


def test_joins_of_joins_do_not_multiply_the_code(rng):
    def grow(x):
        for _ in range(12):
            x = F.cat([x[:, 1:], x[:, :1], x[:, :2]], 1)
        return x

    x = rng.standard_normal((2, 5, 3), np.float32)
    net = type("Growing", (nn.Module,), {"forward": staticmethod(grow)})()
    np.testing.assert_array_equal(net(x), tatamu.compile(net, device="reference")(x))


def test_parameters_come_in_pytorchs_order_and_requires_grad_freezes_one(rng):
    ours, theirs = (
        m.Sequential(m.Conv2d(2, 3, 1), m.BatchNorm2d(3), m.Flatten(), m.Linear(12, 2))
        for m in (nn, torch.nn)
    )
    assert [*ours.state_dict()] == [*theirs.state_dict()]
    ours[0].weight.requires_grad, before = False, ours.state_dict()
    tatamu.compile_step(ours, optim.SGD(lr=1))(rng.standard_normal((4, 2, 2, 2)), [0, 1, 0, 1])
    np.testing.assert_array_equal(ours[0].weight.data, before["0.weight"])
    assert not np.array_equal(ours[3].weight.data, before["3.weight"])
    assert "Conv2d(2, 3, 1)" in str(ours)


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx"])
def test_a_dense_layer_on_the_last_axis_of_images_can_be_saved(suffix, tmp_path, rng):
    net = nn.Sequential(nn.Linear(5, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, 2))
    path, x = tmp_path / f"net{suffix}", rng.standard_normal((3, 2, 4, 5))
    tatamu.Classifier(net, ["a", "b"], tatamu.Preprocessing((2, 4, 5))).save(path)
    w, b, last_w, last_b = net.state_dict().values()
    want = (x @ w.T + b).clip(0).reshape(3, -1) @ last_w.T + last_b
    assert_close(tatamu.load(path).network(x), want)
