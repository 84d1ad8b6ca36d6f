"""A graph, compiled for a GPU: it owns the machine code, the weights and the arena."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tatamu.backends.cuda.gpu import Gpu, Launch
from tatamu.backends.cuda.kernel import Kernel
from tatamu.backends.cuda.selection import select_kernels
from tatamu.backends.pauses import OnPause, Stretch, cut_at_pauses, pauses, side_by_side
from tatamu.backends.program import GpuArray, batch_size
from tatamu.graph import Array, Graph, Node, at_batch
from tatamu.ops.record import check_size
from tatamu.passes.lifetimes import place_in_arena

KEPT_PLANS = 8
ALIGNMENT = 256  # bytes


@dataclass(frozen=True)
class Plan:
    """For one batch size. Without pauses, it is a single CUDA graph."""

    addresses: Mapping[Node, int]
    stretches: Sequence[tuple[Stretch, Callable[[], None]]]


class CudaProgram:
    def __init__(self, graph: Graph, gpu: Gpu, batch: int, threads: int, precision: str) -> None:
        arranged, kernels = select_kernels(graph, gpu.target, batch, precision)
        self.graph, self._storage, self._gpu = arranged.graph, arranged.storage, gpu
        codes = gpu.load([kernel.function() for kernel in kernels], threads)
        self._code = dict(zip(kernels, codes, strict=True))
        self._setup = [kernel for kernel in kernels if kernel.first in arranged.fixed]
        self.kernels = {k.group: k for k in kernels if k.first not in arranged.fixed}
        self._pauses = pauses(self.graph.nodes)

        constants = [node for node in self.graph.nodes if node.op == "constant" and node.shape]
        prepared = [node for kernel in self._setup for node in kernel.group.writes]
        paused = [node for nodes in self._pauses.values() for node in nodes]
        kept = [*self.graph.weights.values(), *constants, *prepared, *paused]
        starts, size = side_by_side([*(self._storage.size(x, 1) for x in kept), 0], ALIGNMENT)
        self._memory, self._arena = gpu.allocate(size), gpu.allocate(0)
        self._kept = {x: self._memory.ptr + start for x, start in zip(kept, starts, strict=False)}
        self._plans: dict[int, Plan] = {}
        self._is_set_up = False
        for node in constants:
            self._keep(node, node.attrs["value"])

    def write(self, name: str, value: Array) -> None:
        self._keep(self.graph.weights[name], value)

    def _keep(self, node: Node, value: Array) -> None:
        laid_out = np.asarray(value, np.float32).transpose(self._storage.order(node))
        self._gpu.upload(self._kept[node], laid_out)
        self._is_set_up = False

    def read(self, name: str) -> Array:
        node = self.graph.weights[name]
        order = self._storage.order(node)
        laid_out = self._gpu.download(self._kept[node], [node.shape[axis] for axis in order])
        return laid_out.transpose(np.argsort(order)).copy()

    def run(self, inputs: Sequence[Array], on_pause: OnPause | None = None) -> list[Array]:
        if not self._is_set_up:
            self._gpu.run(self._launches(self._setup, self._kept, 1))
            self._is_set_up = True
        batch = batch_size(self.graph, inputs)
        plan = self._plans.get(batch) or self._plan(batch)
        for node, x in zip(self.graph.inputs, inputs, strict=True):
            floats = x if isinstance(x, GpuArray) else np.asarray(x, np.float32)
            self._gpu.upload(plan.addresses[node], floats)
        returns: dict[str, Callable[[], None]] = {}
        for stretch, replay in plan.stretches:
            for name in stretch.awaited if on_pause else ():
                returns[name]()
            replay()
            if on_pause and stretch.completed is not None:
                returns[stretch.completed] = self._hand_over(stretch.completed, on_pause)
        outputs = ((plan.addresses[x], at_batch(x.shape, batch)) for x in self.graph.outputs)
        return [self._gpu.download(*output) for output in outputs]

    def _hand_over(self, name: str, on_pause: OnPause) -> Callable[[], None]:
        """Through the host's memory. Gives the function that takes the values back."""
        first, last = self._pauses[name][0], self._pauses[name][-1]
        size = self._kept[last] + self._storage.size(last, 1) - self._kept[first]
        values = self._gpu.download(self._kept[first], [size // 4])
        wait = on_pause(name, values)

        def take_back() -> None:
            if wait:
                wait()
            self._gpu.upload(self._kept[first], values)

        return take_back

    def _plan(self, batch: int) -> Plan:
        graph = self.graph
        steps = [graph.inputs, *(kernel.buffers for kernel in self.kernels.values()), graph.outputs]
        sizes = {x: self._storage.size(x, batch) for s in steps for x in s if x not in self._kept}
        for node in graph.nodes if batch else ():
            check_size(at_batch(node.shape, batch))
        offsets, total = place_in_arena(steps, {x: n + -n % ALIGNMENT for x, n in sizes.items()})
        if total > self._arena.size:
            self._plans.clear()
            self._arena = self._gpu.allocate(0)  # the old one goes first, to make room
            self._arena = self._gpu.allocate(total)
        if len(self._plans) >= KEPT_PLANS:
            del self._plans[next(iter(self._plans))]
        addresses = self._kept | {x: self._arena.ptr + offset for x, offset in offsets.items()}

        def recorded(stretch: Stretch) -> Callable[[], None]:
            kernels = [self.kernels[group] for group in stretch.groups]
            return self._gpu.record(self._launches(kernels, addresses, batch) if batch else [])

        stretches = [(each, recorded(each)) for each in cut_at_pauses(list(self.kernels))]
        self._plans[batch] = Plan(addresses, stretches)
        return self._plans[batch]

    def _launches(
        self, kernels: Sequence[Kernel], addresses: Mapping[Node, int], batch: int
    ) -> list[Launch]:
        return [
            Launch(
                self._code[k], math.prod(k.grid(batch)), [addresses[x] for x in k.buffers], batch
            )
            for k in kernels
        ]
