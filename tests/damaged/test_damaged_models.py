"""Damaged model files, checkpoints and settings."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy
from damage import MODEL, check_survives, damage_bytes, damage_json, may_overflow, pick, predict

import tatamu
from tatamu.backends import Engine
from tatamu.training.checkpoint import load_checkpoint, save_checkpoint
from tatamu.training.recipe import Recipe
from tatamu.training.run_folder import RunFolder

CHECKPOINT = MODEL.with_stem("format-2-checkpoint")
pytestmark = may_overflow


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
