"""Compiled kernels on disk. An entry starts with a digest, so damaged code is never run."""

import functools
import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from tatamu.files import cache_folder, write_whole

DIGEST_BYTES = 32
MOST_ENTRIES = 50_000  # about 250 MB. A network's training step has some hundreds.
NOT_SAVED = "Compiled kernels cannot be saved. Set TATAMU_CACHE to a folder to keep them in."


def name_for(key: str) -> str:
    """`key` says all that the code depends on."""
    return "k" + hashlib.sha256(key.encode()).hexdigest()[:40]


def cached(name: str) -> bytes | None:
    try:
        entry = (cache_folder() / "kernels" / name).read_bytes()
    except (OSError, RuntimeError):
        return None
    seal, code = entry[:DIGEST_BYTES], entry[DIGEST_BYTES:]
    return code if seal == _seal(name, code) else None


def store(name: str, code: bytes) -> bytes:
    try:
        folder = cache_folder() / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _trim_once(folder)
        write_whole(folder / name, _seal(name, code) + code, sync=False)
    except (OSError, RuntimeError):
        # Windows refuses to replace an entry that another process has stored and is reading.
        if cached(name) is None:
            _say_once(NOT_SAVED)
    return code


@functools.cache
def _trim_once(folder: Path) -> None:
    """Each version has its own entries, so they pile up. Any still in use are compiled again."""
    if len(entries := [*os.scandir(folder)]) > MOST_ENTRIES:
        with suppress(OSError):  # another process is at it too
            for entry in sorted(entries, key=lambda x: x.stat().st_mtime)[: -MOST_ENTRIES // 2]:
                Path(entry).unlink()


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


_say_once = functools.cache(logging.getLogger("tatamu").warning)
