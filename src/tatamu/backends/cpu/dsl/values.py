"""The language's numbers: integers for places, truth values for edges, vectors of floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, overload

import numpy as np

from tatamu.backends.cpu.dsl.emitter import BIT, F32, I32, I64, IR, Emitter, is_vector


class Value:
    def __init__(self, k: Emitter, ir: IR) -> None:
        self.k, self._ir = k, ir

    @property
    def ir(self) -> IR:
        return self._ir

    def __bool__(self) -> bool:
        raise TypeError("this is known only when the kernel runs: use k.when() or choose()")


class Bool(Value):
    """One truth value, or one for each lane."""

    def _combine(self, instruction: str, other: Bool) -> Bool:
        a, b = self.ir, other.ir
        if is_vector(a) or is_vector(b):
            a, b = self.k.splat(a), self.k.splat(b)
        return Bool(self.k, getattr(self.k.emit, instruction)(a, b))

    def __and__(self, other: Condition) -> Condition:
        return self._combine("and_", other) if isinstance(other, Bool) else other and self

    def __or__(self, other: Condition) -> Condition:
        return self._combine("or_", other) if isinstance(other, Bool) else other or self

    def __invert__(self) -> Bool:
        return Bool(self.k, self.k.emit.not_(self.ir))

    def first_lane(self) -> Bool:
        return Bool(self.k, self.k.emit.extract_element(self.ir, I32(0)))

    def any_lane(self) -> Bool:
        return Bool(self.k, self.k.intrinsic(f"vector.reduce.or.v{self.k.lanes}i1", BIT, self.ir))

    __rand__, __ror__ = __and__, __or__


class Int(Value):
    """One 64-bit integer, or a 32-bit one for each lane. `//` and `%` take it as unsigned."""

    def _with(self, other: Index) -> tuple[IR, IR]:
        pair = [self.ir, other.ir if isinstance(other, Int) else I64(other)]
        if varies(self) or varies(other):
            pair = [x if is_vector(x) else self.k.splat(self.k.emit.trunc(x, I32)) for x in pair]
        return pair[0], pair[1]

    def _arithmetic(self, instruction: str, other: Index) -> Int:
        return Int(self.k, getattr(self.k.emit, instruction)(*self._with(other)))

    def _compare(self, relation: str, other: Index) -> Bool:
        return Bool(self.k, self.k.emit.icmp_signed(relation, *self._with(other)))

    # Identities are applied here and not left to LLVM, so that a Ramp stays a Ramp.
    def __add__(self, other: Index) -> Int:
        if isinstance(other, Ramp) and not varies(self):
            return other + self
        return self if _is(other, 0) else self._arithmetic("add", other)

    def __sub__(self, other: Index) -> Int:
        return self + -other

    def __rsub__(self, other: int) -> Int:
        return -self + other

    def __neg__(self) -> Int:
        return self._arithmetic("mul", -1)

    def __mul__(self, other: Index) -> Index:
        if _is(other, 0):
            return 0
        return self if _is(other, 1) else self._arithmetic("mul", other)

    def __floordiv__(self, other: Index) -> Int:
        return self if _is(other, 1) else self._arithmetic("udiv", other)

    def __mod__(self, other: Index) -> Index:
        return 0 if _is(other, 1) else self._arithmetic("urem", other)

    def __xor__(self, other: Index) -> Int:
        return self._arithmetic("xor", other)

    def __rfloordiv__(self, other: int) -> Int:
        return Int(self.k, I64(other)) // self

    def __rmod__(self, other: int) -> Index:
        return Int(self.k, I64(other)) % self

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Index) -> Bool:
        return self._compare("<", other)

    def __le__(self, other: Index) -> Bool:
        return self._compare("<=", other)

    def __gt__(self, other: Index) -> Bool:
        return self._compare(">", other)

    def __ge__(self, other: Index) -> Bool:
        return self._compare(">=", other)

    def __eq__(self, other: Index) -> Bool:  # type: ignore[override]
        return self._compare("==", other)

    def to_float(self) -> Float:
        kind = self.k.vector(F32) if varies(self) else F32
        return Float(self.k, self.k.splat(self.k.emit.sitofp(self.ir, kind)))

    def reinterpret(self) -> Float:
        return Float(self.k, self.k.emit.bitcast(self.ir, self.k.vector(F32)))


class Ramp(Int):
    """start, start + step, start + 2 step, ... across the lanes: places that vector loads reach.

    `block` is set only while the ramp is exactly that block of `lanes` places along an axis.
    """

    def __init__(self, k: Emitter, start: Index, step: int = 1, block: Index | None = None) -> None:
        self.k, self.start, self.step, self.block = k, start, step, block

    @property
    def ir(self) -> IR:
        offsets = self.k.vector(I32)([lane * self.step for lane in range(self.k.lanes)])
        return (Int(self.k, offsets) + self.start).ir

    def __add__(self, other: Index) -> Int:
        if varies(other):
            return self._arithmetic("add", other)
        return self if _is(other, 0) else Ramp(self.k, self.start + other, self.step)

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, int) and other in (2, -1) and self.step == 1:
            return Ramp(self.k, self.start * other, step=other)
        return super().__mul__(other)

    def __floordiv__(self, other: Index) -> Int:
        if self.block is None or isinstance(other, Int) or other % self.k.lanes:
            return super().__floordiv__(other)
        return (Int(self.k, I64(0)) + self.block) // (other // self.k.lanes)

    def __mod__(self, other: Index) -> Index:
        """An axis that is split at whole blocks keeps them."""
        if self.block is None or isinstance(other, Int) or other % self.k.lanes:
            return super().__mod__(other)
        block = self.block % (other // self.k.lanes)
        return Ramp(self.k, block * self.k.lanes, block=block)


class Float(Value):
    """A vector register of float32 values. Comparisons with NaN are false."""

    @classmethod
    def of(cls, k: Emitter, value: Float | float) -> Float:
        if isinstance(value, Float):
            return value
        with np.errstate(over="ignore"):
            return cls(k, k.splat(F32(float(np.float32(value)))))

    def _arithmetic(self, instruction: str, other: Float | float) -> Self:
        operand, may_fuse = Float.of(self.k, other).ir, ["contract"]  # a * b + c rounds once
        result = getattr(self.k.emit, instruction)(self.ir, operand, flags=may_fuse)
        return type(self)(self.k, result)

    def _compare(self, relation: str, other: Float | float) -> Bool:
        other = Float.of(self.k, other)
        return Bool(self.k, self.k.emit.fcmp_ordered(relation, self.ir, other.ir))

    def _intrinsic(self, name: str, *others: Float | float) -> Float:
        operands = [Float.of(self.k, x).ir for x in (self, *others)]
        return Float(
            self.k, self.k.intrinsic(f"{name}.v{self.k.lanes}f32", self.ir.type, *operands)
        )

    def __add__(self, other: Float | float) -> Float:
        return self._arithmetic("fadd", other)

    def __sub__(self, other: Float | float) -> Float:
        return self._arithmetic("fsub", other)

    def __mul__(self, other: Float | float) -> Float:
        return self._arithmetic("fmul", other)

    def __truediv__(self, other: Float | float) -> Float:
        return self._arithmetic("fdiv", other)

    def __rsub__(self, other: float) -> Float:
        return Float.of(self.k, other) - self

    def __rtruediv__(self, other: float) -> Float:
        return Float.of(self.k, other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Float:
        return Float(self.k, self.k.emit.fneg(self.ir))

    def __abs__(self) -> Float:
        return self._intrinsic("fabs")

    def __lt__(self, other: Float | float) -> Bool:
        return self._compare("<", other)

    def __gt__(self, other: Float | float) -> Bool:
        return self._compare(">", other)

    def __ge__(self, other: Float | float) -> Bool:
        return self._compare(">=", other)

    def __eq__(self, other: Float | float) -> Bool:  # type: ignore[override]
        return self._compare("==", other)

    def is_nan(self) -> Bool:
        return ~self._compare("==", self)

    def sqrt(self) -> Float:
        return self._intrinsic("sqrt")

    def multiply_add(self, factor: Float | float, addend: Float | float) -> Float:
        """self * factor + addend: one instruction, on any CPU that has it."""
        return self._intrinsic("fmuladd", factor, addend)

    def shuffled(self, following: Float, source: Callable[[int], int]) -> Float:
        """Lane i takes lane `source(i)` of this vector and the next, laid end to end."""
        order = self.k.vector(I32)([*map(source, range(self.k.lanes))])
        return Float(self.k, self.k.emit.shuffle_vector(self.ir, following.ir, order))

    def to_int(self) -> Int:
        return Int(self.k, self.k.emit.fptosi(self.ir, self.k.vector(I32)))

    def reinterpret(self) -> Int:
        return Int(self.k, self.k.emit.bitcast(self.ir, self.k.vector(I32)))


Index: TypeAlias = int | Int
Condition: TypeAlias = bool | Bool


@overload
def choose(condition: Condition, yes: Float, no: Float | float) -> Float: ...
@overload
def choose(condition: Condition, yes: Int, no: Index) -> Int: ...
@overload
def choose(condition: Condition, yes: Index, no: Index) -> Index: ...
def choose(condition: Condition, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, lane by lane and without a branch."""
    if isinstance(yes, Float):
        no = Float.of(yes.k, no)
    if not isinstance(condition, Bool):
        return yes if condition else no
    k = condition.k
    if isinstance(yes, Float):
        return Float(k, k.emit.select(condition.ir, yes.ir, no.ir))
    first = yes if isinstance(yes, Int) else Int(k, I64(yes))
    return Int(k, k.emit.select(condition.ir, *first._with(no)))


def minimum(a: Index, b: Index) -> Index:
    return choose(a < b, a, b)


def maximum(a: Index, b: Index) -> Index:
    return choose(a > b, a, b)


def transposed(rows: Sequence[Float]) -> Sequence[Float]:
    """The columns of a square of vectors. Each round interleaves its upper and lower halves."""
    lanes, half = len(rows), len(rows) // 2

    def interleaved(a: Float, b: Float, first: int) -> Float:
        return a.shuffled(b, lambda lane: first + lane // 2 + lane % 2 * lanes)

    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [interleaved(a, b, first) for a, b in pairs for first in (0, half)]
    return rows


def varies(value: Index | Condition) -> bool:
    """Whether it differs from lane to lane."""
    return isinstance(value, Ramp) or (isinstance(value, Value) and is_vector(value.ir))


def lane_mask(k: Emitter, condition: Condition) -> IR:
    return k.splat(condition.ir if isinstance(condition, Bool) else BIT(condition))


def _is(value: Index, number: int) -> bool:
    return not isinstance(value, Int) and value == number
