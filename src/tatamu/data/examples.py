"""Labelled images."""

from __future__ import annotations

import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tatamu.data.shared_store import SharedStore
from tatamu.data.store import PixelStore
from tatamu.errors import DataError
from tatamu.graph import Array, show

MOST_CLASSES = 100_000

Images: TypeAlias = Array | PixelStore | SharedStore


@dataclass(frozen=True)
class Photos:
    """What is known of examples that come from picture files."""

    names: list[str]
    thumbnails: Array
    checksums: Array  # of the decoded pixels
    is_for_validation: Array  # by the user's own split
    notes: list[str]  # on what was left out

    def fingerprints(self) -> Array:
        """They outlast a new name. With 32 bits alone, some would collide in a large set."""
        more = np.array([zlib.crc32(each.tobytes()) for each in self.thumbnails], np.uint64)
        return self.checksums.astype(np.uint64) << 32 | more


@dataclass(frozen=True)
class Examples:
    source: str  # for messages
    images: Images  # (N, C, H, W)
    labels: Array  # class numbers
    classes: tuple[str, ...] | None = None  # None where the data does not name them
    are_digits: bool = False  # MNIST's own
    photos: Photos | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def checksum(self) -> int:
        images = self.photos.checksums.astype("<u4") if self.photos else np.asarray(self.images)
        return zlib.crc32(self.labels.astype("<i8").tobytes(), zlib.crc32(images.ravel().data))

    def numbered_as(self, classes: Sequence[str]) -> Examples:
        """With each label as a position in `classes`. Named classes are matched by name."""
        labels = self.labels
        if self.classes is not None:
            numbers = {name: number for number, name in enumerate(classes)}
            labels = np.array([numbers.get(name, -1) for name in self.classes])[labels]
            if (labels < 0).any():
                raise DataError(
                    f"{self.source} has the class {self.classes[self.labels[labels.argmin()]]!r},"
                    f" which the model does not know. It knows {some(classes)}."
                )
        elif labels.max() >= len(classes):
            raise DataError(
                f"{self.source}: image {labels.argmax()} has the label {labels.max()}, but there"
                f" are {len(classes)} classes. Number them 0 to {len(classes) - 1}."
            )
        return replace(self, labels=labels, classes=tuple(classes))


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def class_names(names: Sequence[Any]) -> tuple[str, ...]:
    """In NFC, since systems differ in how they store the same letters."""
    classes = tuple(unicodedata.normalize("NFC", str(name)) for name in names)
    if len(set(classes)) < len(classes):
        raise DataError(f"Each class needs a name of its own, but these repeat: {some(classes)}.")
    return classes


def from_names(labels: Sequence[str]) -> tuple[Array, tuple[str, ...]]:
    """Class numbers, and the classes in alphabetical order."""
    spellings = {label: class_names([label])[0] for label in set(labels)}
    numbers = {name: number for number, name in enumerate(sorted(set(spellings.values())))}
    return np.array([numbers[spellings[label]] for label in labels]), tuple(numbers)


def as_images(images: Any) -> Array:
    """A batch as (N, C, H, W). Grey images may come as (N, H, W)."""
    try:
        array = np.asarray(images)
    except ValueError:
        raise DataError("The images differ in size. Resize them to one size first.") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (3, 4) or 0 in array.shape[1:]:
        raise DataError(
            "Expected images as numbers in an array (N, C, H, W) or (N, H, W), but got"
            f" {array.dtype} in {show(array.shape)}."
        )
    if array.ndim == 4 and array.shape[3] in (1, 3, 4) and array.shape[1] == array.shape[2] > 4:
        raise DataError(
            f"Expected images as (N, C, H, W) but got {show(array.shape)}. The channels seem to be"
            " last: pass images.transpose(0, 3, 1, 2)."
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        bad = np.isfinite(array).reshape(len(array), -1).all(1).argmin()
        raise DataError(f"Image {bad} holds NaN or infinity. Leave it out, or fill in its values.")
    return array[:, None] if array.ndim == 3 else array


def from_arrays(images: Any, labels: Any, source: str = "The data") -> Examples:
    """Labels are class numbers from 0, or names."""
    images, labels = as_images(images), np.asarray(labels)
    if labels.shape == (len(images), 1):
        labels = labels[:, 0]
    if not len(images):
        raise DataError(f"{source} holds no images.")
    if labels.shape != (len(images),):
        fix = " For one-hot rows, pass labels.argmax(1)." if labels.ndim == 2 else ""
        raise DataError(
            f"{source} has {len(images):,} images but labels of shape {show(labels.shape)}."
            f" Each image needs one label.{fix}"
        )
    if labels.dtype.kind not in "biuf":
        if not all(isinstance(label, str) for label in labels):
            raise DataError(
                f"{source}: the labels must be all numbers or all names, with none missing."
            )
        return Examples(source, images, *from_names(labels.tolist()))
    values = labels.astype(np.float64)
    is_valid = (values >= 0) & (values < MOST_CLASSES) & (values == values.round())
    if not is_valid.all():
        raise DataError(
            f"{source}: image {is_valid.argmin()} has the label {labels[is_valid.argmin()]}."
            f" Labels are names, or whole numbers from 0 to {MOST_CLASSES - 1:,}."
        )
    return Examples(source, images, labels.astype(np.int64))
