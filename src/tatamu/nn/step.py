"""Forward pass, loss, backward pass and update as one graph."""

import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tatamu.backends import Engine
from tatamu.cluster import ALONE, Cluster
from tatamu.errors import SettingError, ShapeError, whole_number
from tatamu.graph import Array, Graph, Node, Shape, show
from tatamu.nn.executable import Executable, as_numbers
from tatamu.nn.functional import cross_entropy
from tatamu.nn.labels import label_check
from tatamu.nn.module import Module, Watch, trace_of
from tatamu.nn.optimizers import Group, Optimizer
from tatamu.nn.sharing import BUCKET_NAME, Buckets, Part, stand_in, start_alike, start_sum
from tatamu.nn.specialise import Specialiser, Traced, record
from tatamu.nn.tensor import Parameter, Result, Tensor
from tatamu.nn.weights import Weight
from tatamu.ops.dropout import NOISE_LEVELS
from tatamu.ops.elementwise import mul, pause
from tatamu.ops.movement import element
from tatamu.passes.autodiff import backward
from tatamu.passes.lowering import lower, lower_for_training

Loss = Callable[..., Result]
OnGradient = Callable[[str, Array], object]


@dataclass(frozen=True)
class _Cohort:
    """Parameters that share their coefficients: of one group, and updated equally often."""

    group: Group
    parameters: list[Parameter]


@dataclass(frozen=True)
class _Program:
    executable: Executable
    check: Callable[[Sequence[Array]], None]
    cohorts: list[_Cohort]
    weights: Mapping[str, Weight]


class Step:
    """`step(x, labels)` trains on one batch, and gives the loss from before the update."""

    def __init__(
        self,
        module: Module,
        optimizer: Optimizer,
        loss: Loss,
        engine: Engine,
        seed: int,
        on_gradient: OnGradient | None = None,
        cluster: Cluster = ALONE,
    ) -> None:
        self.module, self.optimizer = module, optimizer
        self._loss, self._engine, self._on_gradient = loss, engine, on_gradient
        self._seed = whole_number("seed", seed, least=0, most=2**64)
        self._lock, self._cluster = threading.Lock(), cluster
        start_alike(module, cluster)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs: dict[int, Specialiser[_Program]] = {}  # by the network's number of inputs
        self._watch, self._slots = Watch(self.module), self._slot_names()

    def _slot_names(self) -> list[Sequence[str]]:
        return [self.optimizer.slot_names(group) for group in self.optimizer.param_groups]

    def __call__(self, x: Any, *targets: Any) -> float:
        """For a network with several inputs, `x` is a tuple."""
        inputs = x if isinstance(x, tuple) else (x,)
        if not targets and self._loss is cross_entropy:
            raise SettingError("A step needs the labels too: step(x, labels).")
        with self._lock, self._cluster.failing_together():
            arrays = [as_numbers(value) for value in (*inputs, *targets)]
            part = Part.of(next(iter(arrays[0].shape), 1), self._cluster)
            arrays = arrays if part.share else stand_in(arrays)
            return self._run(self._program(len(inputs), arrays), arrays, part)

    def _run(self, program: _Program, arrays: list[Array], part: Part) -> float:
        def on_pause(name: str, values: Array) -> Callable[[], object] | None:
            if name.startswith(BUCKET_NAME):
                return start_sum(values, part, self._cluster)
            assert self._on_gradient is not None
            self._on_gradient(name, values.reshape(program.weights[name].shape))
            return None

        program.check(arrays)
        optimizer, numbers = self.optimizer, [part.share]
        for cohort in program.cohorts:
            update = optimizer.updates[cohort.parameters[0]] + 1
            numbers += optimizer.coefficients(cohort.group, update).values()
        settings = [noise_key(self._seed, optimizer.steps, part.first_row), np.array(numbers)]
        (loss,) = program.executable([*arrays, *settings], on_pause)
        optimizer.steps += 1
        for cohort in program.cohorts:
            optimizer.updates.update(cohort.parameters)
        return loss.item()

    def _program(self, inputs: int, arrays: Sequence[Array]) -> _Program:
        if self._watch.has_changed() or self._slots != self._slot_names():
            self._start_afresh()
        if inputs not in self._programs:
            self._programs[inputs] = Specialiser(
                lambda shapes: trace_loss(self.module, self._loss, inputs, shapes), self._build
            )
        return self._programs[inputs].for_inputs(arrays)

    def _build(self, traced: Traced, batch: int) -> _Program:
        self._watch.reset()
        trace, optimizer, graph = traced.trace, self.optimizer, training_graph(traced)
        leaves = {trace.weights[name]: node for name, node in graph.weights.items()}
        cohorts = _cohorts(leaves, optimizer)

        names = [optimizer.coefficients(cohort.group, update=1) for cohort in cohorts]
        numbers = Node("input", (), (1 + sum(map(len, names)),))
        elements = (Tensor(element(numbers, i)) for i in range(numbers.shape[0]))
        share = next(elements).node
        trained: dict[Node, tuple[Parameter, Group, dict[str, Tensor]]] = {}
        for cohort, own_names in zip(cohorts, names, strict=True):
            coefficients = {name: next(elements) for name in own_names}
            trained |= {leaves[p]: (p, cohort.group, coefficients) for p in cohort.parameters}

        loss, updates, gradients = self._differentiate(graph, trained, share)
        with trace.recording():
            for node, gradient in gradients:
                parameter, group, coefficients = trained[node]
                if self._on_gradient:
                    gradient = pause(gradient, name=node.attrs["name"], in_order=True)
                slots = [optimizer.slot(parameter, name) for name in optimizer.slot_names(group)]
                old = [node, *(trace.leaf(slot, "buffer") for slot in slots)]
                new = optimizer.rule(group)(
                    *map(Tensor, [node, gradient, *old[1:]]), **coefficients
                )
                updates |= zip(old, (tensor.node for tensor in new), strict=True)

        graph = lower(Graph((*graph.inputs, numbers), (loss,), updates))
        executable = Executable(graph, trace.weights, self._engine, batch)
        return _Program(executable, label_check(traced.graph), cohorts, trace.weights)

    def _differentiate(
        self, graph: Graph, leaves: Collection[Node], share: Node
    ) -> tuple[Node, dict[Node, Node], Iterable[tuple[Node, Node]]]:
        """The loss, the buffers' new values and the gradients, all for the whole batch.

        Alone, each update follows its gradient at once. With other ranks, all come at the end.
        """
        (loss,) = graph.outputs
        if self._cluster.size == 1:
            return loss, dict(graph.updates), backward(loss, leaves)
        own, buckets = mul(loss, share), Buckets()
        loss, updates = buckets.summed(own), buckets.averaged(graph.updates, share)
        return loss, updates, [(x, buckets.summed(dx)) for x, dx in backward(own, leaves)]


def _cohorts(weights: Iterable[Weight], optimizer: Optimizer) -> list[_Cohort]:
    cohorts: dict[tuple[int, int], _Cohort] = {}
    for weight in weights:
        if (
            isinstance(weight, Parameter)
            and not weight.frozen
            and (group := optimizer.group_of(weight))
        ):
            key = id(group), optimizer.updates[weight]
            cohorts.setdefault(key, _Cohort(group, [])).parameters.append(weight)
    if not cohorts:
        raise SettingError(
            "There is nothing to train: every parameter that the loss depends on is frozen,"
            " or is not among the optimiser's."
        )
    return list(cohorts.values())


def trace_loss(module: Module, loss: Loss, inputs: int, shapes: Sequence[Shape]) -> Traced:
    """Traces `loss(module(*first inputs), *the rest)`, plus that of each auxiliary head."""

    def total(*tensors: Tensor) -> Result:
        output, targets = module(*tensors[:inputs]), tensors[inputs:]
        result = loss(output, *targets)
        ends = output if isinstance(output, tuple | list) else [output]
        for node in Graph((), tuple(x.node for x in ends if isinstance(x, Tensor))).nodes:
            if node.op == "aux_loss":
                result = result + node.attrs["weight"] * loss(Tensor(node.inputs[1]), *targets)
        return result

    return one_number(record(total, shapes, trace_of(module)))


def training_graph(traced: Traced) -> Graph:
    frozen = {name for name, weight in traced.trace.weights.items() if weight.frozen}
    return lower_for_training(traced.graph, frozen)


def noise_key(seed: int, step: int, first_row: int = 0) -> Array:
    """It follows from the step's number, so a resumed run draws what an unbroken one would."""
    return np.array([zlib.crc32(f"{seed} {step}".encode()) % NOISE_LEVELS, first_row])


def one_number(traced: Traced) -> Traced:
    shapes = [node.shape for node in traced.graph.outputs]
    if len(shapes) > 1 or set(shapes[0]) - {1}:
        raise ShapeError(
            f"A gradient needs one number to start from, but the result is"
            f" {' and '.join(map(show, shapes))}. End with .sum() or .mean()."
        )
    return traced
