"""Operators that work on each element alone. Their inputs broadcast as NumPy's do."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tatamu.errors import ShapeError
from tatamu.graph import Array, Node, Shape, show
from tatamu.ops.record import Kind, Primitive, Sample, constant

ONE = [Sample((2, 19, 3, 5)), Sample((37,)), Sample(())]
POSITIVE = [Sample((3, 35), positive=True)]
TWO = [Sample((2, 19, 3, 5), (2, 19, 3, 5)), Sample((4, 1, 17), (3, 1)), Sample((), (2, 9))]


def broadcast(*shapes: Shape) -> Shape:
    sides = []
    for aligned in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(longer := set(aligned) - {1}) > 1:
            raise ShapeError(
                f"cannot combine the shapes {' and '.join(map(show, shapes))}. "
                "Counting from the right, their sides must be equal or 1."
            )
        sides.append(longer.pop() if longer else 1)
    return tuple(reversed(sides))


def elementwise(
    name: str,
    reference: Callable[..., Array],
    gradient: Callable[..., Sequence[Node | None]],
    samples: Sequence[Sample] = (),
) -> Primitive:
    """`gradient` may ignore broadcasting: autodiff sums over the sides that were stretched."""

    def shape(*shapes: Shape) -> Shape:
        if samples and len(shapes) != len(samples[0].inputs):
            raise ShapeError(f"takes {len(samples[0].inputs)} inputs, not {len(shapes)}.")
        return broadcast(*shapes)

    return Primitive(name, Kind.ELEMENTWISE, shape, reference, gradient, samples)


add: Primitive = elementwise("add", np.add, lambda dy, y, a, b: [dy, dy], TWO)
sub: Primitive = elementwise("sub", np.subtract, lambda dy, y, a, b: [dy, neg(dy)], TWO)
mul: Primitive = elementwise("mul", np.multiply, lambda dy, y, a, b: [mul(dy, b), mul(dy, a)], TWO)
div: Primitive = elementwise(
    "div",
    np.divide,
    lambda dy, y, a, b: [div(dy, b), neg(div(mul(dy, y), b))],
    [Sample((4, 1, 17), (3, 1), positive=True)],
)
neg: Primitive = elementwise("neg", np.negative, lambda dy, y, x: [neg(dy)], ONE)
exp: Primitive = elementwise("exp", np.exp, lambda dy, y, x: [mul(dy, y)], ONE)
log: Primitive = elementwise("log", np.log, lambda dy, y, x: [div(dy, x)], POSITIVE)
log1p: Primitive = elementwise("log1p", np.log1p, lambda dy, y, x: [div(dy, add(x, 1))])
sqrt: Primitive = elementwise("sqrt", np.sqrt, lambda dy, y, x: [div(dy, add(y, y))], POSITIVE)

absolute: Primitive = elementwise("absolute", np.abs, lambda dy, y, x: [mul(dy, sign(x))], ONE)
tanh: Primitive = elementwise("tanh", np.tanh, lambda dy, y, x: [mul(dy, sub(1, mul(y, y)))], ONE)
sigmoid: Primitive = elementwise(
    "sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda dy, y, x: [mul(dy, mul(y, sub(1, y)))], ONE
)
erf: Primitive = elementwise(
    "erf",
    np.vectorize(math.erf, otypes=[float]),
    lambda dy, y, x: [mul(dy, mul(exp(neg(mul(x, x))), 2 / math.sqrt(math.pi)))],
    ONE,
)
power: Primitive = elementwise(
    "power",
    np.power,
    lambda dy, y, x, p: [
        mul(dy, where(p, mul(p, power(x, _less_one(p))), 0)),
        mul(dy, where(y, mul(y, log(x)), 0)),
    ],
    [Sample((3, 35), (35,), positive=True), Sample((3, 35), np.arange(-17.0, 18) // 6)],
)

# The gradient looks at y, not x, so that training need not keep both.
relu: Primitive = elementwise(
    "relu", lambda x: np.maximum(x, 0), lambda dy, y, x: [where(greater(y, 0), dy, 0)], ONE
)

# A truth value is the float 1 or 0.
greater: Primitive = elementwise("greater", np.greater, lambda dy, y, a, b: [None, None], TWO)
equal: Primitive = elementwise("equal", np.equal, lambda dy, y, a, b: [None, None], TWO)
where: Primitive = elementwise(
    "where",
    np.where,
    lambda dy, y, test, a, b: [None, where(test, dy, 0), where(test, 0, dy)],
    [Sample(np.array([[1.0], [0.0], [1.0]]), (3, 18), (18,))],
)

# Three ways to change nothing. `detach` stops the gradient. At a `pause`, the back end hands the
# value to its caller, who may change it: see `OnPause`.
copy: Primitive = elementwise("copy", np.copy, lambda dy, y, x: [dy])
detach: Primitive = elementwise("detach", np.asarray, lambda dy, y, x: [None], ONE[:1])
pause = Primitive("pause", Kind.ELEMENTWISE, lambda x, **_: x, lambda x, **_: np.array(x))


def sign(x: Node) -> Node:
    return sub(greater(x, 0), greater(0, x))


def _less_one(exponent: Node) -> Node:
    """A constant stays one, so that a small whole power can still become a product."""
    return constant(exponent.attrs["value"] - 1) if exponent.op == "constant" else sub(exponent, 1)
