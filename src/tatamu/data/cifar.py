"""CIFAR-10's binary format: for each image, a label byte and three planes of 32x32 bytes."""

from pathlib import Path

import numpy as np

from tatamu.data.examples import class_names
from tatamu.data.idx import MOST_BYTES
from tatamu.errors import DataError
from tatamu.graph import Array

IMAGE = (3, 32, 32)
RECORD = 1 + 3 * 32 * 32
NAMES_FILE, MOST_BYTES_OF_NAMES = "batches.meta.txt", 2**16


def _content(path: Path, most: int) -> Array:
    try:
        if (size := path.stat().st_size) > most:
            raise DataError(f"{path} has {size:,} bytes, past the limit of {most:,}.")
        return np.fromfile(path, np.uint8)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def read_names(path: Path) -> tuple[str, ...]:
    text = _content(path, MOST_BYTES_OF_NAMES).tobytes().decode("utf-8-sig", "replace")
    try:
        return class_names([line.strip() for line in text.splitlines() if line.strip()])
    except DataError as error:
        raise DataError(f"{path} is damaged. {error}") from None


def read_batch(path: Path, classes: int) -> tuple[Array, Array]:
    content = _content(path, MOST_BYTES)
    if not len(content) or len(content) % RECORD:
        raise DataError(
            f"{path} is damaged: its {len(content):,} bytes are not a whole number of images of"
            f" {RECORD:,} bytes. Download or copy it again."
        )
    records = content.reshape(-1, RECORD)
    if (labels := records[:, 0]).max() >= classes:
        raise DataError(
            f"{path} is damaged: image {labels.argmax()} has the label {labels.max()}, but there"
            f" are {classes} classes. Download or copy it again, along with {NAMES_FILE}."
        )
    return records[:, 1:].reshape(-1, *IMAGE), labels
