"""Back ends. Each turns a lowered graph into a `Program`."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tatamu.backends.cores import default_threads
from tatamu.backends.pauses import OnPause
from tatamu.backends.program import Program
from tatamu.backends.reference import ReferenceProgram
from tatamu.errors import SettingError, whole_number
from tatamu.graph import Graph
from tatamu.passes.simplify import simplify

if TYPE_CHECKING:
    from tatamu.backends.cuda.gpu import Gpu

__all__ = ["Engine", "OnPause", "Program", "typical_batch"]

PRECISIONS = ("float32", "bfloat16", "int8")


@dataclass(frozen=True)
class Engine:
    """Where and how graphs run. "cpu:avx2" names a CPU's target, and "cuda:1" a GPU."""

    device: str = "cpu"
    precision: str = "float32"
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.device != "reference" and str(self.device).partition(":")[0] not in ("cpu", "cuda"):
            raise SettingError(f'device must be "cpu", "cuda" or "reference", not {self.device!r}.')
        self.gpu()  # if there is none, say so before any data is read
        if self.precision not in PRECISIONS:
            raise SettingError(
                f"precision must be {', '.join(PRECISIONS)}, not {self.precision!r}."
            )
        if self.threads is not None:
            whole_number("threads", self.threads, most=1024)

    @cached_property
    def cores(self) -> int:
        """For work on the CPU, whatever the device."""
        return self.threads or default_threads()

    def gpu(self) -> "Gpu | None":
        kind, _, number = self.device.partition(":")
        if kind != "cuda":
            return None
        from tatamu.backends.cuda import find_gpu

        return find_gpu(number)

    def build(self, graph: Graph, batch: int) -> Program:
        """A program for any batch size, which is at its best near `batch`."""
        if self.precision == "int8" and all(node.op != "to_int8" for node in graph.nodes):
            raise SettingError(
                "int8 is for running a quantised model. Make one first, from a trained model and"
                " some of its data: tatamu quantize, or tatamu.quantize."
            )
        if self.device == "reference":
            return ReferenceProgram(graph)
        if gpu := self.gpu():
            from tatamu.backends.cuda import CudaProgram

            rounded = 2 ** round(math.log2(batch or 1))  # so that near sizes share their kernels
            return CudaProgram(simplify(graph), gpu, rounded, self.cores, self.precision)
        from tatamu.backends.cpu import CpuProgram, find_target  # loads LLVM

        target = find_target(self.device.partition(":")[2])
        return CpuProgram(simplify(graph), target, typical_batch(batch), self.cores, self.precision)


def typical_batch(batch: int) -> int:
    """Batch sizes fall into three classes, one, small and large, with a program for each."""
    return 1 if batch == 1 else 6 if batch < 16 else 32
