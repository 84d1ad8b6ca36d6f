"""Decoded photos of one size: in memory if they fit, and otherwise on disk."""

import io
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tatamu.errors import DataError
from tatamu.files import cache_folder
from tatamu.graph import Array, Shape, size_of

IN_MEMORY = 2**27  # bytes


class PixelStore:
    """Reads like an array (N, C, H, W) of bytes. Its file goes when the process ends."""

    def __init__(self, shape: Shape, most: int) -> None:
        self._stored = (*shape[1:], shape[0])  # as Pillow has them
        self._needed = most * size_of(shape)
        self._file: io.BufferedIOBase = io.BytesIO()
        if self._needed > IN_MEMORY:
            with self._writing():  # not among the system's temporary files, often in memory too
                cache_folder().mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DataError(
                f"Cannot keep the decoded photos in {cache_folder()}: {error.strerror}. Set"
                f" TATAMU_CACHE to a folder with room for {self._needed / 1e9:,.1f} GB."
            ) from None

    def append(self, pixels: Array) -> None:
        with self._writing():
            self._file.write(pixels.transpose(1, 2, 0).tobytes())
            self._file.flush()

    def __getitem__(self, rows: Array) -> Array:
        batch = np.empty((len(rows), *self._stored), np.uint8)
        for row, image in zip(rows.tolist(), batch, strict=True):
            self._file.seek(row * image.size)
            self._file.readinto(image.data)
        return batch.transpose(0, 3, 1, 2)
