"""A graph, compiled: it owns the machine code, the packed weights and the arena."""

from collections.abc import Sequence

import numpy as np

from tatamu.backends.cpu import memory
from tatamu.backends.cpu.algorithms import choose_algorithms
from tatamu.backends.cpu.arrange import arrange
from tatamu.backends.cpu.jit import Function, Library
from tatamu.backends.cpu.kernels.convolution import Convolution, InputGradient, WeightGradient
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.sweep import Sweep
from tatamu.backends.cpu.plan import Plan
from tatamu.backends.cpu.targets import Target
from tatamu.backends.cpu.threads import default_threads, team
from tatamu.backends.program import OnPause, batch_size
from tatamu.graph import BATCH, Array, Graph, Node, at_batch
from tatamu.ops.record import check_size
from tatamu.passes.batching import images_are_independent
from tatamu.passes.fusion import fuse
from tatamu.passes.lifetimes import place_in_arena

KERNELS: dict[str, type[Kernel]] = {
    "tiled_conv": Convolution,
    "tiled_conv_input_grad": InputGradient,
    "tiled_conv_weight_grad": WeightGradient,
}
KEPT_PLANS = 8
PIECE_FLOATS = 2**20  # an arena of this size stays in the last cache


def select_kernels(graph: Graph, target: Target, batch: int) -> tuple[Graph, Setting, list[Kernel]]:
    arranged = arrange(choose_algorithms(graph, target, batch), target.lanes)
    homes = {value: weight for weight, value in arranged.graph.updates.items()}
    setting = Setting(target, batch, arranged.layouts, homes)
    groups = fuse(arranged.graph, arranged)
    return (
        arranged.graph,
        setting,
        [KERNELS.get(g.members[0].op, Sweep)(g, setting) for g in groups],
    )


def function_of(kernel: Kernel) -> Function:
    return Function(kernel.description(), kernel.PARAMETERS, kernel.write)


class CpuProgram:
    def __init__(self, graph: Graph, target: Target, batch: int, threads: int | None) -> None:
        self.graph, setting, self.kernels = select_kernels(graph, target, batch)
        self.threads = threads or default_threads()
        self._layouts = setting.layouts
        self._library = Library([function_of(kernel) for kernel in self.kernels], target)

        self._passed = [*self.graph.inputs, *self.graph.outputs]
        self._kept: dict[Node, Array] = {}  # from run to run
        for node in self.graph.nodes:
            if node.op in ("parameter", "buffer") or (node.op == "constant" and node.shape):
                self._kept[node] = memory.allocate(self._layouts[node].size(node.shape))
                if node.op == "constant":
                    self._layouts[node].pack(node.attrs["value"], self._kept[node])
        used = dict.fromkeys(node for kernel in self.kernels for node in kernel.buffers)
        self._temporary = [n for n in used if n not in self._kept and n not in self._passed]
        self._arena = memory.allocate(0)
        self._plans: dict[int, Plan] = {}
        self._piece = self._piece_size() if images_are_independent(graph) else None

    def write(self, name: str, value: Array) -> None:
        node = self.graph.weights[name]
        self._layouts[node].pack(value.reshape(node.shape), self._kept[node])

    def read(self, name: str) -> Array:
        node = self.graph.weights[name]
        return self._layouts[node].unpack(self._kept[node], node.shape)

    def run(self, inputs: Sequence[Array], on_pause: OnPause | None = None) -> list[Array]:
        batch = batch_size(self.graph, inputs)
        inputs = [np.require(array, np.float32, ("C", "A")) for array in inputs]
        outputs = [np.empty(at_batch(node.shape, batch), np.float32) for node in self.graph.outputs]
        arrays = [*inputs, *outputs]
        if self._piece is None or batch <= self._piece:
            self._run(arrays, batch, on_pause)
            return outputs
        for start in range(0, batch, self._piece):
            piece = slice(start, start + self._piece)
            pairs = zip(self._passed, arrays, strict=True)
            parts = [array[piece] if BATCH in node.shape else array for node, array in pairs]
            self._run(parts, min(self._piece, batch - start), on_pause)
        return outputs

    def _run(self, arrays: Sequence[Array], batch: int, on_pause: OnPause | None) -> None:
        plan = self._plans.get(batch) or self._plan(batch)
        for slot, array in enumerate(arrays):
            plan.addresses[slot] = memory.address_of(array)
        for segment in plan.segments:
            team(self.threads).run(segment.address, segment.wants_help)
            if on_pause and (node := segment.pause):
                on_pause(node.attrs["name"], plan.buffers[node].reshape(node.shape))

    def _plan(self, batch: int) -> Plan:
        for node in self.graph.nodes:
            if batch and node.inputs:
                check_size(at_batch(node.shape, batch))
        if len(self._plans) >= KEPT_PLANS:
            del self._plans[next(iter(self._plans))]
        buffers = self._kept | self._temporary_buffers(batch)
        plan = Plan(
            self.kernels, self._library.addresses, buffers, self._passed, batch, self.threads
        )
        self._plans[batch] = plan
        return plan

    def _temporary_buffers(self, batch: int) -> dict[Node, Array]:
        sizes = self._sizes(batch)
        offsets, total = self._place(sizes)
        if total > len(self._arena):
            self._plans.clear()
            self._arena = memory.allocate(total)
        return {node: self._arena[offsets[node] :][: sizes[node]] for node in sizes}

    def _sizes(self, batch: int) -> dict[Node, int]:
        return {n: self._layouts[n].size(at_batch(n.shape, batch)) for n in self._temporary}

    def _place(self, sizes: dict[Node, int]) -> tuple[dict[Node, int], int]:
        whole_lines = {node: size + -size % memory.LINE for node, size in sizes.items()}
        return place_in_arena([kernel.group for kernel in self.kernels], whole_lines)

    def _piece_size(self) -> int:
        """How many images of a large batch to take at a time."""
        unit = 16 * self.threads
        return unit * max(1, PIECE_FLOATS // max(1, self._place(self._sizes(unit))[1]))
