"""What a `forward` method computes with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tatamu.errors import ShapeError, TatamuError
from tatamu.graph import BATCH, Array, Node, at_batch, show
from tatamu.nn import habits
from tatamu.nn.eager import run_now
from tatamu.nn.executable import as_numbers
from tatamu.nn.tracing import Trace, current_trace, note_size_read
from tatamu.nn.weights import Weight
from tatamu.ops import Op, activations, constant, elementwise, movement, reduction, slicing

Operand: TypeAlias = "Arithmetic | ArrayLike"
Result: TypeAlias = Any  # a Tensor while a network is traced; otherwise an array
Dims: TypeAlias = int | Sequence[int] | None


def apply(op: Op, *operands: Operand | None, **attrs: Any) -> Result:
    """Records an operator in the current trace or, outside one, runs it. None is left out."""
    given = [operand for operand in operands if operand is not None]
    if (trace := current_trace()) is None:
        return run_now(op, given, attrs)
    return Tensor(trace.apply(op, [node_of(operand, trace) for operand in given], attrs))


def node_of(operand: Operand, trace: Trace) -> Node:
    if isinstance(operand, Tensor):
        return operand.node
    if isinstance(operand, Weight):
        return trace.leaf(operand, "parameter" if isinstance(operand, Parameter) else "buffer")
    return constant(as_numbers(operand))


class Arithmetic:
    """The operators and methods of tensors and weights. They mean what PyTorch's do."""

    shape: Any
    __array_priority__ = 100  # so that `array * tensor` comes here

    @property
    def ndim(self) -> int:
        return len(self.shape)

    if not TYPE_CHECKING:  # which would let any name pass

        def __getattr__(self, name: str) -> NoReturn:
            habits.missing(type(self).__name__, name, habits.ON_TENSORS)

    def __add__(self, other: Operand) -> Result:
        return apply(elementwise.add, self, other)

    def __sub__(self, other: Operand) -> Result:
        return apply(elementwise.sub, self, other)

    def __mul__(self, other: Operand) -> Result:
        return apply(elementwise.mul, self, other)

    def __truediv__(self, other: Operand) -> Result:
        return apply(elementwise.div, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Result:
        return apply(elementwise.sub, other, self)

    def __rtruediv__(self, other: Operand) -> Result:
        return apply(elementwise.div, other, self)

    def __neg__(self) -> Result:
        return apply(elementwise.neg, self)

    def __gt__(self, other: Operand) -> Result:
        return apply(elementwise.greater, self, other)

    def __lt__(self, other: Operand) -> Result:
        return apply(elementwise.greater, other, self)

    def __ge__(self, other: Operand) -> Result:
        return (self > other) + apply(elementwise.equal, self, other)

    def __le__(self, other: Operand) -> Result:
        return (self < other) + apply(elementwise.equal, self, other)

    def __pow__(self, exponent: Operand) -> Result:
        return apply(elementwise.power, self, exponent)

    def __rpow__(self, base: Operand) -> Result:
        return apply(elementwise.power, base, self)

    def __abs__(self) -> Result:
        return apply(elementwise.absolute, self)

    pow, abs = __pow__, __abs__

    def square(self) -> Result:
        return self * self

    def tanh(self) -> Result:
        return apply(elementwise.tanh, self)

    def sigmoid(self) -> Result:
        return apply(elementwise.sigmoid, self)

    def erf(self) -> Result:
        return apply(elementwise.erf, self)

    def relu(self) -> Result:
        return apply(elementwise.relu, self)

    def clamp(self, min: float | None = None, max: float | None = None) -> Result:
        return apply(activations.clamp, self, low=plain(min), high=plain(max))

    def detach(self) -> Result:
        """The same values, through which no gradient flows."""
        return apply(elementwise.detach, self)

    def exp(self) -> Result:
        return apply(elementwise.exp, self)

    def log(self) -> Result:
        return apply(elementwise.log, self)

    def sqrt(self) -> Result:
        return apply(elementwise.sqrt, self)

    def sum(self, dim: Dims = None, keepdim: bool = False) -> Result:
        return apply(reduction.total, self, dim=_dims(dim), keepdim=keepdim)

    def mean(self, dim: Dims = None, keepdim: bool = False) -> Result:
        return apply(reduction.mean, self, dim=_dims(dim), keepdim=keepdim)

    def amax(self, dim: Dims = None, keepdim: bool = False) -> Result:
        return apply(reduction.amax, self, dim=_dims(dim), keepdim=keepdim)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Result:
        return apply(movement.flatten, self, start_dim=start_dim, end_dim=end_dim)

    def reshape(self, *shape: Any) -> Result:
        sides = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        keeps_batch = isinstance(self, Tensor) and self.node.shape[:1] == (BATCH,)
        if keeps_batch and sides and sides[0] is OPEN_BATCH:
            sides = (0, *sides[1:])
        return apply(movement.reshape, self, shape=tuple(map(plain, sides)))

    view = reshape

    def squeeze(self, dim: Dims = None) -> Result:
        if dim is None:
            raise ShapeError("squeeze needs a dim, or it would also drop a batch of one image.")
        return apply(movement.squeeze, self, dim=_dims(dim))

    def unsqueeze(self, dim: int) -> Result:
        return apply(movement.unsqueeze, self, dim=plain(dim))

    def permute(self, *dims: Any) -> Result:
        order = dims[0] if len(dims) == 1 and isinstance(dims[0], Sequence) else dims
        return apply(
            movement.permute, self, dims=tuple(plain(d) + self.ndim * (d < 0) for d in order)
        )

    def transpose(self, dim0: int, dim1: int) -> Result:
        order = list(range(self.ndim))
        if not all(-self.ndim <= dim < self.ndim for dim in (dim0, dim1)):
            raise ShapeError(f"{self} has no dims {dim0} and {dim1} to transpose.")
        order[dim0], order[dim1] = order[dim1], order[dim0]
        return self.permute(order)

    def __getitem__(self, index: Any) -> Result:
        """Numbers, slices, None and `...`, as in NumPy."""
        if current_trace() is None:
            return np.asarray(self)[index]
        result, dim = self, 0
        for item in _spelt_out(index, self.ndim):
            if item is None:
                result = result.unsqueeze(dim)
            elif not isinstance(item, slice):
                line = apply(slicing.narrow, result, dim=dim, start=item, stop=item + 1 or None)
                result = line.squeeze(dim)
                continue
            elif item != slice(None):
                start, stop, step = map(plain, (item.start, item.stop, item.step))
                step = 1 if step is None else step
                result = apply(slicing.narrow, result, dim=dim, start=start, stop=stop, step=step)
            dim += 1
        return result

    def __iter__(self) -> Iterator[Result]:
        return (self[row] for row in range(self.shape[0]))


def _spelt_out(index: Any, rank: int) -> Iterator[int | slice | None]:
    items = index if isinstance(index, tuple) else (index,)
    spare = rank - sum(item is not None and item is not ... for item in items)
    for item in map(plain, items):
        if item is ...:
            yield from [slice(None)] * spare
        elif item is None or type(item) in (int, slice):
            yield item
        else:
            raise ShapeError(f"A tensor takes numbers and slices as indices, not {item!r}.")


def plain(number: Any) -> Any:
    """A NumPy scalar as Python's own, which a model file can hold."""
    return number.item() if isinstance(number, np.generic) else number


def _dims(dim: Dims) -> tuple[int, ...] | None:
    return dim if dim is None else tuple(map(plain, dim if isinstance(dim, Sequence) else [dim]))


class Parameter(Arithmetic, Weight):
    """A weight that training changes, unless it is frozen."""

    @property
    def requires_grad(self) -> bool:
        return not self.frozen

    @requires_grad.setter
    def requires_grad(self, is_trained: bool) -> None:
        self.frozen = not is_trained


class Buffer(Arithmetic, Weight):
    """A weight that is saved with the network but has no gradient."""


class Levels(Buffer):
    """Quantised weights: whole numbers from -128 to 127, which files hold as bytes."""

    def stored(self) -> Array:
        return np.rint(self.data).clip(-128, 127).astype(np.int8)


class OpenBatch:
    """The batch size while it is open. Code that needs the number is traced again with it."""

    def __repr__(self) -> str:
        return "N"

    def __eq__(self, other: object) -> bool:
        if other is not self:
            raise TypeError("the batch size is open")
        return True

    def __bool__(self) -> NoReturn:
        raise TypeError("the batch size is open")


OPEN_BATCH = OpenBatch()


class Sides(tuple[Any, ...]):
    """A tensor's shape, which notes when `forward` looks at more than its batch and channels."""

    def __getitem__(self, index: Any) -> Any:
        looked_at = range(len(self))[index]
        last = max(looked_at, default=0) if isinstance(looked_at, range) else looked_at
        if last > (len(self) > 2):
            note_size_read()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        note_size_read()
        return super().__iter__()


class Tensor(Arithmetic):
    """Stands for an array while a network is traced. It has a shape, but no values yet."""

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Sides:
        return Sides(at_batch(self.node.shape, OPEN_BATCH))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self.shape[0]

    def __eq__(self, other: Operand) -> Result:  # type: ignore[override]
        return apply(elementwise.equal, self, other)

    def __ne__(self, other: Operand) -> Result:  # type: ignore[override]
        return 1 - (self == other)

    def _no_values(self, *_: Any, **__: Any) -> NoReturn:
        raise TatamuError(
            f"{self} has no values while its network is traced, so it cannot go into NumPy, an"
            " `if` or `float`. Use its own methods and tatamu.nn.functional, such as F.where."
        )

    __array__ = __bool__ = __float__ = __int__ = _no_values

    def __repr__(self) -> str:
        return f"Tensor{show(self.node.shape)}"
