"""Damaged IDX and CIFAR files."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from damage import (
    check_survives,
    damage_bytes,
)
from helpers import idx

import tatamu
from tatamu import DataError, TatamuError
from tatamu.data.sources import Dataset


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
