"""CIFAR-10's binary format: for each image, a label byte and three planes of 32x32 bytes."""

from pathlib import Path

import numpy as np

from tatamu.errors import DataError
from tatamu.graph import Array

IMAGE = (3, 32, 32)
RECORD = 1 + 3 * 32 * 32


def read_batch(path: Path, classes: int) -> tuple[Array, Array]:
    try:
        content = np.fromfile(path, np.uint8)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if not len(content) or len(content) % RECORD:
        raise DataError(
            f"{path} is damaged: its {len(content):,} bytes are not a whole number of images of"
            f" {RECORD:,} bytes. Download or copy it again."
        )
    records = content.reshape(-1, RECORD)
    if (labels := records[:, 0]).max() >= classes:
        raise DataError(
            f"{path} is damaged: image {labels.argmax()} has the label {labels.max()}, but there"
            f" are {classes} classes. Download or copy it again."
        )
    return records[:, 1:].reshape(-1, *IMAGE), labels
