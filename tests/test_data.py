"""Data sets: folders as people really have them, damaged files, arrays and downloads."""

import functools
import gzip
import hashlib
import http.server
import io
import tarfile
import threading
from dataclasses import replace

import numpy as np
import pytest
from helpers import idx, write_idx_folder

from tatamu import DataError
from tatamu.data import catalogue
from tatamu.data.sources import Dataset

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 4), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0])
COLOURED = np.random.default_rng(1).integers(0, 256, (6, 3, 32, 32), dtype=np.uint8)
CIFAR_BATCH = np.column_stack([LABELS, COLOURED.reshape(6, -1)]).astype("u1").tobytes()


def test_the_shipped_digits():
    train, test = (Dataset("digits").read(split) for split in ("train", "test"))
    assert (train.images.shape, len(test), train.are_digits) == ((10_000, 1, 28, 28), 2000, True)
    assert not {x.tobytes() for x in train.images} & {x.tobytes() for x in test.images}


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("train-{kind}-idx{n}-ubyte.gz", gzip.compress),
        ("train-{kind}-idx{n}-ubyte", bytes),
        ("train-{kind}-idx{n}-ubyte.gz", bytes),
        ("train-{kind}.idx{n}-ubyte", bytes),
        ("MNIST/raw/train-{kind}-idx{n}-ubyte", bytes),
        ("emnist-letters-train-{kind}-idx{n}-ubyte.gz", gzip.compress),
    ],
)
def test_idx_files_however_they_were_unpacked(name, pack, tmp_path):
    for kind, array in ("images", IMAGES), ("labels", LABELS):
        path = tmp_path / name.format(kind=kind, n=array.ndim)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pack(idx(array)))
    dataset = Dataset(tmp_path)
    examples = dataset.read("train")
    np.testing.assert_array_equal(examples.images[:, 0], IMAGES)
    assert (examples.labels.tolist(), examples.are_digits) == (LABELS.tolist(), False)
    assert not dataset.has("test")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "does not start like"),
        (b"<html>Forbidden</html>", "does not start like"),
        (idx(LABELS), "does not start like"),
        (idx(IMAGES)[:10], "cut short"),
        (idx(IMAGES)[:-1], "promises 120 bytes, but it has only 119"),
        (idx(IMAGES) + b"\0", "but it has more"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "limit"),
        (gzip.compress(idx(IMAGES))[:-20], "cut short"),
        (gzip.compress(idx(IMAGES))[:-8] + bytes(8), "cannot be unpacked"),
        (idx(IMAGES[:5]), "5 images but labels of shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_idx_file_is_named(content, cause, tmp_path):
    (write_idx_folder(tmp_path, IMAGES, LABELS) / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(DataError, match=f"train-images-idx3-ubyte.gz.*{cause}"):
        Dataset(tmp_path).read("train")


def test_folders_that_are_not_one_whole_data_set(tmp_path):
    with pytest.raises(DataError, match=r"not a folder.*mnist"):
        Dataset(tmp_path / "minst")
    with pytest.raises(DataError, match="holds no"):
        Dataset(tmp_path)
    write_idx_folder(tmp_path / "a", IMAGES, LABELS, ["t10k"])
    (write_idx_folder(tmp_path / "b", IMAGES, LABELS) / "train-labels-idx1-ubyte.gz").unlink()
    for folder, message in (
        ("", "several data sets"),
        ("a", "no training split"),
        ("b", "one labels file"),
    ):
        with pytest.raises(DataError, match=message):
            Dataset(tmp_path / folder).read("train")


def test_cifar_files(tmp_path):
    for name in "data_batch_1.bin", "data_batch_2.bin":
        (tmp_path / name).write_bytes(CIFAR_BATCH)
    (tmp_path / "batches.meta.txt").write_bytes(b"\xef\xbb\xbfash\r\nelm\r\noak\r\n\r\n")
    examples = Dataset(tmp_path).read("train")
    np.testing.assert_array_equal(examples.images, [*COLOURED, *COLOURED])
    assert examples.classes == ("ash", "elm", "oak")
    for content, cause in (
        (CIFAR_BATCH[:-1], "whole number"),
        (b"\x03" + CIFAR_BATCH[1:], "label 3"),
    ):
        (tmp_path / "data_batch_2.bin").write_bytes(content)
        with pytest.raises(DataError, match=f"data_batch_2.bin is damaged.*{cause}"):
            Dataset(tmp_path).read("train")


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (COLOURED.transpose(0, 2, 3, 1), LABELS, "channels seem to be last"),
        (IMAGES.reshape(6, -1), LABELS, r"\(N, C, H, W\)"),
        (IMAGES, np.eye(3)[LABELS], "argmax"),
        (IMAGES, LABELS - 1, "image 0 has the label -1"),
        (IMAGES, LABELS / 2, "image 1 has the label 0.5"),
        (IMAGES, ["a", "b", None, "a", "b", "a"], "none missing"),
        (np.where(IMAGES[3, 0, 0] == IMAGES, np.nan, 0), LABELS, "NaN"),
        ([IMAGES[0], IMAGES[1, :2]], [0, 1], "differ in size"),
        (IMAGES[:0], LABELS[:0], "no images"),
    ],
)
def test_wrong_arrays(images, labels, message):
    with pytest.raises(DataError, match=message):
        Dataset((images, labels))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder on this machine, with an empty cache. Gives the folder and its address."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("TATAMU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()


def publish(monkeypatch, name, mirrors, files=None):
    changes = {"mirrors": mirrors}
    if files:
        changes["checksums"] = {n: "md5:" + hashlib.md5(b).hexdigest() for n, b in files.items()}
    monkeypatch.setitem(
        catalogue.PUBLIC_SETS, name, replace(catalogue.PUBLIC_SETS[name], **changes)
    )


IDX_FILES = {"train-images-idx3-ubyte": idx(IMAGES), "train-labels-idx1-ubyte": idx(LABELS)}


def test_a_download_tries_each_mirror_happens_once_and_mends_itself(server, monkeypatch, tmp_path):
    folder, address = server
    write_idx_folder(folder / "good", IMAGES, LABELS)
    write_idx_folder(folder / "tampered", IMAGES + 1, LABELS)
    mirrors = [f"{address}{name}/" for name in ("absent", "tampered", "good")]
    publish(monkeypatch, "mnist", mirrors, IDX_FILES)
    np.testing.assert_array_equal(Dataset("mnist").read("train").images[:, 0], IMAGES)
    (tmp_path / "cache/data/mnist/train-images-idx3-ubyte").write_bytes(idx(IMAGES + 1))
    np.testing.assert_array_equal(Dataset("mnist").read("train").images[:, 0], IMAGES)
    publish(monkeypatch, "mnist", [], IDX_FILES)
    assert len(Dataset("mnist").read("train")) == 6


def test_a_failed_download_says_why_and_keeps_nothing_wrong(server, monkeypatch, tmp_path):
    folder, address = server
    write_idx_folder(folder, IMAGES + 1, LABELS + 1)
    publish(monkeypatch, "mnist", [f"{address}absent/", address], IDX_FILES)
    with pytest.raises(DataError, match=r"HTTP 404.*wrong checksum.*in a folder"):
        Dataset("mnist")
    assert not list((tmp_path / "cache/data/mnist").iterdir())


def test_an_archive_is_read_without_trusting_its_paths(server, monkeypatch, tmp_path):
    folder, address = server
    with tarfile.open(folder / "cifar.tar.gz", "w:gz") as archive:
        for name in "../../data_batch_1.bin", "../../other":
            member = tarfile.TarInfo(name)
            member.size = len(CIFAR_BATCH)
            archive.addfile(member, io.BytesIO(CIFAR_BATCH))
    publish(monkeypatch, "cifar10", [address + "cifar.tar.gz"], {"data_batch_1.bin": CIFAR_BATCH})
    assert Dataset("cifar10").read("train").classes[:2] == ("airplane", "automobile")
    written = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
    assert sorted(map(str, written)) == [
        "cache/data/cifar10/data_batch_1.bin",
        "served/cifar.tar.gz",
    ]


@pytest.mark.datasets
@pytest.mark.parametrize(
    ("name", "count", "last_class"),
    [("mnist", 60_000, "9"), ("fashion-mnist", 60_000, "Ankle boot"), ("cifar10", 50_000, "truck")],
)
def test_the_real_sets_pass_their_checksums(name, count, last_class, datasets, server, monkeypatch):
    folder, address = server
    if name == "cifar10":
        with tarfile.open(folder / "cifar.tar", "w", dereference=True) as archive:
            archive.add(datasets / name, "cifar-10-batches-bin")
    (folder / name).symlink_to(datasets / name)
    publish(monkeypatch, name, [address + ("cifar.tar" if name == "cifar10" else f"{name}/")])
    for dataset in Dataset(name), Dataset(datasets / name):
        train, test = dataset.read("train"), dataset.read("test")
        assert (len(train), len(test), test.classes[-1]) == (count, 10_000, last_class)
        assert train.are_digits == (name == "mnist")
