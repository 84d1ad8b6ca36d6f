"""bfloat16 and int8, against float64 and against PyTorch's and ONNX Runtime's own."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
import torch
from guarded import guard_every_buffer
from helpers import TARGETS, command, relative_error
from test_random_networks import COUNT, random_network

import tatamu
from tatamu import SettingError, nn
from tatamu.backends import Engine
from tatamu.backends.cpu.targets import Element, find_target
from tatamu.explain.profile import profile
from tatamu.nn import functional as F

every_target = pytest.mark.parametrize("device", TARGETS)


@every_target
@pytest.mark.parametrize(
    ("images", "channels", "filters", "side", "window", "stride", "groups"),
    [
        (2, 64, 64, 30, 3, 1, 1),
        (7, 256, 80, 18, 3, 1, 1),
        (3, 700, 40, 15, 3, 1, 1),
        (3, 37, 70, 30, 3, 1, 1),
        (4, 48, 96, 16, 5, 1, 1),
        (3, 301, 270, 9, 1, 1, 1),
        (2, 33, 50, 14, 3, 2, 1),
        (2, 3, 40, 33, 7, 2, 1),
        (5, 36, 64, 8, 2, 1, 2),
    ],
)
def test_16_bits_stay_within_twice_the_error_of_bfloat16_inputs(
    device, images, channels, filters, side, window, stride, groups, rng, monkeypatch
):
    guard_every_buffer(monkeypatch, at_end=True)
    settings = stride, window // 2, 1, groups
    x = rng.standard_normal((images, channels, side, side + 1), np.float32).clip(0)
    w = rng.standard_normal((filters, channels // groups, window, window), np.float32)
    w[1], x[0, :, :9] = 0, 0  # nothing to scale by
    y = torch.conv2d(torch.tensor(x), torch.tensor(w), None, *settings)
    dy = 1e-7 * rng.standard_normal(y.shape, np.float32)

    def in_pytorch(kind):
        a, b, c = (torch.tensor(array).to(kind).double().requires_grad_() for array in (x, w, dy))
        y = torch.conv2d(a, b, None, *settings)
        return [t.detach().numpy() for t in (y, *torch.autograd.grad(y, (a, b), c))]

    layer = nn.Conv2d(channels, filters, window, *settings, bias=False)
    layer.weight.data, options = w, {"precision": "bfloat16", "device": device}
    slopes = tatamu.grad(
        lambda a, b, c: (F.conv2d(a, b, None, *settings) * c).sum(), (0, 1), **options
    )
    results = tatamu.compile(layer, **options)(x), *slopes(x, w, dy)
    for got, exact, rounded in zip(
        results, *map(in_pytorch, (torch.float64, torch.bfloat16)), strict=True
    ):
        assert relative_error(got, exact) <= 2 * relative_error(rounded, exact)


@every_target
def test_winograd_in_integers_never_overflows_and_keeps_nan_in_its_image(device):
    (layer := nn.Conv2d(256, 32, 3, bias=False)).weight.data = np.ones((32, 256, 3, 3))
    x, engine = np.ones((8, 256, 26, 26), np.float32), Engine(device, "bfloat16")
    x[1, 1:], x[2, 5, 9, 9] = 0, np.nan  # all of a row's length in one channel
    if find_target(device[4:]).speed(Element.INT16):
        assert any("int16" in k.algorithm for k in profile(layer, x.shape[1:], 8, engine))
    y = tatamu.compile(layer, "bfloat16", device=device)(x)
    assert np.isnan(y[2, :, 7:10, 7:10]).all()
    np.testing.assert_allclose(y[[0, 3]], 256 * 9, rtol=0.01)
    np.testing.assert_allclose(y[1], 9, rtol=0.01)


def test_bfloat16_rounds_to_the_nearest_and_ties_to_even():
    values = np.array([1.00390625, 1.005859375, 1.01171875, 0], np.float32)
    values.view(np.uint32)[3] = 0x7F800001
    (layer := nn.Conv2d(64, 64, 1, bias=False)).weight.data = np.eye(64)[..., None, None]
    got = tatamu.compile(layer, "bfloat16")(np.broadcast_to(values, (1, 64, 1, 4)))[0, 7, 0]
    is_native = find_target().speed(Element.BFLOAT16)  # other CPUs keep such a layer in float32
    np.testing.assert_array_equal(got, [1, 1.0078125, 1.015625, np.nan] if is_native else values)


@pytest.mark.parametrize("seed", range(COUNT // 3))
def test_random_networks_in_narrow_types(seed, monkeypatch):
    guard_every_buffer(monkeypatch, at_end=seed % 2)
    device = "cpu" if seed % 3 else TARGETS[seed // 3 % len(TARGETS)]
    net, x, labels = random_network(np.random.default_rng(1000 + seed))
    smaller, results = tatamu.quantize(net, x, device="reference"), []
    for options in {"device": "reference"}, {"device": device, "precision": "bfloat16"}:
        gradients = tatamu.grad(net, **options)(x, labels).values()
        moves = np.concatenate([gradient.ravel() for gradient in gradients])
        in_int8 = tatamu.compile(smaller, "int8", device=options["device"])(x)
        results.append([tatamu.compile(net, **options)(x), moves, in_int8])
    for want, got, limit in zip(*results, (0.02, 0.1, 0.02), strict=True):
        assert relative_error(got, want) < limit


def test_training_in_bfloat16_ends_as_accurate(digits):
    def accuracy(precision):
        model = tatamu.fit(model="quicknet_small", epochs=2, precision=precision, progress=False)
        model.views = ()
        return model.evaluate((digits.images, digits.labels)).accuracy

    assert accuracy("bfloat16") == pytest.approx(exact := accuracy("float32"), abs=0.006)
    assert exact > 0.98


@every_target
def test_bytes_never_saturate(device):
    (layer := nn.Conv2d(64, 40, 1, bias=False)).weight.data = np.ones((40, 64, 1, 1))
    smaller = tatamu.quantize(layer, x := np.ones((1, 64, 3, 3), np.float32))
    (scale,) = set(smaller.weight_scales.data)
    sums = tatamu.compile(smaller, "int8", device=device)(x) / scale * 255
    np.testing.assert_allclose(sums, 2_072_640, rtol=1e-6)
    np.testing.assert_allclose(sums * scale / 255, 64, rtol=0.01)


@every_target
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(3, 40, (7, 5), 2, 3, seed=0), (2, 3, 21, 18)),
        (lambda: nn.Conv2d(37, 70, (2, 3), (2, 1), 1, 2, seed=0), (3, 37, 5, 6)),
        (lambda: nn.Conv2d(24, 32, 3, padding=1, groups=2, seed=0), (2, 24, 5, 4)),
        (lambda: nn.Conv2d(2101, 70, 1, seed=0), (1, 2101, 3, 3)),
        (lambda: nn.Linear(301, 1100, seed=0), (1, 301)),
        (lambda: nn.Linear(301, 1100, seed=0), (19, 301)),
    ],
)
@pytest.mark.parametrize("least", [0, -1])
def test_int8_layers_are_exact(device, layer, shape, least, rng, monkeypatch):
    guard_every_buffer(monkeypatch, at_end=True)
    x = rng.integers(64 * least, 256 + 64 * least, shape) / 64  # on the levels, so none is a tie
    x.reshape(len(x), -1)[:, :2] = least, 255 / 64 + least
    smaller = tatamu.quantize(layer := layer(), x)
    want = tatamu.compile(smaller, device="reference")(x)
    assert relative_error(tatamu.compile(smaller, device=device)(x), want) < 1e-5
    assert relative_error(want, tatamu.compile(layer, device="reference")(x)) < 0.01


def test_the_command_and_what_takes_its_file(digit_run, digits, tmp_path):
    table = command("quantize", digit_run[0], "digits", "--out", "int8.safetensors", cwd=tmp_path)
    rows = re.findall(r"(?:float32|int8) +([\d.]+)% +[\d.]+% +([\d.]+) +[\d.]+", table.stdout)
    (before, large), (after, small) = np.array(rows, float)
    assert before - after < 1
    assert small < large / 3
    stored = safetensors.numpy.load_file(model := tmp_path / "int8.safetensors")
    assert stored["conv2.weight_levels"].dtype == np.int8
    scored = json.loads(
        command("evaluate", model, "digits", "--json", "--precision", "int8").stdout
    )
    assert 100 * scored["accuracy"] == pytest.approx(after, abs=0.01)
    assert "cannot be trained" in command("train", "--model", model, cwd=tmp_path).stderr
    assert "quantised already" in command("quantize", model, "digits", cwd=tmp_path).stderr
    astray = command("quantize", digit_run[0], "digits", "--out", "no/a.onnx", cwd=tmp_path)
    assert (astray.stdout, "no folder no" in astray.stderr) == ("", True)
    assert command("explore", model, cwd=tmp_path).returncode == 0
    with pytest.raises(SettingError, match="tatamu quantize"):
        tatamu.load(digit_run[0], precision="int8").predict(digits.images[0])


def test_an_int8_model_is_exported_as_qdq_and_comes_back(tmp_path, rng):
    net = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1, seed=0), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Inception(32, 16, 32, 16, 8, 8, 16), nn.Conv2d(80, 24, 1, seed=1), nn.Flatten()),
        *(nn.Linear(24 * 16, 50, seed=2), nn.Dropout(), nn.Linear(50, 5, seed=3)),
    )
    tatamu.models.he_initialise(net, 0)
    net[1].running_var.data = net[1].bias.data = rng.uniform(0.5, 2, 32)
    smaller = tatamu.quantize(net, x := rng.standard_normal((20, 3, 8, 8), np.float32))
    assert relative_error(want := smaller(x), net(x)) < 0.05

    tatamu.save_onnx(smaller, path := tmp_path / "int8.onnx", (3, 8, 8))
    onnx.checker.check_model(path, full_check=True)
    nodes = onnx.load(path).graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    for node in nodes:
        if node.op_type in ("Conv", "MaxPool"):
            assert {makers[name] for name in node.input[:2]} == {"DequantizeLinear"}
        elif node.op_type != "DequantizeLinear":
            assert "QuantizeLinear" not in map(makers.get, node.input)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 saturates
    (got,) = onnxruntime.InferenceSession(path, options).run(None, {"input": x})
    assert relative_error(got, want) < 0.02
    assert relative_error(tatamu.compile(tatamu.load_onnx(path), "int8")(x), want) < 0.02


@pytest.mark.datasets
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_pretrained_networks_in_16_bits(name, datasets):
    classifier = tatamu.load(name)
    x = np.stack([*map(classifier.preprocessed, sorted(datasets.glob("flowers/*/*"))[::67])])
    exact = classifier.network(x)
    assert relative_error(tatamu.compile(classifier.network, "bfloat16")(x), exact) < 0.03
