"""Memory for kernels."""

import ctypes

import numpy as np

from tatamu.errors import TatamuError
from tatamu.graph import Array

LINE = 16  # floats in a cache line. A vector that straddles two lines costs two loads.
LAST_CACHE = 2**22  # floats that stay in it


def allocate(floats: int) -> Array:
    """Unset memory that starts on a cache line."""
    try:
        room = np.empty(floats + LINE, np.float32)
    except MemoryError:
        raise TatamuError(
            f"This needs {floats * 4 / 1e9:,.1f} GB of memory, more than is free."
            " Use a smaller batch or smaller images."
        ) from None
    start = -address_of(room) // 4 % LINE
    return room[start : start + floats]


def address_of(array: Array) -> int:
    if array.flags.writeable and array.size:  # a third of the time that NumPy's own way takes
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def share(array: Array) -> Array:
    """The array itself if kernels can read it as it is, and otherwise a copy."""
    array = np.asarray(array, np.float32, order="C")
    return array if array.flags.aligned else array.copy()
