"""Compiled kernels on disk. An entry starts with a digest, so damaged code is never run."""

import functools
import hashlib
import logging

from tatamu.files import cache_folder, write_whole

DIGEST_BYTES = 32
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
        write_whole(folder / name, _seal(name, code) + code, sync=False)
    except (OSError, RuntimeError):
        # Windows refuses to replace an entry that another process has stored and is reading.
        if cached(name) is None:
            _say_once(NOT_SAVED)
    return code


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


_say_once = functools.cache(logging.getLogger("tatamu").warning)
