"""Memory that ends, or starts, at a page which may not be touched. A stray access then crashes."""

import ctypes
import mmap

import numpy as np

from tatamu.backends.cpu import memory
from tatamu.backends.cpu.program import CpuProgram

protect = ctypes.CDLL(None).mprotect
protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def allocate(floats, at_end):
    """Filled with NaN, so that reading what was never written shows as well."""
    page = mmap.PAGESIZE // 4
    inner = -(-floats // page) * page
    room = np.frombuffer(mmap.mmap(-1, 4 * (inner + 2 * page)), np.float32)
    room[:] = np.nan
    for guard in room[:page], room[-page:]:
        assert protect(guard.ctypes.data, mmap.PAGESIZE, 0) == 0
    return room[page + (inner - floats) * at_end :][:floats]


def guard_every_buffer(monkeypatch, at_end):
    run = CpuProgram._run

    def guarded_run(self, arrays, *rest):
        copies = [allocate(array.size, at_end).reshape(array.shape) for array in arrays]
        count = len(self.graph.inputs)
        for copy, array in zip(copies[:count], arrays, strict=False):
            copy[...] = array
        run(self, copies, *rest)
        for copy, array in zip(copies[count:], arrays[count:], strict=True):
            array[...] = copy

    def own_buffers(self, batch):
        return {node: allocate(size, at_end) for node, size in self._sizes(batch).items()}

    monkeypatch.setattr(memory, "allocate", lambda floats: allocate(floats, at_end))
    monkeypatch.setattr(CpuProgram, "_temporary_buffers", own_buffers)
    monkeypatch.setattr(CpuProgram, "_run", guarded_run)
