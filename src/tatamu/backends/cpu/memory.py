"""Memory for kernels."""

import ctypes
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tatamu.errors import TatamuError
from tatamu.graph import Array, Shape

LINE = 16  # floats in a cache line. A vector that straddles two lines costs two loads.
LAST_CACHE = 2**22  # floats that stay in it
LARGE_RESULT = 2**16  # floats
SPARE_ARRAYS, SPARE_FLOATS = 4, 2**26  # the most that is kept for later results

_first_byte: Callable[[Any], ctypes.c_char] = ctypes.c_char.from_buffer
_spare: dict[int, Array] = {}  # by size, oldest first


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


def result(shape: Shape) -> Array:
    """An unset array to give away. A large one's memory comes back once nothing refers to it:
    for the system to clear fresh pages takes longer than most kernels take to fill them."""
    if (floats := math.prod(shape)) < LARGE_RESULT:
        return np.empty(shape, np.float32)
    if (room := _spare.pop(floats, None)) is None:
        room = allocate(floats)
    lent = np.frombuffer(room.data, np.float32)  # every view of it has it as its base
    weakref.finalize(lent, _take_back, room)
    return lent.reshape(shape)


def _take_back(room: Array) -> None:
    """Any thread may get here at any moment, so it takes no lock and only indivisible steps."""
    _spare[len(room)] = room
    while sum(sizes := list(_spare)) > SPARE_FLOATS or len(sizes) > SPARE_ARRAYS:
        _spare.pop(sizes[0], None)


def address_of(array: Array) -> int:
    try:  # a fifth of the time that NumPy's own way takes
        return ctypes.addressof(_first_byte(array))
    except (TypeError, ValueError):  # it is read-only, or empty
        return array.ctypes.data


def share(array: Array) -> Array:
    """The array itself if kernels can read it as it is, and otherwise a copy."""
    array = np.asarray(array, np.float32, order="C")
    return array if array.flags.aligned else array.copy()
