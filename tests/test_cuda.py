"""The GPU back end against the reference: in Triton's interpreter and, marked `gpu`, for real."""

import itertools
import sys

import numpy as np
import pytest
from helpers import (
    assert_close,
    command,
    every_network,
    relative_error,
    small_network,
    stopped,
    write_photos,
)
from test_ops import every_sample, make_case
from test_random_networks import random_network, results_of, seeds

import tatamu
from tatamu import DataError, DeviceError, nn, optim
from tatamu.backends import Engine
from tatamu.backends.cuda import compiler, find_gpu
from tatamu.backends.cuda.dsl import Source
from tatamu.backends.cuda.kernel import Target
from tatamu.backends.cuda.selection import select_kernels
from tatamu.backends.cuda.values import Type, Value
from tatamu.backends.program import GpuArray
from tatamu.cluster import ALONE, Cluster
from tatamu.data.examples import from_arrays
from tatamu.data.preprocessing import Preprocessing
from tatamu.graph import size_of
from tatamu.models import ARCHITECTURES
from tatamu.nn import functional as F
from tatamu.nn.module import layer_graph
from tatamu.passes.lowering import lower
from tatamu.training.batches import Batches
from tatamu.training.recipe import Recipe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux only")
H100 = Target(90, 132, 227 * 1024)


@pytest.fixture
def simulated(monkeypatch):
    import simulated_gpu

    find_gpu.cache_clear()
    yield simulated_gpu.Cuda(monkeypatch)
    find_gpu.cache_clear()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    return request.getfixturevalue("simulated") if request.param == "simulated" else None


@every_sample
def test_every_operator_and_its_gradients(op, sample, cuda, rng):
    case = make_case(op, sample, rng)
    for got, want in zip(case.run("cuda"), case.run("reference"), strict=True):
        assert_close(got, want, 5e-6)


class Residual(nn.Module):
    """With a widening 1x1 layer, whose statistics come from its input."""

    def __init__(self):
        self.first = nn.Sequential(nn.Conv2d(3, 16, 3, seed=0), nn.BatchNorm2d(16), nn.ReLU())
        self.wide = nn.Sequential(nn.Conv2d(16, 64, 1, bias=False, seed=1), nn.BatchNorm2d(64))
        self.last = nn.Sequential(nn.Dropout(0.2), nn.Linear(64, 5, seed=2))

    def forward(self, x):
        x = self.wide(self.first(x)).tanh()
        return self.last((x + F.max_pool2d(x, 3, 1, 1)).mean((2, 3)))


def trained(device, precision, batches, **options):
    net = Residual()
    before, optimizer = net.state_dict(), optim.SGD(lr=0.1, momentum=0.9, weight_decay=0.01)
    step = tatamu.compile_step(net, optimizer, precision=precision, device=device, **options)
    losses = np.array([step(*batch) for batch in batches])
    moves = np.concatenate([(new - before[n]).ravel() for n, new in net.state_dict().items()])
    return losses, moves, tatamu.compile(net, precision, device=device)(batches[0][0])


@pytest.mark.parametrize(("precision", "limit"), [("float32", 1e-4), ("bfloat16", 0.03)])
def test_steps_at_changing_batch_sizes(precision, limit, cuda, rng):
    batches = [(rng.standard_normal((n, 3, 7, 8)), rng.integers(0, 5, n)) for n in (5, 9, 5)]
    results = trained("cuda", precision, batches), trained("reference", "float32", batches)
    for got, want in zip(*results, strict=True):
        assert relative_error(got, want) < limit
    assert cuda is None or cuda.graph_launches == len(batches) + 1


def test_a_step_in_segments(cuda, rng):
    def halve(name, gradient):
        gradient[0] /= 2  # which shows whether its axes are in order

    batches = [(rng.standard_normal((5, 3, 7, 8)), rng.integers(0, 5, 5))]
    results = (trained(d, "float32", batches, on_gradient=halve) for d in ("cuda", "reference"))
    for got, want in zip(*results, strict=True):
        assert relative_error(got, want) < 1e-4


def test_a_step_with_buckets(cuda, rng, monkeypatch):
    class Twins(Cluster):
        """Two ranks that have the same images."""

        size = 2

        def gather_counts(self, count):
            return [count, count]

        def start_sum(self, numbers):
            return lambda: np.add(numbers, numbers, out=numbers)

    monkeypatch.setattr("tatamu.nn.sharing.BUCKET", 300)
    monkeypatch.setattr("tatamu.nn.compiling.world", Twins)
    batches = [(rng.standard_normal((5, 3, 7, 8)), rng.integers(0, 5, 5))]
    results = trained("cuda", "float32", batches, together=True), trained("cpu", "float32", batches)
    for got, want in zip(*results, strict=True):
        assert relative_error(got, want) < 1e-4


def small_networks(usual_count):
    """The seeds of those that the interpreter gets through in seconds."""

    def is_small(seed):
        net, x, _ = random_network(np.random.default_rng(seed))
        return sum(size_of(n.shape) for n in layer_graph(net, x.shape).graph.nodes) < 20_000

    numbers = seeds(usual_count)
    return [*itertools.islice(filter(is_small, itertools.count()), numbers.start, numbers.stop)]


@pytest.mark.parametrize("seed", small_networks(2))
def test_random_networks(seed, cuda):
    for got, want in zip(results_of(seed, "cuda"), results_of(seed, "reference"), strict=True):
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize("seed", small_networks(1))
def test_quantised_random_networks(seed, cuda):
    net, x, _ = random_network(np.random.default_rng(seed))
    smaller = tatamu.quantize(net, x, device="reference")
    got, want = (tatamu.compile(smaller, "int8", device=d)(x) for d in ("cuda", "reference"))
    assert relative_error(got, want) < 0.02


def test_nan_stays_in_its_image_and_wins_every_maximum(cuda, rng):
    x = rng.standard_normal((2, 5, 6, 7))
    x[0, 4, 5, 6], x[1, 0, :2, :2] = np.nan, -np.inf

    class Net(nn.Module):
        conv = nn.Conv2d(4, 3, (2, 3), seed=0)

        def forward(self, x):
            return self.conv(x[:, 1:]), F.max_pool2d(x, 2, ceil_mode=True), x.amax((2, 3))

    for pair in zip(
        *(tatamu.compile(Net(), device=d)(x) for d in ("cuda", "reference")), strict=True
    ):
        assert_close(*pair)


def test_float32_is_not_tf32(cuda):
    (layer := nn.Conv2d(64, 64, 1, bias=False)).weight.data = np.ones((64, 64, 1, 1))
    x = np.full((1, 64, 8, 8), 1 + 2**-14, np.float32)
    assert (tatamu.compile(layer, device="cuda")(x) == 64 + 2**-8).all()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_large_layer_gets_the_instructions_that_it_should(precision, monkeypatch):
    """The interpreter has no TF32, and cannot tell a fast load from a slow one."""
    import triton

    results, usual = [], triton.compile
    monkeypatch.setattr(triton, "compile", lambda *a: results.append(usual(*a)) or results[-1])
    net = nn.Sequential(nn.ReLU(), nn.Conv2d(128, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    graph = lower(layer_graph(net, (-1, 128, 28, 28)).graph)
    kernels = select_kernels(graph, H100, 32, precision)[1]
    (function,) = (kernel.function() for kernel in kernels if kernel.first.op == "conv")
    compiler._compile(function, 90)
    ptx = results[0].asm["ptx"]
    assert "tf32" not in ptx
    assert ("wgmma" in ptx) == (precision == "bfloat16")
    assert "cp.async.cg" in ptx  # 16 bytes at a time, in the background
    assert ptx.count(".param .u64") + ptx.count(".param .u32") == len(function.elements) + 1 + 2
    assert results[0].metadata.shared <= H100.shared_memory


def test_an_index_stays_within_its_bounds_and_shortcuts_change_nothing(rng):
    """Masks are left out on the strength of these."""
    for _ in range(300):
        k, low = Source(), int(rng.integers(-9, 9))
        known = {"x": np.arange(low, low + rng.integers(1, 30))}
        values = [Value(k, "x", Type.INDEX, (low, known["x"][-1]))]
        wanted = [known["x"]]
        for symbol in rng.choice(["+", "-", "*", "//", "%", "<", ">=", "=="], 6):
            first, second, number = *rng.integers(len(values), size=2), int(rng.integers(1, 9))
            is_number = symbol in ("//", "%") or rng.random() < 0.5
            b, y = (number, number) if is_number else (values[second], wanted[second])
            got = eval(f"a {symbol} b", {"a": values[first], "b": b})
            x, rest = wanted[first], np.fmod(wanted[first], number)
            want = {"%": rest, "//": (x - rest) // number}.get(symbol)
            want = eval(f"x {symbol} y", {"x": x, "y": y}) if want is None else want
            if not isinstance(got, Value):
                assert (want == got).all()
            elif got.type is Type.INDEX:
                assert got.bounds[0] <= want.min() <= want.max() <= got.bounds[1]
                assert (known.setdefault(got.name, want) == want).all()
                values.append(got)
                wanted.append(want)


@pytest.mark.parametrize(
    ("settings", "limit"), [({"shift": 2}, 1e-6), ({"crop": True}, 1.01 / 255 / 0.25)]
)
def test_images_stay_on_the_gpu_and_are_augmented_as_on_the_cpu(settings, limit, cuda, rng):
    examples = from_arrays(rng.integers(0, 256, (30, 3, 11, 14), np.uint8), np.arange(30) % 2)
    steps = Preprocessing((3, 11, 14), (0.4, 0.5, 0.6), (0.25, 0.3, 0.35))
    rows, recipe = (
        np.array_split(rng.permutation(30)[:11], 3)[::-1],
        Recipe(mirror=True, **settings),
    )
    on_gpu, on_cpu = (
        Batches(examples, steps, recipe, Engine(device), ALONE).of(
            rows, 1, np.random.default_rng(1)
        )
        for device in ("cuda", "cpu")
    )
    for (got, _), (want, _) in zip(on_gpu, on_cpu, strict=True):
        assert isinstance(got, GpuArray)
        # Pillow rounds to bytes after each of its two passes.
        np.testing.assert_allclose(find_gpu("").download(got.address, got.shape), want, 0, limit)


def test_a_run_moves_between_gpu_and_cpu(cuda, rng, tmp_path, monkeypatch):
    photos = write_photos(tmp_path / "photos", {"red": 7, "blue": 7}, rng)
    options = {"size": 12, "epochs": 3, "batch_size": 6}

    def train(name, devices):
        for epoch, device in enumerate(devices[:-1], start=2):
            own = {"model": small_network(), "device": device, "resume": True}
            stopped(photos, tmp_path / name, epoch, monkeypatch, **own, **options)
        own = {"out": tmp_path / name, "resume": True, "device": devices[-1], "progress": False}
        return tatamu.fit(photos, small_network(), **own, **options)

    moved, stayed = train("moved", ["cuda", "cpu", "cuda"]), train("stayed", ["cpu"])
    losses = ([epoch.train_loss for epoch in run.history] for run in (moved, stayed))
    assert next(losses) == pytest.approx(next(losses), abs=0.003)
    on_cpu = tatamu.load(tmp_path / "moved").predict(photos)
    assert [x.probability for x in moved.predict(photos)] == pytest.approx(
        [x.probability for x in on_cpu], abs=1e-4
    )


class OnGpu:
    def __init__(self, array, **changes):
        self.memory = find_gpu("").allocate(array.nbytes)
        find_gpu("").upload(self.memory.ptr, array)
        facts = {"shape": array.shape, "typestr": array.dtype.str, "strides": None}
        self.__cuda_array_interface__ = facts | {"data": (self.memory.ptr, False)} | changes


def test_an_input_may_be_on_the_gpu_already(cuda, rng):
    x = rng.standard_normal((3, 5), np.float32)
    run = tatamu.compile(nn.ReLU(), device="cuda")
    np.testing.assert_array_equal(run(OnGpu(x)), x.clip(0))
    assert run(x[:0]).shape == (0, 5)
    for unfit in OnGpu(x.astype(float)), OnGpu(x, strides=(4, 12)):
        with pytest.raises(DataError, match="float32 and contiguous"):
            run(unfit)
    with pytest.raises(DataError, match="on a GPU"):
        nn.ReLU()(OnGpu(x))


def test_running_out_of_memory_is_said_and_survived(cuda):
    class Huge(nn.Module):
        def forward(self, x):
            return (F.pad(x, (0, 30_000, 0, 30_000)),) * 60  # 432 GB

    with pytest.raises(DeviceError, match="GPU 0 is out of memory"):
        tatamu.compile(Huge(), device="cuda")(np.ones((2, 1, 1, 1)))
    assert tatamu.compile(nn.ReLU(), device="cuda")(np.ones((1, 2))).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("device", "changes", "message"),
    [
        ("cuda", {"failure": 35}, "no NVIDIA driver"),
        ("cuda", {"failure": 100}, "No NVIDIA GPU was found"),
        ("cuda", {"capability": "75"}, "capability 7.5, and tatamu needs 8.0"),
        ("cuda:1", {}, "no GPU '1'. They are numbered 0 to 0"),
    ],
)
def test_what_is_missing_is_named(device, changes, message, simulated):
    vars(simulated).update(changes)
    with pytest.raises(DeviceError, match=message):
        tatamu.fit(device=device)


def test_without_the_extra_nothing_is_started(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['cupy'] = None")
    result = command("train", "--device", "cuda", cwd=tmp_path, PYTHONPATH=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install '.[cuda]'" in result.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_command_learns_the_digits(precision, tmp_path):
    options = "--model", "quicknet_small", "--device", "cuda", "--precision", precision
    result = command("train", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("accuracy ")[1].partition("%")[0]) > 98


@every_network
def test_every_networks_step_can_be_planned(name, simulated, monkeypatch):
    """The interpreter would take hours to run them."""

    def load(self, functions, threads):
        assert all("tl.store" in function.text for function in functions)
        raise StopIteration

    monkeypatch.setattr(type(find_gpu("")), "load", load)
    x = np.zeros((16, *ARCHITECTURES[name].input_shape), np.float32)
    step = tatamu.compile_step(tatamu.create_model(name), optim.AdamW(), device="cuda")
    with pytest.raises(StopIteration):
        step(x, np.zeros(16))
