"""MNIST's file format: a header with the shape, then the bytes. It may be gzipped."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from tatamu.errors import DataError
from tatamu.graph import Array

MOST_BYTES, PIECE = 2**31, 2**26
UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path, dimensions: int) -> Array:
    def damaged(cause: object) -> DataError:
        return DataError(f"{path} is damaged: {cause}. Download or copy it again.")

    try:
        with path.open("rb") as raw:
            # Browsers unpack a .gz file and keep its name, so go by the content.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if file.read(4) != UNSIGNED_BYTES + bytes([dimensions]):
                raise damaged(f"it does not start like an IDX file of bytes in {dimensions} dims")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            if not 0 < (size := math.prod(shape)) <= MOST_BYTES:
                raise damaged(f"its header gives the shape {shape}, and the limit is 2 GiB")
            # In pieces, since `read` first takes all the memory that the header asks for.
            content = b"".join(file.read(min(PIECE, size - at)) for at in range(0, size, PIECE))
            if len(content) < size or file.read(1):
                found = f"only {len(content):,}" if len(content) < size else "more"
                raise damaged(f"its header promises {size:,} bytes, but it has {found}")
    except (EOFError, struct.error):
        raise damaged("it is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise damaged(f"it cannot be unpacked ({error})") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    return np.frombuffer(content, np.uint8).reshape(shape)
