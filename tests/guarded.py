"""Memory that ends, or starts, at a page which may not be touched. A stray access then crashes."""

import ctypes
import mmap
import sys

import numpy as np

from tatamu.backends.cpu import memory
from tatamu.backends.cpu.program import CpuProgram


def forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(before))
    else:
        assert _protect(*page, 0) == 0


_protect = None if sys.platform == "win32" else ctypes.CDLL(None).mprotect


def allocate(floats, at_end):
    """Filled with NaN, so that reading what was never written shows as well."""
    page = mmap.PAGESIZE // 4
    inner = -(-floats // page) * page
    room = np.frombuffer(mmap.mmap(-1, 4 * (inner + 2 * page)), np.float32)
    room[:] = np.nan
    for guard in room[:page], room[-page:]:
        forbid(guard.ctypes.data)
    return room[page + (inner - floats) * at_end :][:floats]


def guard_every_buffer(monkeypatch, at_end):
    run = CpuProgram._run

    def room_for(array):
        return allocate(np.size(array), at_end).reshape(np.shape(array))

    def copy_of(array):
        (copy := room_for(array))[...] = array
        return copy

    def guarded_run(self, arrays, *rest):
        count = len(self.graph.inputs)
        results = [*map(room_for, arrays[count:])]
        run(self, [*map(copy_of, arrays[:count]), *results], *rest)
        for result, array in zip(results, arrays[count:], strict=True):
            array[...] = result

    def own_buffers(self, batch):
        return {node: allocate(size, at_end) for node, size in self._sizes(batch).items()}

    monkeypatch.setattr(memory, "allocate", lambda floats: allocate(floats, at_end))
    monkeypatch.setattr(memory, "share", copy_of)  # weights and constants that need no packing
    monkeypatch.setattr(CpuProgram, "_temporary_buffers", own_buffers)
    monkeypatch.setattr(CpuProgram, "_run", guarded_run)
