"""Damaged ONNX files."""

import json
import os

import numpy as np
import onnx
import pytest
from damage import (
    MODEL,
    REAL,
    WHOLE,
    WORDS,
    check_survives,
    damage_bytes,
    damage_json,
    may_overflow,
    pick,
    predict,
)

import tatamu
from tatamu import ModelFileError, Preprocessing, ShapeError, nn

pytestmark = may_overflow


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
