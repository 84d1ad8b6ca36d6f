"""Which picture files there are, with their classes, before any is decoded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

Split: TypeAlias = Literal["train", "validation", "test"]

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".heic", ".heif", ".hif", ".avif"),
)
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


def split_named(name: str) -> Split | None:
    return next((split for split, names in SPLIT_NAMES.items() if name.lower() in names), None)


class Entry(NamedTuple):
    path: Path  # from the listing's folder
    label: str
    split: Split


@dataclass(frozen=True)
class Listing:
    source: str  # for messages
    folder: Path
    entries: list[Entry]
    notes: list[str]  # on what was left out

    def of(self, *splits: Split) -> list[Entry]:
        return [entry for entry in self.entries if entry.split in splits]
