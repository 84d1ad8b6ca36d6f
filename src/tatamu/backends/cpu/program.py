"""A graph, compiled: it owns the machine code, the packed weights and the arena."""

from collections.abc import Sequence

from tatamu.backends.cpu import memory
from tatamu.backends.cpu.jit import Library
from tatamu.backends.cpu.kernels.kernel import Kernel
from tatamu.backends.cpu.layout import Layout
from tatamu.backends.cpu.plan import Plan
from tatamu.backends.cpu.selection import function_of, select_kernels
from tatamu.backends.cpu.targets import Target
from tatamu.backends.cpu.threads import team
from tatamu.backends.pauses import OnPause, pauses, side_by_side
from tatamu.backends.program import batch_size
from tatamu.graph import BATCH, Array, Graph, Node, Shape, at_batch, size_of
from tatamu.ops.record import check_size
from tatamu.passes.batching import images_are_independent
from tatamu.passes.lifetimes import place_in_arena

KEPT_PLANS = 8


class CpuProgram:
    """What follows from fixed weights alone, such as transformed filters, is computed only when
    they have changed."""

    def __init__(
        self, graph: Graph, target: Target, batch: int, threads: int, precision: str
    ) -> None:
        arranged, kernels = select_kernels(graph, target, batch, precision)
        self.graph, self._layouts, self.target = arranged.graph, arranged.layouts, target
        self.threads = threads
        self._library = Library([function_of(kernel) for kernel in kernels], target)
        self._code = dict(zip(kernels, self._library.addresses, strict=True))
        self._setup = [kernel for kernel in kernels if kernel.first in arranged.fixed]
        self.kernels = [kernel for kernel in kernels if kernel.first not in arranged.fixed]
        workspace = max((kernel.workspace for kernel in kernels), default=0)
        self._workspaces = [memory.allocate(workspace) for _ in range(self.threads)]

        self._passed = [*self.graph.inputs, *self.graph.outputs]
        self._kept: dict[Node, Array] = {}  # from run to run
        self._is_set_up = False
        self._last_call: tuple[list[Shape] | None, int, list[Shape]] = None, 0, []
        for node in self.graph.nodes:
            if node.op == "constant" and node.shape:
                self._keep(node, node.attrs["value"])
        for node in (node for kernel in self._setup for node in kernel.group.writes):
            self._kept[node] = memory.allocate(self._layouts[node].size(node.shape))
        self._paused = {name: self._side_by_side(n) for name, n in pauses(self.graph.nodes).items()}
        used = dict.fromkeys(node for kernel in self.kernels for node in kernel.buffers)
        known = {*self._passed, *self._kept, *self.graph.weights.values()}
        self._temporary = [node for node in used if node not in known]
        self._arena = memory.allocate(0)
        self._plans: dict[int, Plan] = {}
        self._piece = self._piece_size() if images_are_independent(graph) else None

    def _side_by_side(self, nodes: Sequence[Node]) -> Array:
        """One buffer for them all, in which each starts on a cache line."""
        sizes = [self._layouts[node].size(node.shape) for node in nodes]
        starts, total = side_by_side(sizes, memory.LINE)
        whole = memory.allocate(total)
        whole[:] = 0
        for node, start, size in zip(nodes, starts, sizes, strict=True):
            self._kept[node] = whole[start : start + size]
        return whole

    def write(self, name: str, value: Array) -> None:
        self._keep(self.graph.weights[name], value)

    def _keep(self, node: Node, value: Array) -> None:
        layout = self._layouts[node]
        if layout == Layout.plain(node.shape) and node not in self.graph.updates:
            self._kept[node] = memory.share(value)
            self._plans = {}
        else:
            if node not in self._kept:
                self._kept[node] = memory.allocate(layout.size(node.shape))
            layout.pack(value, self._kept[node])
        self._is_set_up = False

    def read(self, name: str) -> Array:
        node = self.graph.weights[name]
        return self._layouts[node].unpack(self._kept[node], node.shape)

    def run(self, inputs: Sequence[Array], on_pause: OnPause | None = None) -> list[Array]:
        if not self._is_set_up:
            self._make_plan(self._setup, self._kept, 1).run(team(self.threads), None)
            self._is_set_up = True
        if (shapes := [array.shape for array in inputs]) != self._last_call[0]:
            batch = batch_size(self.graph, inputs)
            self._last_call = shapes, batch, [at_batch(x.shape, batch) for x in self.graph.outputs]
        _, batch, output_shapes = self._last_call
        outputs = [*map(memory.result, output_shapes)]
        arrays = [*map(memory.share, inputs), *outputs]
        if self._piece is None or batch <= 1.5 * self._piece:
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
        plan.run(team(self.threads), on_pause)

    def time_kernels(self, inputs: Sequence[Array], rounds: int) -> dict[Kernel, float]:
        """Median seconds. They run in their usual order, and so find the caches as usual."""
        self.run(inputs)
        _, batch, output_shapes = self._last_call
        arrays = [*map(memory.share, inputs), *map(memory.result, output_shapes)]
        self._run(arrays, batch, None)
        seconds = self._plans[batch].time_tasks(team(self.threads), rounds)
        return dict(zip(self.kernels, seconds, strict=True))

    def _plan(self, batch: int) -> Plan:
        for node in self.graph.nodes:
            if batch and node.inputs:
                check_size(at_batch(node.shape, batch))
        if len(self._plans) >= KEPT_PLANS:
            del self._plans[next(iter(self._plans))]
        plan = self._make_plan(self.kernels, self._kept | self._temporary_buffers(batch), batch)
        self._plans[batch] = plan
        return plan

    def _make_plan(self, kernels: Sequence[Kernel], buffers: dict[Node, Array], batch: int) -> Plan:
        code = {kernel: self._code[kernel] for kernel in kernels}
        return Plan(code, buffers, self._passed, self._paused, self._workspaces, batch)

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
        return place_in_arena([kernel.buffers for kernel in self.kernels], whole_lines)

    def _piece_size(self) -> int:
        """How many images of a large batch to take at a time.

        Few enough to stay in the last cache, unless reading the weights again would cost more.
        """
        along_batch = any(
            self._layouts[n].blocked == 0 and BATCH in n.shape for n in self._temporary
        )
        unit = self.threads * (self.target.lanes if along_batch else 1)
        read = {node for kernel in self.kernels for node in kernel.buffers}.difference(
            self._temporary
        )
        weights = sum(size_of(node.shape) for node in read if BATCH not in node.shape)
        return unit * max(
            1,
            round(max(memory.LAST_CACHE, 2 * weights) / max(1, self._place(self._sizes(unit))[1])),
        )
