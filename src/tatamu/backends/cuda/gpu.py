"""One GPU: its memory, and running code on it. Nothing else in tatamu calls CuPy.

Everything goes through CUDA's default stream, so each copy and each launch waits for the last.
"""

import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tatamu.backends.cuda.compiler import binaries
from tatamu.backends.cuda.dsl import Function
from tatamu.backends.cuda.kernel import Target
from tatamu.backends.program import GpuArray
from tatamu.cluster import has_joined, world
from tatamu.errors import DeviceError
from tatamu.graph import Array

OLDEST = 80  # the compute capability that Triton and bfloat16 need
OUT_OF_MEMORY = 2  # the status, in both of CUDA's interfaces
ADVICE = {
    35: "There is no NVIDIA driver, or it is too old for CUDA 13. Install version 580 or later",
    100: "No NVIDIA GPU was found. Check nvidia-smi and CUDA_VISIBLE_DEVICES",
}


@dataclass(frozen=True)
class Code:
    """A kernel that has been loaded."""

    function: Any
    threads: int
    shared_memory: int


@dataclass(frozen=True)
class Launch:
    code: Code
    programs: int
    addresses: Sequence[int]
    batch: int


class Gpu:
    def __init__(self, cuda: Any, number: int) -> None:
        self._cuda, self._number = cuda, number
        with self._chosen() as device:
            facts = device.attributes
            capability = int(device.compute_capability)
        self.target = Target(
            capability, facts["MultiProcessorCount"], facts["MaxSharedMemoryPerBlockOptin"]
        )
        if capability < OLDEST:
            raise DeviceError(
                f"GPU {number} has compute capability {capability / 10}, and tatamu needs"
                f" {OLDEST / 10}: an A100, an RTX 30 or later. Use the CPU."
            )

    @contextmanager
    def _chosen(self) -> Iterator[Any]:
        try:
            with self._cuda.Device(self._number) as device:
                yield device
        except (self._cuda.runtime.CUDARuntimeError, self._cuda.driver.CUDADriverError) as error:
            if error.status != OUT_OF_MEMORY:
                raise DeviceError(f"GPU {self._number} failed: {error}") from None
            raise DeviceError(
                f"GPU {self._number} is out of memory. Use a smaller batch, smaller images or"
                " bfloat16, or stop the other programs that nvidia-smi lists."
            ) from None

    def free_bytes(self) -> int:
        with self._chosen():
            return self._cuda.runtime.memGetInfo()[0]

    def allocate(self, size: int) -> Any:
        """Zeroed bytes at its `ptr`, which are freed with it."""
        with self._chosen():
            memory = self._cuda.Memory(size or 1)
            self._cuda.runtime.memset(memory.ptr, 0, size)
        return memory

    def upload(self, address: int, array: Array | GpuArray) -> None:
        if isinstance(array, GpuArray):
            self._copy(address, array.address, 4 * array.size)
        else:
            array = np.ascontiguousarray(array)
            self._copy(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, shape: Sequence[int]) -> Array:
        array = np.empty(shape, np.float32)
        self._copy(array.ctypes.data, address, array.nbytes)
        return array

    def _copy(self, destination: int, source: int, size: int) -> None:
        if size:
            with self._chosen():
                runtime = self._cuda.runtime
                runtime.memcpy(destination, source, size, runtime.memcpyDefault)

    def load(self, functions: Sequence[Function], threads: int) -> list[Code]:
        compiled, codes = binaries(functions, self.target.capability, threads), {}
        with self._chosen():
            for binary in dict.fromkeys(compiled):
                (module := self._cuda.Module()).load(binary.cubin)
                function, driver = module.get_function(binary.name), self._cuda.driver
                limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES  # by default 48 KB
                driver.funcSetAttribute(function.ptr, limit, binary.shared_memory)
                codes[binary] = Code(function, binary.threads, binary.shared_memory)
        return [codes[binary] for binary in compiled]

    def run(self, launches: Sequence[Launch], stream: Any = None) -> None:
        with self._chosen():
            for launch in launches:
                # Triton adds two pointers to scratch memory, which these kernels do not use.
                arguments = (*map(np.uint64, launch.addresses), np.int32(launch.batch), None, None)
                code, sides = launch.code, ((launch.programs,), (launch.code.threads,))
                code.function(
                    *sides, arguments, code.shared_memory, stream or self._cuda.Stream.null
                )

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A function that runs them all as one CUDA graph."""
        if not launches:
            return lambda: None
        with self._chosen():
            stream = self._cuda.Stream(non_blocking=True)
            stream.begin_capture()
            self.run(launches, stream)
            graph = stream.end_capture()

        def replay() -> None:
            with self._chosen():
                graph.launch(self._cuda.Stream.null)

        return replay


@functools.cache
def find_gpu(name: str) -> Gpu:
    """By its number. Without one it is the first or, under MPI, the next for each rank."""
    if not all(map(importlib.util.find_spec, ("cupy", "triton"))):
        raise DeviceError(
            "A GPU needs the cuda extra, on Linux. In tatamu's folder: pip install '.[cuda]'"
        )
    try:
        from cupy import cuda
    except ImportError as error:
        raise DeviceError(f"CuPy cannot be loaded: {' '.join(str(error).split())}") from None
    try:
        count = cuda.runtime.getDeviceCount()
    except cuda.runtime.CUDARuntimeError as error:
        advice = ADVICE.get(error.status, "CUDA cannot start. Check nvidia-smi")
        raise DeviceError(f"{advice}, or use the CPU. ({error})") from None
    if name and not (name.isdecimal() and int(name) < count):
        raise DeviceError(f"There is no GPU {name!r}. They are numbered 0 to {count - 1}.")
    return Gpu(cuda, int(name) if name else (world().local_rank if has_joined() else 0) % count)
