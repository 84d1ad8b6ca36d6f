"""Data sets in their publishers' own files: MNIST's IDX, and CIFAR-10's binary format."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from tatamu.data import cifar
from tatamu.data.catalogue import CIFAR10, FASHION_MNIST, MNIST
from tatamu.data.examples import Examples, from_arrays
from tatamu.data.idx import read_idx
from tatamu.data.listing import Split
from tatamu.errors import DataError

SHIPPED_FOLDER = Path(__file__).parent / "digits"

# Unpacking programs turn "images-idx3" into "images.idx3", and EMNIST puts its name in front.
IDX_NAME = re.compile(r"(?:.*-)?(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(?:\.gz)?")
CIFAR_NAME = re.compile(r"(data_batch_\d+|test_batch)\.bin")


def packed_files(folder: Path) -> list[Path]:
    """Those in the folder or, as archives and other libraries leave them, a little below it."""
    for pattern in "*", "*/*", "*/*/*":
        found = [
            path
            for path in folder.glob(pattern)
            if (IDX_NAME.fullmatch(path.name) or CIFAR_NAME.fullmatch(path.name))
            and not path.name.startswith(".")
            and path.is_file()
        ]
        if found:
            return sorted(found)
    return []


def by_split(folder: Path, found: list[Path]) -> dict[Split, list[Path]]:
    if len(places := sorted({str(path.parent) for path in found})) > 1:
        raise DataError(f"{folder} holds several data sets: {', '.join(places)}. Pass one of them.")
    files: dict[Split, list[Path]] = {}
    for path in found:
        is_test = re.search("t10k-|test[-_]", path.name)
        files.setdefault("test" if is_test else "train", []).append(path)
    return files


def read_packed(files: list[Path]) -> Examples:
    return _read_cifar(files) if files[0].suffix == ".bin" else _read_idx(files)


def _read_idx(files: list[Path]) -> Examples:
    def only(kind: str) -> Path:
        # A file may be there both packed and unpacked.
        paths = {p.name.removesuffix(".gz").replace(".", "-"): p for p in files if kind in p.name}
        if len(paths) != 1:
            names = ", ".join(path.name for path in files)
            raise DataError(
                f"{files[0].parent} needs one {kind} file for each split, but has {names}."
            )
        return paths.popitem()[1]

    labels = read_idx(only("labels"), dimensions=1)
    examples = from_arrays(read_idx(only("images"), dimensions=3), labels, str(only("images")))
    # MNIST and Fashion-MNIST have the same file names, so only their content tells them apart.
    header = b"\0\0\x08\x01" + len(labels).to_bytes(4, "big")
    checksum = "md5:" + hashlib.md5(header + labels.tobytes(), usedforsecurity=False).hexdigest()
    if checksum in MNIST.checksums.values() or files[0].parent == SHIPPED_FOLDER:
        return replace(examples, classes=MNIST.classes, are_digits=True)
    if checksum in FASHION_MNIST.checksums.values():
        return replace(examples, classes=FASHION_MNIST.classes)
    return examples


def _read_cifar(files: list[Path]) -> Examples:
    names_file = files[0].with_name(cifar.NAMES_FILE)
    classes = cifar.read_names(names_file) if names_file.is_file() else CIFAR10.classes
    images, labels = zip(*(cifar.read_batch(path, len(classes)) for path in files), strict=True)
    source = str(files[0].parent)
    return Examples(source, np.concatenate(images), np.concatenate(labels).astype(int), classes)
