"""ONNX in and out, against ONNX's own cases, ONNX Runtime and PyTorch's exporters."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_cases
import onnxruntime
import pytest
import torch
import torch_networks
from helpers import assert_close, command, counting, every_network, onnx_recipe, relative_error
from PIL import Image
from test_ops import every_sample, make_case

import tatamu
from tatamu import ModelFileError, Preprocessing, SettingError, ShapeError, nn, optim
from tatamu.models import ARCHITECTURES
from tatamu.nn.tensor import apply

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def in_runtime(path, *inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [end.name for end in session.get_inputs()]
    return session.run(None, {n: np.asarray(x, "f") for n, x in zip(names, inputs, strict=True)})


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "net.onnx"
    for file in tmp_path.glob("net.onnx*"):
        file.unlink()  # they are large


@pytest.fixture
def parsed(path):
    """Loads a graph from ONNX's text form."""

    def load(text, opset=17):
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}'), path
        )
        return tatamu.load_onnx(path)

    return load


@pytest.mark.parametrize("case", onnx_cases.cases(), ids=lambda case: case.name)
def test_onnxs_own_node_cases(case):
    onnx_cases.check(case)


def test_the_docs_give_the_number_of_cases_for_each_operator():
    page = (Path(__file__).parents[1] / "docs/onnx.md").read_text()
    stated = {name: int(total) for name, _, total in re.findall(r"(\w+) (\d+)/(\2)\b", page)}
    assert stated == {name: onnx_cases.tally()[name] for name in onnx_cases.SUPPORTED}


@pytest.mark.parametrize(
    ("opset", "axis", "want"),
    [(11, "", 0.125), (11, "<axis=1>", 0.125), (13, "", 0.5), (13, "<axis=1>", 0.25)],
)
def test_softmax_means_what_its_opset_says(opset, axis, want, parsed):
    net = parsed(f"(float[1,4,1,2] x) => (float[1,4,1,2] y) {{y = Softmax{axis}(x)}}", opset)
    assert_close(net(np.zeros((1, 4, 1, 2))), np.full((1, 4, 1, 2), want))


@pytest.mark.parametrize(
    ("mode", "stride", "weights", "want"),
    [
        ("SAME_LOWER", 1, [1, 10], [10, 21, 32, 43]),
        ("SAME_UPPER", 2, [1, 10, 100], [321, 43]),
        ("SAME_LOWER", 2, [1, 10, 100], [210, 432]),
    ],
)
def test_same_padding_on_either_side(mode, stride, weights, want, parsed):
    conv = f'Conv<auto_pad="{mode}", strides=[1,{stride}]>(x, w)'
    net = parsed(f"(float[1,1,1,4] x, float[1,1,1,K] w) => (float[1,1,1,W] y) {{y = {conv}}}")
    assert_close(net(counting(1, 4), np.reshape(weights, (1, 1, 1, -1))).ravel(), want)


def test_an_average_counts_padding_only_where_the_file_says_so(parsed, path):
    x, pool = counting(4, 4), "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"
    net = parsed(f"(float[1,1,4,4] x) => (float[1,1,2,2] y) {{y = {pool}}}")
    assert_close(net(x).ravel(), [3.5, 5, 9.5, 11])
    for ceil_mode, want in (False, [14 / 9, 10 / 3]), (True, [14 / 9, 10 / 3, 2]):
        tatamu.save_onnx(nn.AvgPool2d(3, 2, 1, ceil_mode=ceil_mode), path, (1, 4, 4))
        assert_close(in_runtime(path, x)[0][0, 0, 0], want)


def test_an_even_lrn_looks_the_other_way_in_onnx(parsed, path):
    x = np.reshape([1.0, 2, 3], (1, 3, 1, 1))
    net = parsed(
        "(float[1,3,1,1] x) => (float[1,3,1,1] y) {y = LRN<size=2, alpha=2.0, beta=1.0>(x)}"
    )
    for module, want in (
        (net, [1 / 6, 1 / 7, 0.3]),
        (nn.LocalResponseNorm(2, 2, 1), [1 / 2, 1 / 3, 3 / 14]),
    ):
        assert_close(module(x).ravel(), want)
        tatamu.save_onnx(module, path, (3, 1, 1))
        assert_close(in_runtime(path, x)[0].ravel(), want)


def test_all_that_is_lacking_is_named_at_once(parsed):
    with pytest.raises(ModelFileError) as refusal:
        parsed("""(float[1,1,4,4] x, int64[2] s) => (float[N] y, int64[N] where) {
            a = Resize(x)
            b, where = MaxPool<kernel_shape=[2,2]>(a)
            c = Relu<leak=0.1>(b)
            d = AveragePool<kernel_shape=[2,2,2]>(c)
            e = Cast<to=10>(d)
            f = com.example.Relu(e)
            y = Reshape(f, s)
        }""")
    assert str(refusal.value).partition(": ")[2].rstrip(".").split("; ") == [
        "AveragePool with a 3-D window",
        "Cast with to=FLOAT16",
        "MaxPool with a second output",
        "Relu with the attribute leak",
        "Reshape with computed shape",
        "Resize",
        "com.example.Relu",
        "the INT64 input 's'",
    ]
    with pytest.raises(ModelFileError, match="opset 9"):
        parsed("(float[1] x) => (float[1] y) {y = Relu(x)}", opset=9)


def test_several_inputs_and_outputs_both_ways(parsed, path, rng):
    net = parsed(
        "(float[N,3] a, float[N,3] b) => (float[N,3] s, float[N,3] d) {s = Add(a, b) d = Sub(a, b)}"
    )
    a, b = rng.standard_normal((2, 5, 3))
    assert_close(net(a, b), [a + b, a - b])
    tatamu.save_onnx(net, path, [(3,), (3,)])
    assert_close(in_runtime(path, a, b), [a + b, a - b])
    with pytest.raises(ShapeError, match="takes 2 inputs"):
        net(a)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b"\xff" + b]
)
def test_a_damaged_file_is_named(damage, path):
    tatamu.save_onnx(nn.Linear(30, 20), path, (30,))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelFileError, match=r"net\.onnx is damaged"):
        tatamu.load_onnx(path)


def test_external_data_must_be_there_and_in_the_files_own_folder(tmp_path):
    net, path = nn.Linear(30, 20), tmp_path / "inner" / "net.onnx"
    path.parent.mkdir()
    tatamu.save_onnx(net, path, (30,))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.data")
    assert_close(tatamu.load_onnx(path).state_dict()["weight"], net.weight.data)

    (path.parent / "weights.data").rename(tmp_path / "ights.data")
    for content in path.read_bytes(), path.read_bytes().replace(b"weights.data", b"../ights.dat"):
        (tmp_path / "ights.dat").write_bytes((tmp_path / "ights.data").read_bytes())
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=r"\.data file"):
            tatamu.load_onnx(path)


STAGES = [(1, 16, 1, 1), (3, 24, 2, 2)]
FROM_PYTORCH = {
    "lenet5": (lambda: torch_networks.lenet5(5), (1, 28, 28)),
    "alexnet_2012": (lambda: torch_networks.alexnet_2012(5, side=1), (3, 67, 67)),
    "vgg": (lambda: torch_networks.vgg([1] * 5, True, 5, hidden=32), (3, 224, 224)),
    "googlenet": (lambda: torch_networks.googlenet(5), (3, 64, 64)),
    "resnet": (lambda: torch_networks.resnet([1, 1, 1, 1], True, 5), (3, 64, 64)),
    "mobilenet_v2": (lambda: torch_networks.mobile(5, stages=STAGES), (3, 33, 40)),
    "mobilenet_v3": (
        lambda: torch_networks.mobile(5, torch.nn.Hardswish, torch.nn.Hardsigmoid, STAGES),
        (3, 33, 40),
    ),
    "efficientnet": (
        lambda: torch_networks.mobile(5, torch.nn.SiLU, torch.nn.Sigmoid, STAGES),
        (3, 33, 40),
    ),
    "densenet": (lambda: torch_networks.dense(5), (3, 64, 64)),
}
EXPORTERS = {
    "opset 11": {
        "dynamo": False,
        "opset_version": 11,
        "input_names": ["x"],
        "dynamic_axes": {"x": {0: "n"}},
    },
    "fixed batch": {"dynamo": False},
    "dynamo": {"dynamo": True, "dynamic_shapes": ({0: "n"},), "verbose": False},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", FROM_PYTORCH)
def test_what_pytorch_exports_runs_trains_and_saves(name, exporter, path, rng):
    torch.manual_seed(0)
    build, shape = FROM_PYTORCH[name]
    twin, x = build(), torch.randn(3, *shape)
    for module in twin.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # the next call sets its statistics, so that inputs matter
    twin(torch.randn(16, *shape))
    torch.onnx.export(twin.eval(), (x[:2],), path, **EXPORTERS[exporter])
    net, want = tatamu.load_onnx(path), twin(x).detach().numpy()
    assert relative_error(net(x.numpy()), want) < 1e-4

    before, saved = net.state_dict(), path.with_suffix(".onnx.safetensors")
    tatamu.Classifier(net, list("abcde"), Preprocessing(shape)).save(saved)
    assert relative_error(tatamu.load(saved).network(x.numpy()), want) < 1e-4
    if exporter == "dynamo":
        step = tatamu.compile_step(net, optim.AdamW(lr=1e-5))
        losses = [step(x.numpy(), [0, 1, 2]) for _ in range(6)]
        assert losses[-1] < losses[0]
        assert all((p.data != before[key]).any() for key, p in net.named_parameters() if p.ndim > 1)


class Idioms(torch.nn.Module):
    """Blocks as people write them, which put the batch size into shapes."""

    def __init__(self):
        super().__init__()
        self.conv, self.gate = torch.nn.Conv2d(3, 4, 1), torch.nn.Linear(4, 4)
        self.middle = torch.nn.Sequential(
            torch.nn.GroupNorm(2, 4), torch.nn.PReLU(4), torch.nn.ELU(), torch.nn.Mish()
        )
        self.norm = torch.nn.LayerNorm(4)

    def forward(self, x):
        x = self.middle(self.conv(x))
        count, channels, height, width = x.size()
        gate = self.gate(x.mean((2, 3), keepdim=True).view(count, channels)).sigmoid()
        gate = gate.view(count, channels, 1, 1)
        x = x * gate.expand_as(x) + gate.expand(count, -1, height, width)
        return torch.nn.functional.normalize(self.norm(x.mean((2, 3))))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("exporter", "seen"), [*((e, 2) for e in EXPORTERS), ("fixed batch", 1)])
def test_any_batch_size_works_whatever_the_exporter_saw(exporter, seen, path):
    torch.manual_seed(0)
    twin, x = Idioms().eval(), torch.randn(4, 3, 5, 6)
    torch.onnx.export(twin, (x[:seen],), path, **EXPORTERS[exporter])
    net, want = tatamu.load_onnx(path), twin(x).detach().numpy()
    for count in 1, 2, 4:
        assert_close(tatamu.compile(net, device="reference")(x[:count].numpy()), want[:count], 1e-4)
    tatamu.save_onnx(net, path, (3, 5, 6))
    assert_close(in_runtime(path, x.numpy())[0], want, 1e-4)


def test_a_weight_that_is_as_long_as_the_batch_is_not_taken_for_it(parsed):
    net = parsed("""(float[2,2,2] x) => (float[2,2,2] y)
        <float[1,4] w = {1,2,3,4}, int64[2] rows = {2,-1}> {square = Reshape(w, rows)
        y = Mul(x, square)
    }""")
    assert net(np.ones((1, 2, 2))).tolist() == [[[1, 2], [3, 4]]]


def test_squeezing_every_axis_leaves_the_batch_open(parsed, path):
    tatamu.save_onnx(parsed("(float[N,2,1] x) => (float[N,2] y) {y = Squeeze(x)}"), path, (2, 1))
    assert in_runtime(path, np.ones((3, 2, 1)))[0].shape == (3, 2)


def test_the_usual_shape_arithmetic_does_not_import_onnxs_reference(parsed, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx.reference", None)
    net = parsed("""(float[N,2,3] x) => (float[N,6] y)
        <int64 first = {0}, int64[1] axes = {0}, int64[1] rest = {-1}> {
        shape = Shape(x)
        batch = Gather(shape, first)
        rows = Unsqueeze(batch, axes)
        flat = Concat<axis=0>(rows, rest)
        y = Reshape(x, flat)
    }""")
    assert net(np.ones((4, 2, 3))).shape == (4, 6)


@pytest.mark.parametrize("shape", [8, (), "abc", (3, 8.5, 8), np.ones((1, 3, 8, 8)), [(3, 8), 8]])
def test_an_input_shape_must_be_a_shape(shape, path):
    with pytest.raises(SettingError, match="input_shape must be"):
        tatamu.save_onnx(nn.Conv2d(3, 4, 1), path, shape)


def test_the_habits_of_pytorchs_exporter_get_advice(path):
    with pytest.raises(ShapeError, match="Leave the batch out"):
        tatamu.save_onnx(nn.Conv2d(3, 4, 1), path, (1, 3, 8, 8))
    with pytest.raises(SettingError, match="path after the network"):
        tatamu.save_onnx(nn.Conv2d(3, 4, 1), np.ones((1, 3, 8, 8)), path)


def test_vectors_that_an_exporter_stored_once_train_apart(parsed, rng):
    net = parsed("""(float[N,2] x) => (float[N,2] y)
        <float[2,2] w = {1,2,3,4}, float[2] zeros = {0,0}, float[2] gain = {2,3}> {
        same = Identity(zeros)
        a = Gemm(x, w, zeros)
        b = Gemm(a, w, same)
        c = Gemm(b, w, zeros)
        y = Mul(c, gain)
    }""")
    assert [p.shape for p in net.parameters()] == [(2, 2), (2,), (2,), (2,)]
    tatamu.compile_step(net, optim.SGD(), lambda y: y.sum())(rng.standard_normal((3, 2)))
    assert len({p.data.tobytes() for p in net.parameters()}) == 4
    assert net.gain.data.tolist() == [2, 3]


@every_sample
def test_every_operator_exports_and_comes_back(op, sample, path, rng):
    arrays = make_case(op, sample, rng).arrays[:-1]
    net = nn.Module()
    net.inputs = [nn.Buffer(array) for array in arrays]
    net.forward = lambda x: (apply(op, *net.inputs, **sample.attrs), x)
    want = net(np.zeros((1, 1)))[0]
    if op.name == "col2im":
        with pytest.raises(ModelFileError, match=op.name):
            tatamu.save_onnx(net, path, (1,))
        return
    tatamu.save_onnx(net, path, (1,))
    onnx.checker.check_model(path, full_check=True)
    assert_close(in_runtime(path, [[0]])[0], want, 3e-5)
    assert_close(tatamu.load_onnx(path)(np.zeros((1, 1)))[0], want)


@every_network
def test_every_network_gives_the_same_answers_in_onnx_runtime(name, path, rng):
    side = 96 if re.match("alex|zf|google", name) else 32
    shape = (ARCHITECTURES[name].input_shape[0], side, side)
    net, x = (
        tatamu.create_model(name, 7, input_shape=shape, seed=0),
        rng.standard_normal((5, *shape)),
    )
    tatamu.save_onnx(net, path, shape)
    assert relative_error(in_runtime(path, x)[0], net(x)) < 1e-4


def test_an_exported_classifier_has_a_free_batch_and_an_old_ir_version(digit_run, digits, path):
    assert command("export", digit_run[0], path).returncode == 0
    onnx.checker.check_model(path, full_check=True)
    assert onnx.load(path).ir_version == 8
    original, reloaded = tatamu.load(digit_run[0]), tatamu.load(path)
    assert (reloaded.classes, reloaded.preprocessing) == (original.classes, original.preprocessing)
    for count in (1, 5):
        x = original.preprocessing.from_arrays(digits.images[:count])
        assert_close(in_runtime(path, x)[0], original.network(x) / original.temperature, 1e-4)
    assert json.loads(command("evaluate", path, "digits", "--json").stdout)["accuracy"] > 0.97
    assert "61,706" in command("summary", path).stdout


def test_a_file_without_class_names_is_not_guessed_at(path):
    tatamu.save_onnx(tatamu.create_model("mlp"), path, (1, 28, 28))
    assert "tatamu.Classifier(" in command("predict", path, "a.png").stderr
    assert "Total" in command("summary", path).stdout
    assert tatamu.fit("digits", path, epochs=1, progress=False).evaluate("digits").accuracy > 0.85


@pytest.mark.parametrize("crop", [None, 0.875])
def test_the_docs_recipe_for_pillow_and_onnx_runtime(crop, tmp_path, monkeypatch, rng):
    steps = Preprocessing((3, 16, 16), (0.4, 0.5, 0.6), (0.2, 0.3, 0.4), crop=crop)
    stripes = Image.fromarray(np.tile(np.uint8([255, 0, 0, 0]), (64, 16)))
    inner = Preprocessing((1, 16, 16)).from_picture(stripes)[0, 1:-1, 1:-1]
    assert np.abs(inner * 255 - 64).max() <= 1  # without antialiasing, it would be 0

    monkeypatch.chdir(tmp_path)
    classifier = tatamu.Classifier(
        nn.Sequential(nn.Flatten(), nn.Linear(768, 3, seed=0)), "abc", steps
    )
    classifier.save("model.onnx")
    for picture in stripes, Image.fromarray(rng.integers(0, 256, (50, 81, 3), np.uint8)):
        picture.save("photo.jpg")
        exec(onnx_recipe(), results := {})
        (want,) = classifier.predict("photo.jpg")
        assert results["label"] == want.label
        assert results["probabilities"].max() == pytest.approx(want.probability, abs=1e-4)
