"""Saving and loading."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_close

import tatamu
from tatamu import ModelFileError, Preprocessing, SettingError, ShapeError, nn, optim
from tatamu.formats.model_file import save_model
from tatamu.nn import functional as F


class Custom(nn.Module):
    def __init__(self, reads_size=False):
        self.stem = nn.Sequential(conv=nn.Conv2d(1, 4, 3, padding="same"), pool=nn.MaxPool2d(2))
        self.gain = nn.Parameter(
            np.asfortranarray([[[1, 2]], [[3, 4]], [[5, 6]], [[7, 8]]])[..., :1]
        )
        self.head = nn.Linear(4, 3)
        self.unused = nn.Parameter(np.arange(6).reshape(2, 3).T)
        self.reads_size = reads_size

    def forward(self, x):
        x = F.relu(self.stem(x)) * self.gain + np.arange(4).reshape(4, 1, 1)
        x = x.sum((2, 3)) / x.shape[2] if self.reads_size else x.mean((2, 3), keepdim=True)
        return self.head(x.reshape(x.shape[0], -1) * 0.5)


def save(net, path):
    tatamu.Classifier(net, ["a", "b", "ぶどう"], Preprocessing((1, 8, 8), (0.5,), (0.2,))).save(
        path
    )
    return path


@pytest.fixture
def path(tmp_path):
    return save(Custom(), tmp_path / "model.safetensors")


def test_a_model_loads_without_its_code_with_batch_and_size_open(tmp_path, rng):
    net = Custom()
    loaded = tatamu.load(save(net, tmp_path / "model"))
    assert (loaded.classes, loaded.preprocessing.std) == (("a", "b", "ぶどう"), (0.2,))
    assert loaded.network.state_dict().keys() == net.state_dict().keys()
    for shape in (1, 1, 8, 8), (20, 1, 11, 6):
        x = rng.standard_normal(shape)
        np.testing.assert_array_equal(loaded.network(x), net(x))
    loaded.save(tmp_path / "again")
    np.testing.assert_array_equal(tatamu.load(tmp_path / "again").network(x), net(x))


def test_a_network_that_read_the_image_size_refuses_other_sizes(tmp_path):
    network = tatamu.load(save(Custom(reads_size=True), tmp_path / "model")).network
    assert network(np.ones((2, 1, 8, 8))).shape == (2, 3)
    with pytest.raises(ShapeError, match=r"only \(N, 1, 8, 8\)"):
        network(np.ones((2, 1, 10, 10)))


def test_a_loaded_model_trains_further_with_a_frozen_stem_and_a_new_head(path, rng):
    network, x = tatamu.load(path).network, rng.standard_normal((5, 1, 8, 8))
    network.stem.freeze()
    network.head = nn.Linear(4, 5)
    before, step = network.state_dict(), tatamu.compile_step(network, optim.SGD(lr=1e-3))
    assert step(x, range(5)) > step(x, range(5))
    changed = {name for name, new in network.state_dict().items() if (new != before[name]).any()}
    assert changed == {"gain", "head.weight", "head.bias"}


def test_a_loaded_sequential_is_indexed_as_it_was(tmp_path):
    head = nn.Sequential(nn.Identity(), nn.Flatten(), nn.Linear(64, 3))
    network = tatamu.load(save(nn.Sequential(nn.ReLU(), head), tmp_path / "model")).network
    assert network[1][2] is network[-1][-1]
    network[1][-1] = nn.Linear(64, 5)
    assert network(np.ones((1, 1, 8, 8))).shape == (1, 5)
    with pytest.raises(SettingError, match=r"no part 2\. It has 0, 1"):
        network[2]


def test_a_file_from_torch_save_gets_advice(tmp_path):
    (tmp_path / "net.pth").write_bytes(b"PK\x03\x04" + bytes(99))
    with pytest.raises(ModelFileError, match="never opens PyTorch's pickles"):
        tatamu.load(tmp_path / "net.pth")


def test_other_programs_read_the_weights_as_they_were_shown(path):
    assert_close(safetensors.numpy.load_file(path)["unused"], [[0, 3], [1, 4], [2, 5]])


def test_views_of_arrays_are_stored_as_they_show(path):
    a, net = np.float32([[1, 2, 3], [4, 5, 6]]), Custom()
    views = {"turned": a.T, "by_columns": np.asfortranarray(a), "every_other": a[:, ::2]}
    for name, view in views.items():
        setattr(net, name, nn.Buffer(view))
    more = {f"#{name}": view for name, view in views.items()}  # as a checkpoint's other tensors go
    save_model(tatamu.load(save(net, path)), path, more_arrays=more)
    own, foreign = tatamu.load(path).network.state_dict(), safetensors.numpy.load_file(path)
    for name, view in views.items():
        assert own[name].tolist() == view.tolist()
        assert foreign[name].tolist() == foreign[f"#{name}"].tolist() == view.tolist()


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ModelFileError, match=r"model\.safetensors: No space left"):
        save(Custom(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-1], lambda b: b"\x80\x04" + b[2:]],
)
def test_a_damaged_file_is_named(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelFileError, match=r"model\.safetensors is damaged.*again"):
        tatamu.load(path)


def description_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["tatamu"])


def test_newer_and_foreign_files_are_refused_by_name(path):
    arrays, newer = safetensors.numpy.load_file(path), description_of(path) | {"format": 99}
    for metadata, message in (
        ({"tatamu": json.dumps(newer)}, "99. Upgrade"),
        (None, "no tatamu model"),
    ):
        safetensors.numpy.save_file(arrays, path, metadata)
        with pytest.raises(ModelFileError, match=message):
            tatamu.load(path)
