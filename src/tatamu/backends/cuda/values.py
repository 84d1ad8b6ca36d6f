"""Numbers in a Triton kernel. Operating on them writes a line of that kernel."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tatamu.backends.cuda.dsl import Source

Bounds = tuple[float, float]


class Type(enum.Enum):
    INDEX = enum.auto()
    FLOAT = enum.auto()
    TRUTH = enum.auto()
    BITS = enum.auto()  # unsigned, and free to wrap around


def _operator(symbol: str, is_reflected: bool = False) -> Callable[[Value, Any], Any]:
    def apply(self: Value, other: Any) -> Any:
        a, b = (other, self) if is_reflected else (self, other)
        shortcut = _SHORTCUTS.get(self.type)
        if shortcut and (simpler := shortcut(symbol, a, b)) is not None:
            return simpler
        kind = Type.TRUTH if symbol in _COMPARISONS else self.type
        bounds = _bounds(symbol, a, b) if kind is Type.INDEX else (-math.inf, math.inf)
        text = f"{literal(a)} {symbol} {literal(b)}"
        return Value(self.k, self.k.define(text), kind, bounds, (symbol, a, b))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """One number, or a tile of them. An index knows its bounds, which makes most masks needless."""

    k: Source
    name: str
    type: Type
    bounds: Bounds = (-math.inf, math.inf)
    origin: tuple[str, Any, Any] | None = None

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    # As in C, these round towards 0.
    __floordiv__, __mod__ = _operator("//"), _operator("%")
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")
    __xor__ = _operator("^")
    __lt__, __gt__, __ge__ = _operator("<"), _operator(">"), _operator(">=")
    __eq__ = _operator("==")

    def __bool__(self) -> bool:
        raise TypeError("A kernel's values are not known while it is written. Use `choose`.")

    def __neg__(self) -> Value:
        return self * -1  # Triton's own minus is 0 - x, which loses the sign of a zero

    def __invert__(self) -> Value:
        return self.k.call("~{}", self, type=Type.TRUTH)

    def __abs__(self) -> Value:
        return self.k.call("tl.abs({})", self, type=self.type)

    def sqrt(self) -> Value:
        return self.k.call("tl.sqrt_rn({})", self)

    def is_nan(self) -> Value:
        return self.k.call("{0} != {0}", self, type=Type.TRUTH)

    def multiply_add(self, factor: Value | float, addend: Value | float) -> Value:
        return self * factor + addend

    def to_float(self) -> Value:
        return self.k.call("tl.cast({}, tl.float32)", self)

    def to_int(self) -> Value:
        return self.k.call("tl.cast({}, tl.uint32)", self, type=Type.BITS)

    def to_index(self) -> Value:
        return self.k.call("tl.cast({}, tl.int32)", self, type=Type.INDEX)


def literal(value: Any) -> str:
    if isinstance(value, Value):
        return value.name
    return str(value) if math.isfinite(value) else f'float("{value}")'


def _bounds_of(value: Value | int) -> Bounds:
    return value.bounds if isinstance(value, Value) else (value, value)


def _bounds(symbol: str, a: Value | int, b: Value | int) -> Bounds:
    (low, high), (least, most) = _bounds_of(a), _bounds_of(b)
    if symbol in ("+", "-"):
        return (low + least, high + most) if symbol == "+" else (low - most, high - least)
    if symbol == "*":
        corners = [x and y and x * y for x in (low, high) for y in (least, most)]
        return min(corners), max(corners)
    assert least > 0, "only sides and strides divide"
    if symbol == "%":
        return (0 if low >= 0 else 1 - most), min(max(high, 0), most - 1)
    lowest = low // most if low >= 0 else low
    return lowest, (max(high, 0) // least if high < math.inf else high)


def _is(value: Any, number: int) -> bool:
    return isinstance(value, int) and value == number


def _same(a: Any, b: Any) -> bool:
    return literal(a) == literal(b)


def _simpler_index(symbol: str, a: Any, b: Any) -> Any:
    (low, high), (least, most) = _bounds_of(a), _bounds_of(b)
    if symbol in _COMPARISONS:
        at_ends = _COMPARISONS[symbol](low, most), _COMPARISONS[symbol](high, least)
        is_known = at_ends[0] == at_ends[1] and (symbol != "==" or high < least or most < low)
        return at_ends[0] if is_known else None
    if (symbol in ("+", "-") and _is(b, 0)) or (symbol in ("*", "//") and _is(b, 1)):
        return a
    if (symbol == "+" and _is(a, 0)) or (symbol == "*" and _is(a, 1)):
        return b
    if (symbol == "*" and (_is(a, 0) or _is(b, 0))) or (symbol == "%" and _is(b, 1)):
        return 0
    if symbol in ("//", "%") and low >= 0 and high < least:
        return a if symbol == "%" else 0
    return _put_together(a, b) if symbol == "+" else None


def _put_together(a: Any, b: Any) -> Value | None:
    """x // n * n + x % n is x. So a number that was cut into a place comes back whole."""
    match getattr(a, "origin", None), getattr(b, "origin", None):
        case ("*", Value(origin=("//", x, n)), factor), ("%", y, modulus):
            return x if _same(x, y) and _same(n, factor) and _same(n, modulus) else None
    return None


def _simpler_truth(symbol: str, a: Value, b: Any) -> Any:
    if isinstance(b, bool):
        return a if b == (symbol == "&") else b
    return None


_COMPARISONS = {"<": operator.lt, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_SHORTCUTS: dict[Type, Callable[..., Any]] = {
    Type.INDEX: _simpler_index,
    Type.TRUTH: _simpler_truth,
}
