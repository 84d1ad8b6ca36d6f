"""A damaged file either works or is refused by its name, soon and in little memory.

TATAMU_DAMAGED_FILES is the number of copies to damage in each way.
"""

import functools
import gzip
import json
import math
import os
import re
import resource
import time
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from helpers import idx
from PIL import Image

import tatamu
from tatamu import DataError, ModelFileError, Preprocessing, ShapeError, TatamuError, nn
from tatamu.backends import Engine
from tatamu.data.sources import Dataset
from tatamu.nn.tensor import apply
from tatamu.ops import OPS
from tatamu.training.checkpoint import load_checkpoint, save_checkpoint
from tatamu.training.recipe import Recipe
from tatamu.training.run_folder import RunFolder

COUNT = int(os.environ.get("TATAMU_DAMAGED_FILES", 30))
MOST_SECONDS, MOST_BYTES, LONGEST_MESSAGE = 10, 2**30, 800
MODEL = Path(__file__).with_name("fixtures") / "format-2.safetensors"
CHECKPOINT = MODEL.with_stem("format-2-checkpoint")

WHOLE = [0, 1, -1, 2, 3, -7, 255, 999, 8000, 2**15, 2**20, 2**31 - 1, 2**32, 2**62, -(2**63)]
REAL = [0.0, 0.5, -1.5, 2.0, 1e-45, 1e-320, 1e38, 1e300, math.inf, -math.inf, math.nan]
WORDS = ["", "x", "1", "same", "input", "weight", "__class__", "\0", "a." * 30_000 + "a"]
OTHER = [None, True, False, 10**400, "\ud800", [], [[]], [1, 2, 3], [1] * 100, {}, {"a": 1}]

# Damaged weights are still numbers, so they may overflow.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::tatamu.training.calibration", "ignore:overflow encountered in cast"
)


@pytest.fixture(autouse=True)
def little_memory():
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + MOST_BYTES, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, limits)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def check_survives(path, originals, damage, use, named=None):
    """Every fault is listed at once, with the seed of a copy that shows it."""
    faults, refused = {}, 0
    for content in originals[:1]:
        path.write_bytes(content)
        use(path)
    for seed in range(COUNT):
        rng = np.random.default_rng(seed)
        content = pick(rng, originals)
        content = damage(content, rng)
        while rng.random() < 0.25:
            with suppress(Exception):  # it may be too broken already
                content = damage(content, rng)
        path.write_bytes(content)
        started = time.process_time()
        try:
            use(path)
        except Exception as error:
            refused += 1
            is_clear = str(named or path) in str(error) and len(str(error)) < LONGEST_MESSAGE
            if not (isinstance(error, TatamuError) and is_clear):
                place = traceback.extract_tb(error.__traceback__)[-1]
                faults[f"{place.filename}:{place.lineno}"] = seed, repr(error)[:200]
        if (seconds := time.process_time() - started) > MOST_SECONDS:
            faults[f"slow {seed}"] = seed, seconds
    assert not faults, "\n".join(map(str, faults.items()))
    assert refused


def damage_bytes(content, rng):
    """Half of the time near the start, where headers are."""
    at = int(rng.integers(min(len(content), pick(rng, [16, 3000, math.inf, math.inf]))))
    end = at + int(rng.integers(1, 9))
    middle, rest = pick(
        rng,
        [
            *[(bytes([content[at] ^ 1 << rng.integers(8)]), content[at + 1 :])] * 4,
            *((fill * (end - at), content[end:]) for fill in (b"\0", b"\xff", b"9")),
            (rng.bytes(end - at), content[at:]),
            (b"", content[end:]),
            (b"", b""),
        ],
    )
    return content[:at] + middle + rest


def places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


def damage_json(value, rng):
    """One entry is lost, or becomes junk or another's copy, or all of its numbers do."""
    found = list(places(value))
    (holder, key), (other, other_key) = pick(rng, found), pick(rng, found)
    junk = pick(rng, pick(rng, [WHOLE, WHOLE, REAL, WORDS, OTHER, [other[other_key]]]))
    junk = json.loads(json.dumps(junk))
    if (way := rng.random()) < 0.1:
        del holder[key]
    elif way < 0.5 and isinstance(holder[key], list):
        for inner, at in list(places(holder[key])):
            inner[at] = inner[at] if isinstance(inner[at], dict | list) else junk
    else:
        holder[key] = junk


# Model files and checkpoints


def opened(content):
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["tatamu"]), safetensors.numpy.load(content)


def closed(description, arrays):
    return safetensors.numpy.save(arrays, {"tatamu": json.dumps(description)})


def damage_description(content, rng, part=lambda description: description):
    description, arrays = opened(content)
    damage_json(part(description), rng)
    return closed(description, arrays)


def damage_fields(content, rng):
    """Not the graph, which would draw most of the damage."""
    description, arrays = opened(content)
    kept = {name: description.pop(name) for name in ("graph", "weights")}
    damage_json(description, rng)
    return closed(description | kept, arrays)


def damage_layer(content, rng):
    def part(description):
        return next(node for node in description["graph"]["nodes"] if node.get("path") == "layer")

    return damage_description(content, rng, part)


def damage_run(content, rng):
    return damage_description(content, rng, lambda description: description["run"])


def damage_tensors(content, rng):
    description, arrays = opened(content)
    array = arrays.pop(name := pick(rng, sorted(arrays)))
    kind = pick(rng, [bool, np.int8, np.int64, np.float16, np.complex64])
    changed = [array[None], array.ravel()[:1], array.ravel()[:0], array.astype(kind)]
    spare = [array, np.full((184, 3), pick(rng, [0.5, 2, 99, -99]), np.float32)]
    arrays |= pick(
        rng,
        [
            {},
            *({name: each} for each in changed),
            *({other: array} for other in (f"{name}x", name.replace("t", "x"))),
            {name: array, "#opinions": pick(rng, spare)},
        ],
    )
    return closed(description, arrays)


def one_layer(op, sample):
    """A classifier whose scores depend on that operator."""
    layer, network = nn.Module(), nn.Module()
    first, *others = (np.ones(x) if isinstance(x, tuple) else x for x in sample.inputs)
    layer.inputs = [nn.Buffer(x) for x in others]
    layer.forward = lambda x: apply(op, x, *layer.inputs, **sample.attrs)
    network.layer, network.first = layer, nn.Buffer(first)
    network.forward = lambda x: x.flatten(1) * layer(network.first).sum()
    return tatamu.Classifier(network, "ab", Preprocessing((1, 1, 2)))


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """Gives the content of a file for each operator that has attributes."""

    @functools.cache
    def files(ending):
        path, found = tmp_path_factory.mktemp("layers") / f"layer{ending}", []
        for op in OPS.values():
            for sample in [sample for sample in op.samples if sample.attrs][:2]:
                if ending != ".onnx" or op.name not in ("im2col", "col2im"):
                    one_layer(op, sample).save(path)
                    found.append(path.read_bytes())
        return found

    return files


def predict(path):
    classifier = tatamu.load(path, threads=1)
    steps = classifier.preprocessing
    is_for_pictures = steps.white and steps.shape[0] in (1, 3)
    picture = Image.radial_gradient("L").resize((30, 20)).point(lambda x: 255 * (x > 90))
    (answer,) = classifier.predict([picture if is_for_pictures else np.zeros(steps.shape)])
    assert answer.label in classifier.classes


@pytest.mark.parametrize(
    "damage", [damage_bytes, damage_description, damage_fields, damage_tensors]
)
def test_model_files(damage, tmp_path):
    originals = [MODEL.read_bytes()]
    check_survives(tmp_path / "model.safetensors", originals, damage, predict)


def test_the_attributes_of_every_operator(layers, tmp_path):
    check_survives(tmp_path / "model.safetensors", layers(".safetensors"), damage_layer, predict)


@pytest.fixture
def resume(digits):
    data = digits.images[:200], digits.labels[:200]
    return lambda path: tatamu.fit(data, out=path.parent, resume=True, progress=False, threads=1)


@pytest.mark.parametrize("damage", [damage_bytes, damage_run, damage_tensors])
def test_checkpoints_without_a_checksum(damage, resume, tmp_path):
    def go_on(path):
        try:
            assert resume(path).history
        except tatamu.TrainingError as error:  # wrong numbers look like other data or a high rate
            assert re.search("diverged|are not those", str(error))

    originals = [CHECKPOINT.read_bytes()]
    check_survives(tmp_path / "checkpoint.safetensors", originals, damage, go_on)


@pytest.mark.parametrize("damage", [damage_bytes, damage_description, damage_tensors])
def test_a_checkpoint_is_refused_or_resumes_to_the_same_bits(damage, resume, tmp_path):
    save_checkpoint(load_checkpoint(CHECKPOINT), path := tmp_path / "checkpoint.safetensors")
    ends = set()

    def go_on(path):
        resume(path)
        ends.add(path.with_name("model.safetensors").read_bytes())

    check_survives(path, [path.read_bytes()], damage, go_on)
    assert len(ends) == 1


def test_the_settings_of_a_run_without_a_checkpoint(tmp_path):
    def damage(content, rng):
        damage_json(settings := json.loads(content), rng)
        return json.dumps(settings).encode()

    def open_folder(path):
        with (folder := RunFolder(path.parent, resume=True)).claimed():
            options = folder.given
        assert isinstance(options.get("model") or "", str)
        Recipe.from_settings(options), Engine(precision=options.get("precision", "float32"))

    given = {"model": "mlp", "epochs": 2, "lr": 0.1, "mirror": True, "precision": "float32"}
    originals = [json.dumps({"given": given}).encode()]
    check_survives(tmp_path / "settings.json", originals, damage, open_folder, tmp_path)


# ONNX


def fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from fields(part)


def damage_protobuf(content, rng):
    model = onnx.load_from_string(content)
    found = list(fields(pick(rng, [model, *[pick(rng, model.graph.node)] * 2])))
    message, field = pick(rng, found)
    value, names = getattr(message, field.name), [n for x in model.graph.node for n in x.input]
    operators = [schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain]
    if field.name == "raw_data":
        junk = np.full(len(value) // 8, pick(rng, WHOLE)).tobytes()
    elif field.type == field.TYPE_STRING:
        junk = pick(rng, operators if field.name == "op_type" else pick(rng, [WORDS, names]))
    elif field.type == field.TYPE_BYTES:
        junk = pick(rng, [b"", b"\xff", b"SAME_UPPER", b"wrap"])
    else:
        junk = pick(rng, REAL if field.type == field.TYPE_FLOAT else [*WHOLE, *range(25)])
    try:
        if not hasattr(value, "append"):
            setattr(message, field.name, junk)
        elif (way := rng.integers(4)) == 0:
            value.append(pick(rng, value))
        elif way == 1 or field.message_type:
            del value[rng.integers(len(value))]
        else:
            for at in range(len(value)) if way == 2 else [rng.integers(len(value))]:
                value[at] = junk
    except (ValueError, TypeError, AttributeError):  # the field cannot hold that
        message.ClearField(field.name)
    return model.SerializeToString()


def damage_metadata(content, rng):
    model = onnx.load_from_string(content)
    entries = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    damage_json(entries, rng)
    onnx.helper.set_model_props(model, {key: json.dumps(x) for key, x in entries.items()})
    return model.SerializeToString()


@pytest.mark.parametrize("damage", [damage_bytes, damage_protobuf, damage_metadata])
def test_onnx_classifiers(damage, tmp_path):
    tatamu.load(MODEL).save(path := tmp_path / "model.onnx")
    check_survives(path, [path.read_bytes()], damage, predict)


def test_every_operator_in_onnx(layers, tmp_path):
    check_survives(tmp_path / "model.onnx", layers(".onnx"), damage_protobuf, predict)


SHAPE_ARITHMETIC = """<ir_version: 8, opset_import: ["": 17]>
g (float[N,2,3,4] x) => (float[N,K] y) <int64[1] one = {1}, int64[2] sides = {3,4},
        int64[4] pads = {0,1,0,0}, int64 first = {0}, bool yes = {1}, float[2,1] w = {1,2}> {
    shape = Shape(x)
    batch = Gather(shape, first)
    zero = Constant<value_ints=[0]>()
    rows = Unsqueeze(batch, zero)
    rest = Neg(one)
    flat = Concat<axis=0>(rows, rest)
    ones = ConstantOfShape<value=float[1] {1}>(sides)
    wider = Pad(ones, pads)
    column = ReduceSum(wider, one)
    map = Expand(column, sides)
    scaled = Mul(x, map)
    picked = If(yes) <then_branch = a () => (float[] p) {p = Relu(scaled)},
                      else_branch = b () => (float[] q) {q = Neg(scaled)}>
    left, right = Split<axis=3>(picked)
    product = MatMul(left, w)
    y = Reshape(product, flat)
}"""


@pytest.mark.parametrize("damage", [damage_bytes, damage_protobuf])
def test_onnx_graphs_that_compute_their_shapes(damage, tmp_path):
    def run(path):
        tatamu.compile(tatamu.load_onnx(path), threads=1)(np.ones((2, 2, 3, 4)))

    originals = [onnx.parser.parse_model(SHAPE_ARITHMETIC).SerializeToString()]
    check_survives(tmp_path / "net.onnx", originals, damage, run)


def parsed(text, path):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {text}'), path)
    return tatamu.load_onnx(path)


@pytest.mark.parametrize(
    "node",
    [
        "ConstantOfShape(sides)",
        "Expand(x, sides)",
        "Expand(known, sides)",
        "Pad(x, pads)",
        "Split<num_outputs=2000000000>(known)",
        "Pad(known, pads)",
        'MaxPool<kernel_shape=[30000,30000], auto_pad="SAME_UPPER">(x)',
        "AveragePool<kernel_shape=[9000,9000], pads=[8999,8999,8999,8999]>(known)",
    ],
)
def test_a_few_bytes_of_onnx_cannot_ask_for_gigabytes(node, tmp_path):
    text = f"""(float[1,1,1,1] x) => (float[] y)
        <int64[2] sides = {{30000,30000}}, int64[8] pads = {{0,0,0,0,0,0,30000,30000}}> {{
        known = Constant<value=float[1,1,1,1] {{1}}>()
        y = {node}
    }}"""
    with pytest.raises(ShapeError, match=r"net\.onnx: ONNX node 'y'.*(may make|limit|at most)"):
        parsed(text, tmp_path / "net.onnx")(np.ones((1, 1, 1, 1)))


def test_a_model_that_would_be_refused_is_not_saved(tmp_path):
    (network := nn.Module()).forward = lambda x: nn.functional.pad(x, [3000] * 4).mean((2, 3))
    with pytest.raises(ShapeError, match="may make 16,777,216 values"):
        tatamu.Classifier(network, "ab", Preprocessing((2, 4, 4))).save(tmp_path / "model")


@pytest.mark.parametrize(
    ("location", "length"),
    [
        *((name, 8) for name in ("../outside", "{}/outside", "link", "up/outside", "pipe", "")),
        ("inside", 2**40),
        ("inside", -1),
        ("inside", 4),
    ],
)
def test_external_data_is_a_plain_file_in_the_models_own_folder(location, length, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path in tmp_path / "outside", folder / "inside":
        np.float32([3, 4]).tofile(path)
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    text = "(float[2] x) => (float[2] y) <float[2] w = {0,0}> {y = Add(x, w)}"
    parsed(text, path := folder / "net.onnx")
    model = onnx.load(path)

    def load(**entries):
        (weight,) = model.graph.initializer
        weight.CopyFrom(onnx.TensorProto(name="w", dims=[2], data_type=1, data_location=1))
        for key, value in entries.items():
            weight.external_data.add(key=key, value=str(value))
        path.write_bytes(model.SerializeToString())
        return tatamu.load_onnx(path)

    assert load(location="inside", length=8).w.data.tolist() == [3, 4]
    with pytest.raises(ModelFileError, match=r"net\.onnx is damaged"):
        load(location=location.format(tmp_path), length=length)


# Data sets


@pytest.mark.parametrize(
    "name",
    [
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte.gz",
        "cifar/data_batch_1.bin",
        "cifar/batches.meta.txt",
    ],
)
def test_idx_and_cifar_files(name, tmp_path, rng):
    (tmp_path / "cifar").mkdir()
    files = {
        "train-images-idx3-ubyte": idx(rng.integers(0, 256, (3, 5, 4))),
        "train-labels-idx1-ubyte.gz": gzip.compress(idx(np.arange(3)), mtime=0),
        "cifar/data_batch_1.bin": b"".join(bytes([n]) + rng.bytes(3072) for n in range(3)),
        "cifar/batches.meta.txt": b"a\nc\ne\n",
    }
    for each, content in files.items():
        (tmp_path / each).write_bytes(content)

    def read(path):
        examples = Dataset(path.parent).read("train")
        assert len(examples.images) == len(examples.labels)

    check_survives(tmp_path / name, [files[name]], damage_bytes, read, Path(name).name)


def test_an_idx_header_alone_takes_no_memory(tmp_path):
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\x80\0\0\0")
    with pytest.raises(DataError, match="promises 2,147,483,648 bytes, but it has only 0"):
        Dataset(tmp_path).read("train")


@pytest.mark.parametrize("name", ["data_batch_1.bin", "batches.meta.txt", "net.onnx"])
def test_a_file_past_the_size_limit_is_not_read(name, tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(bytes(3073))
    with (path := tmp_path / name).open("wb") as file:
        file.truncate(3073 * 2**20)  # a hole, which takes no room
    with pytest.raises(TatamuError, match=f"{name}.* limit"):
        tatamu.load(path) if name == "net.onnx" else Dataset(tmp_path).read("train")
