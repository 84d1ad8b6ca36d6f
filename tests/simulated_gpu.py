"""Stands in for CuPy, with the host's memory as the GPU's and Triton's interpreter as its cores.

Kernels are still compiled for an H100, and must be launched as their machine code expects.
"""

import ctypes
import dataclasses
import importlib.machinery
import inspect
import sys
import types
import weakref

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from tatamu.backends.cuda import compiler, gpu

ATTRIBUTES = {"MultiProcessorCount": 8, "MaxSharedMemoryPerBlockOptin": 227 * 1024}
DYNAMIC_SHARED = 8


class Failure(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class Cuda:
    """`cupy.cuda`, as far as tatamu uses it."""

    def __init__(self, monkeypatch):
        self.free, self.capability, self.failure = 2**33, "90", None
        self.memories, self.sources, self.functions = weakref.WeakSet(), {}, {}
        self.graph_launches = 0
        self.runtime = types.SimpleNamespace(
            CUDARuntimeError=Failure,
            getDeviceCount=self._count,
            memGetInfo=lambda: (self.free, self.free),
            memset=ctypes.memset,
            memcpy=lambda destination, source, size, kind: ctypes.memmove(
                destination, source, size
            ),
            memcpyDefault=4,
        )
        self.driver = types.SimpleNamespace(
            CUDADriverError=Failure,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=DYNAMIC_SHARED,
            funcSetAttribute=lambda f, name, value: self.functions[f].limits.update({name: value}),
        )
        for part in Device, Memory, Module, Stream:
            setattr(self, part.__name__, type(part.__name__, (part,), {"cuda": self}))
        self.Stream.null = self.Stream()

        cupy = types.ModuleType("cupy")
        cupy.cuda, cupy.__spec__ = self, importlib.machinery.ModuleSpec("cupy", None)
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        monkeypatch.setattr(gpu, "binaries", self._binaries)
        _mend_the_interpreter(monkeypatch, self)

    def _count(self):
        if self.failure:
            raise Failure(self.failure)
        return 1

    def _binaries(self, functions, *rest):
        binaries = compiler.binaries(functions, *rest)
        self.sources.update(zip((binary.cubin for binary in binaries), functions, strict=True))
        return binaries

    def memory_at(self, address):
        return next((m for m in self.memories if m.ptr <= address < m.ptr + m.size), None)


class Device:
    attributes = ATTRIBUTES

    def __init__(self, number):
        self.compute_capability = self.cuda.capability

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Memory:
    def __init__(self, size):
        if size > self.cuda.free:
            raise Failure(2)
        self._bytes, self.size = np.full(size + 256, 255, np.uint8), size
        self.ptr = self._bytes.ctypes.data + -self._bytes.ctypes.data % 256
        self.cuda.memories.add(self)


class Stream:
    def __init__(self, non_blocking=False):
        self.captured = None

    def begin_capture(self):
        assert self is not self.null
        self.captured = []

    def end_capture(self):
        def launch(stream):
            self.cuda.graph_launches += 1
            for run in captured:
                run()

        captured, self.captured = self.captured, None
        return types.SimpleNamespace(launch=launch)


class Module:
    def load(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        self._cubin = cubin

    def get_function(self, name):
        assert f".text.{name}\0".encode() in self._cubin
        function = Function(self.cuda.sources[self._cubin])
        self.cuda.functions[function.ptr] = function
        return function


class Function:
    def __init__(self, source):
        self.ptr, self.limits, self._source = id(self), {DYNAMIC_SHARED: 48 * 1024}, source

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        *addresses, batch = args[:-2]
        assert (block, type(batch), args[-2:]) == (
            (32 * self._source.warps,),
            np.int32,
            (None,) * 2,
        )
        assert shared_mem <= self.limits[DYNAMIC_SHARED] <= max(ATTRIBUTES.values())
        assert grid[0] > 0 and all(type(x) is np.uint64 and x % 16 == 0 for x in addresses)
        pointers = [
            _tensor(address, tl.str_to_ty(f"*{element}", None))
            for address, element in zip(addresses, self._source.elements, strict=True)
        ]
        kernel = compiler.python_function(self._source)
        kernel.__globals__["core"] = tl.core  # the interpreter takes over what it finds there

        def run():
            with np.errstate(all="ignore"):
                executor = interpreter.GridExecutor(
                    kernel, inspect.getfullargspec(kernel).args, grid
                )
                executor(*pointers, int(batch))

        if stream.captured is None:
            run()
        else:
            stream.captured.append(run)


def _tensor(value, kind):
    return tl.tensor(interpreter.TensorHandle(np.array([value]), kind), kind)


def _mend_the_interpreter(monkeypatch, cuda):
    """It lacks bfloat16's rounding and products, and checks no address."""
    builder = interpreter.InterpreterBuilder
    dot, load, store = builder.create_dot, builder.create_masked_load, builder.create_masked_store

    def convert(data, source, result, rounding):
        if source == tl.bfloat16:
            return (data.astype(np.uint32) << 16).view(np.float32)
        bits = np.ascontiguousarray(data).view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.where(np.isnan(data), 0x7FFF, rounded).astype(np.uint16)

    def check(pointers, mask):
        if (used := pointers.data[np.broadcast_to(mask.data != 0, pointers.data.shape)]).size:
            assert cuda.memory_at(int(used.min())) is cuda.memory_at(int(used.max())) is not None

    def wide_dot(self, a, b, *rest):
        return dot(self, self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32), *rest)

    def checked_load(self, pointers, mask, *rest):
        check(pointers, mask)
        return load(self, pointers, mask, *rest)

    def checked_store(self, pointers, value, mask, *rest):
        check(pointers, mask)
        return store(self, pointers, value, mask, *rest)

    def patch_tensor(tensor, scope, usual=interpreter._patch_lang_tensor):
        usual(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())  # for NumPy 2.4

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_tensor)
    monkeypatch.setattr(interpreter, "_convert_float", convert)
    unchecked = dataclasses.replace(
        interpreter.interpreter_builder.options, sanitize_overflow=False
    )
    monkeypatch.setattr(interpreter.interpreter_builder, "options", unchecked)  # as compiled
    monkeypatch.setattr(builder, "create_dot", wide_dot)
    monkeypatch.setattr(builder, "create_masked_load", checked_load)
    monkeypatch.setattr(builder, "create_masked_store", checked_store)
    # tl.sum and its like are kernels too, and would be interpreted only in a process that could
    # then not compile.
    monkeypatch.setattr(triton.JITFunction, "__call__", lambda self, *a, **k: self.fn(*a, **k))
