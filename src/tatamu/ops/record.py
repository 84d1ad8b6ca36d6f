"""What tatamu knows about an operator, in one record.

Calling a record makes a node: `add(x, y)`, `reduce_sum(x, axes=(1,), keepdims=False)`. In every
rule, arrays or nodes come by position and attributes by keyword.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tatamu.errors import ShapeError
from tatamu.graph import BATCH, Array, Node, Shape, show, size_of

MOST_ELEMENTS = 2**31 - 1  # kernels hold a vector of offsets in 32-bit lanes

OPS: dict[str, Primitive | Composite] = {}

KEPT_SHAPES = 4096
_known_shapes: dict[Hashable, Shape] = {}


class Kind(enum.Enum):
    """How an operator reads its inputs, which decides what it can be fused with."""

    STORED = enum.auto()  # reads nothing: it is in memory already
    GENERATED = enum.auto()  # reads nothing: it follows from the position
    ELEMENTWISE = enum.auto()
    VIEW = enum.auto()  # only moves elements about
    REDUCTION = enum.auto()  # reads each element once
    WINDOW = enum.auto()  # may read each element several times
    PRODUCT = enum.auto()  # a matrix product at heart


class Sample:
    """Small inputs for the tests: shapes to fill with random numbers, or ready arrays."""

    def __init__(
        self, *inputs: Shape | Array, positive: bool = False, spread: float = 1.0, **attrs: Any
    ) -> None:
        self.inputs, self.positive, self.spread, self.attrs = inputs, positive, spread, attrs


@dataclass
class Training:
    """What an operator may use when it is lowered for training."""

    key: Node  # a number that is new at each step, and where in the whole batch this part starts
    frozen: Collection[str]
    updates: dict[Node, Node] = field(default_factory=dict)
    streams: Iterator[int] = field(default_factory=itertools.count)

    def is_frozen(self, node: Node) -> bool:
        return node.attrs.get("name") in self.frozen

    def latest(self, buffer: Node) -> Node:
        return self.updates.get(buffer, buffer)

    def update(self, buffer: Node, value: Node) -> None:
        if buffer.op == "buffer":
            self.updates[buffer] = value


@dataclass(frozen=True, eq=False)
class Op:
    name: str

    def __post_init__(self) -> None:
        assert isinstance(self, Primitive | Composite)
        OPS[self.name] = self

    def result_shape(self, inputs: Sequence[Node], attrs: dict[str, Any]) -> Shape:
        raise NotImplementedError

    def __call__(self, *operands: Node | float, **attrs: Any) -> Node:
        inputs = tuple(x if isinstance(x, Node) else constant(x) for x in operands)
        shape = self.result_shape(inputs, attrs)
        check_size(shape)
        return Node(self.name, inputs, shape, attrs)


@dataclass(frozen=True, eq=False)
class Primitive(Op):
    """An operator that every back end implements.

    `gradient(dy, y, *inputs)` builds a node for each input from the result `y` and the loss's
    gradient `dy` with respect to it. None stands for zero.
    """

    kind: Kind
    shape: Callable[..., Shape]
    reference: Callable[..., Array]
    gradient: Callable[..., Sequence[Node | None]] | None = None
    samples: Sequence[Sample] = ()

    def result_shape(self, inputs: Sequence[Node], attrs: dict[str, Any]) -> Shape:
        return self.shape(*(x.shape for x in inputs), **attrs)


@dataclass(frozen=True, eq=False)
class Composite(Op):
    """A layer as users think of it. `lower` spells it out in simpler operators, at one size.

    Its shape, values and gradient all follow from that. `in_training` may put something else in
    its place when the graph is lowered for training.
    """

    lower: Callable[..., Node]
    samples: Sequence[Sample]
    in_training: Callable[..., Node | None] | None = None

    def result_shape(self, inputs: Sequence[Node], attrs: dict[str, Any]) -> Shape:
        """Remembered, since `grad` traces at every call and networks repeat their blocks."""
        key = self, repr(attrs), *(x.shape for x in inputs)
        if (shape := _known_shapes.get(key)) is None:
            if len(_known_shapes) >= KEPT_SHAPES:
                _known_shapes.clear()
            shape = _known_shapes[key] = self.lower(*inputs, **attrs).shape
        return shape


def composite(
    *samples: Sample, in_training: Callable[..., Node | None] | None = None
) -> Callable[[Callable[..., Node]], Composite]:
    """Makes the decorated function the `lower` rule of a new operator with its name."""
    return lambda lower: Composite(lower.__name__, lower, samples, in_training)


def constant(value: float | Array) -> Node:
    array = np.array(value, np.float64)
    array.flags.writeable = False
    return Node("constant", (), array.shape, {"value": array})


def check_size(shape: Shape) -> None:
    if 0 in shape:
        raise ShapeError(f"cannot work with the empty shape {show(shape)}.")
    if shape.count(BATCH) > 1:
        raise ShapeError(f"cannot leave two sides of {show(shape)} open.")
    if size_of(shape) > MOST_ELEMENTS:
        raise ShapeError(
            f"needs an array of shape {show(shape)}, past the limit of {MOST_ELEMENTS:,} elements."
            " Use smaller images or batches."
        )


def kind_of(node: Node) -> Kind:
    """For a node of a lowered graph."""
    if node.op == "constant" and not node.shape:
        return Kind.GENERATED
    if node.op in ("input", "parameter", "buffer", "constant"):
        return Kind.STORED
    return primitive(node).kind


def primitive(node: Node) -> Primitive:
    op = OPS[node.op]
    assert isinstance(op, Primitive), f"{node.op} has not been lowered"
    return op
