"""From whatever the user calls their data to examples."""

import functools
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tatamu.cluster import ALONE, Cluster
from tatamu.data.catalogue import PUBLIC_SETS, PublicSet
from tatamu.data.download import fetch
from tatamu.data.examples import Examples, class_names, from_arrays, from_names, some
from tatamu.data.folders import is_picture, list_folder
from tatamu.data.listing import Listing, Split
from tatamu.data.packed import SHIPPED_FOLDER, by_split, packed_files, read_packed
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.tables import list_table
from tatamu.errors import DataError
from tatamu.graph import Array
from tatamu.progress import SILENT, Reporter

Source: TypeAlias = str | os.PathLike[str] | tuple[Any, Any]

SHIPPED = "digits"
NAMES = (SHIPPED, *PUBLIC_SETS)
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


class Dataset:
    """A folder of photos, a CSV file, a data set's name or files, or (images, labels).

    A folder here with data in it goes before a data set of its name.
    """

    def __init__(
        self, source: Source, reporter: Reporter = SILENT, cluster: Cluster = ALONE
    ) -> None:
        self._reporter, self.cluster = reporter, cluster
        self._arrays: dict[Split, Examples] = {}
        self._files: dict[Split, list[Path]] = {}
        self.listing: Listing | None = None  # for photos
        if isinstance(source, tuple | list) and len(source) == 2:
            self.name, self._arrays["train"] = "arrays", from_arrays(*source)
        elif not isinstance(source, str | os.PathLike):
            raise DataError(
                f"Data is a name, a path or a pair (images, labels), not {type(source).__name__}."
            )
        elif source in NAMES and not _holds_data(Path(source)):
            self.name = str(source)
            with cluster.first_then_others():  # so that one download serves all who share a cache
                self._open(SHIPPED_FOLDER if source == SHIPPED else fetch(self.name, reporter))
        else:
            self.name = os.fspath(source)
            self._open(Path(source).expanduser())

    def _open(self, path: Path) -> None:
        if path.is_dir():
            self._files = by_split(path, packed_files(path))
            self.listing = None if self._files else list_folder(path)
        elif path.suffix.lower() in WORKBOOKS:
            raise DataError(f'{path} is a workbook. Save its table as "CSV UTF-8".')
        elif path.is_file() and path.suffix.lower() in ARCHIVES:
            raise DataError(f"{path} is an archive. Unpack it, and pass what comes out.")
        elif path.is_file() and not is_picture(path):
            self.listing = list_table(path)
        else:
            raise DataError(
                f"{path} is not a folder, a CSV file or one of the data sets {', '.join(NAMES)}."
            )

    def has(self, split: Split) -> bool:
        if self.listing:
            return bool(self.listing.of(split))
        return split in self._files or split in self._arrays

    @functools.cached_property
    def public_set(self) -> PublicSet | None:
        """The known set that its files are, by their classes."""
        classes = self.read("train").classes if "train" in self._files else None
        return next((known for known in PUBLIC_SETS.values() if known.classes == classes), None)

    def split_to_score(self) -> Split:
        return "test" if self.has("test") else "validation" if self.has("validation") else "train"

    def check_classes(self) -> None:
        """Before any photo is decoded, and long before the test split is scored."""
        if self.listing is None or not self.has("train"):
            return
        known = from_names([entry.label for entry in self.listing.of("train")])[1]
        if len(known) < 2:
            raise DataError(
                f"{self.name} has only one class, {known[0]}, so there is nothing to tell apart."
            )
        for label, split in sorted({(entry.label, entry.split) for entry in self.listing.entries}):
            if class_names([label])[0] not in known:
                raise DataError(
                    f"The {split} split of {self.name} has the class {label!r}, which is unknown:"
                    f" its training split has {some(known)}."
                )

    def read(
        self,
        split: Split,
        preprocessing: Preprocessing | None = None,
        threads: int = 1,
        most: int | None = None,
    ) -> Examples:
        """Photos need `preprocessing`. Their training split comes with any validation split.

        With `most`, only that many photos are decoded, from all over the split.
        """
        if not self.has(split):
            raise DataError(f"{self.name} has no training split, so there is nothing to train on.")
        if self.listing is None:
            if split not in self._arrays:
                self._arrays[split] = read_packed(self._files[split])
            self.cluster.agree("images or labels", self._arrays[split].checksum)
            return self._arrays[split]
        from tatamu.data.photos import read_photos  # loads Pillow

        assert preprocessing is not None
        entries = self.listing.of(split, "validation" if split == "train" else split)
        entries = entries[:: -(-len(entries) // (most or len(entries)))]
        return read_photos(
            self.listing, entries, preprocessing, threads, self._reporter, self.cluster
        )

    def sample(self, steps: Preprocessing, threads: int, most: int) -> Array:
        """Preprocessed images from all over the training split, if there is one."""
        examples = self.read(
            "train" if self.has("train") else self.split_to_score(), steps, threads, most
        )
        rows = np.arange(0, len(examples), -(-len(examples) // most))
        return steps.standardise(examples.images[rows], steps.white_of(examples.images))


def _holds_data(folder: Path) -> bool:
    """Not loose pictures: people keep theirs in a folder "digits", to try the model on."""
    return bool(packed_files(folder)) or any(map(is_picture, folder.glob("*/**/*")))
