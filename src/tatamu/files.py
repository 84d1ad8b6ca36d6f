"""Where tatamu keeps things, and how it writes them."""

import os
import uuid
from pathlib import Path

import platformdirs

from tatamu.errors import TatamuError


def cache_folder() -> Path:
    """Holds compiled kernels and downloaded data sets. It is always safe to delete."""
    return Path(os.environ.get("TATAMU_CACHE") or platformdirs.user_cache_dir("tatamu"))


def write_whole(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Write so that `path` holds all of its old content or all of the new, whatever happens.

    Without `sync`, a power cut can still damage the file.
    """
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(path: Path, content: bytes, failure: type[TatamuError]) -> None:
    """For a file that the user has named."""
    try:
        write_whole(path, content)
    except OSError as error:
        raise failure(f"Cannot write {path}: {error.strerror}.") from None
