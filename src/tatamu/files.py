"""Where tatamu keeps things, and how it writes them."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from tatamu.errors import TatamuError

DRAFTS = ".tatamu-*.part"


def cache_folder() -> Path:
    """Holds compiled kernels and downloaded data sets. It is always safe to delete."""
    return Path(os.environ.get("TATAMU_CACHE") or platformdirs.user_cache_dir("tatamu"))


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    """A file to write, so that `path` holds all of its old content or all of the new, whatever
    happens. Without `sync`, a power cut can still damage it."""
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        with draft.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if sync:
        _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """So that files outlast a power cut in the order in which they were saved."""
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_whole(path: Path, content: bytes, *, sync: bool = True) -> None:
    with replacing(path, sync=sync) as file:
        file.write(content)


@contextmanager
def saving(path: Path, failure: type[TatamuError]) -> Iterator[BinaryIO]:
    """For a file that the user has named."""
    try:
        with replacing(path) as file:
            yield file
    except BrokenPipeError:  # the reader of stdout has left, which is not this file's fault
        raise
    except OSError as error:
        raise failure(f"Cannot write {path}: {error.strerror}.") from None


def save(path: Path, content: bytes, failure: type[TatamuError]) -> None:
    with saving(path, failure) as file:
        file.write(content)
