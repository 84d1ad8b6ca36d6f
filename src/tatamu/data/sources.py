"""From whatever the user calls their data to examples."""

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from tatamu.data import cifar
from tatamu.data.catalogue import CIFAR10, FASHION_MNIST, MNIST, PUBLIC_SETS
from tatamu.data.download import fetch
from tatamu.data.examples import Examples, class_names, from_arrays
from tatamu.data.idx import read_idx
from tatamu.errors import DataError
from tatamu.progress import SILENT, Reporter

Source: TypeAlias = str | os.PathLike[str] | tuple[Any, Any]
Split: TypeAlias = Literal["train", "test"]

SHIPPED = "digits"
SHIPPED_FOLDER = Path(__file__).parent / "digits"
NAMES = (SHIPPED, *PUBLIC_SETS)

# Unpacking programs turn "images-idx3" into "images.idx3", and EMNIST puts its name in front.
IDX_NAME = re.compile(r"(?:.*-)?(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(?:\.gz)?")
CIFAR_NAME = re.compile(r"(data_batch_\d+|test_batch)\.bin")


class Dataset:
    """A data set's name, a folder of IDX or CIFAR-10 files, or (images, labels).

    A folder of that name here, with data files in it, goes before a name.
    """

    def __init__(self, source: Source, reporter: Reporter = SILENT) -> None:
        self._arrays: Examples | None = None
        self._files: dict[Split, list[Path]] = {}
        if isinstance(source, tuple | list) and len(source) == 2:
            self.name, self._arrays = "arrays", from_arrays(*source)
        elif isinstance(source, str) and source in NAMES and not _data_files(Path(source)):
            self.name = source
            self._files = _find(SHIPPED_FOLDER if source == SHIPPED else fetch(source, reporter))
        elif isinstance(source, str | os.PathLike):
            self.name, self._files = os.fspath(source), _find(Path(source).expanduser())
        else:
            raise DataError(
                f"Data is a name, a folder or a pair (images, labels), not {type(source).__name__}."
            )

    def has(self, split: Split) -> bool:
        return split in self._files or (split == "train" and self._arrays is not None)

    def read(self, split: Split) -> Examples:
        if not self.has(split):
            raise DataError(
                f"{self.name} holds only a test split, so there is nothing to train on."
            )
        if self._arrays is not None:
            return self._arrays
        files = self._files[split]
        return _read_cifar(files) if files[0].suffix == ".bin" else _read_idx(files)


def _data_files(folder: Path) -> list[Path]:
    """Those in the folder or, as archives and other libraries leave them, a little below it."""
    for pattern in "*", "*/*", "*/*/*":
        found = [
            path
            for path in sorted(folder.glob(pattern))
            if (IDX_NAME.fullmatch(path.name) or CIFAR_NAME.fullmatch(path.name))
            and not path.name.startswith(".")
            and path.is_file()
        ]
        if found:
            return found
    return []


def _find(folder: Path) -> dict[Split, list[Path]]:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder, nor one of the data sets {', '.join(NAMES)}.")
    if not (found := _data_files(folder)):
        raise DataError(
            f"{folder} holds no data set. Expected IDX files such as train-images-idx3-ubyte.gz,"
            " or CIFAR-10's binary files such as data_batch_1.bin."
        )
    if len(places := sorted({str(path.parent) for path in found})) > 1:
        raise DataError(f"{folder} holds several data sets: {', '.join(places)}. Pass one of them.")
    files: dict[Split, list[Path]] = {}
    for path in found:
        is_test = re.search("t10k-|test[-_]", path.name)
        files.setdefault("test" if is_test else "train", []).append(path)
    return files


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
    classes, names_file = CIFAR10.classes, files[0].with_name("batches.meta.txt")
    if names_file.is_file():
        lines = names_file.read_text("utf-8-sig", errors="replace").splitlines()
        classes = class_names([line.strip() for line in lines if line.strip()])
    images, labels = zip(*(cifar.read_batch(path, len(classes)) for path in files), strict=True)
    source = str(files[0].parent)
    return Examples(source, np.concatenate(images), np.concatenate(labels).astype(int), classes)
