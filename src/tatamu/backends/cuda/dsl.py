"""A small language for writing Triton kernels, embedded in Python.

Triton compiles functions from their text, and a fused kernel's text depends on the graph. So
kernels are Python functions that write it. This one doubles 1,024 floats:

    def double(k: Source) -> None:
        x, place = k.buffer("fp32"), k.lanes(1024, ROWS)
        k.store(x, place, k.load(x, place) * 2)

Python's own `for` and `if` run while it is written, so they unroll and specialise it.
"""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tatamu.backends.cuda.values import Bounds, Type, Value, literal
from tatamu.graph import Shape
from tatamu.graph.places import Place, Truth

ROWS, DEPTH, COLUMNS = 0, 1, -1  # a tile's axes. Only sums have the middle one.
ELEMENT_BYTES = {"fp32": 4, "bf16": 2, "u8": 1}


@dataclass(frozen=True)
class Buffer:
    name: str
    element: str  # as Triton's signatures call it


@dataclass(frozen=True)
class Function:
    """All that Triton needs. Its arguments are a pointer for each buffer, and the batch size."""

    text: str
    elements: tuple[str, ...]
    warps: int
    stages: int


class Source:
    def __init__(self, rank: int = 2) -> None:
        self.rank = rank
        self.batch = Value(self, "batch", Type.INDEX, (1, math.inf))
        self._buffers: list[Buffer] = []
        self._lines: list[tuple[str | None, str]] = []  # what each defines, and its text
        self._known: ChainMap[str, str] = ChainMap()  # a map for each open loop

    def buffer(self, element: str) -> Buffer:
        self._buffers.append(Buffer(f"p{len(self._buffers)}", element))
        return self._buffers[-1]

    def define(self, text: str) -> str:
        """A name for the expression. One that is already at hand is not written twice."""
        if text not in self._known:
            self._known[text] = name = f"v{len(self._lines)}"
            self._write(f"{name} = {text}", name)
        return self._known[text]

    def _write(self, text: str, defined: str | None = None) -> None:
        self._lines.append((defined, "    " * len(self._known.maps) + text))

    def call(
        self,
        form: str,
        *operands: Any,
        type: Type = Type.FLOAT,
        bounds: Bounds = (-math.inf, math.inf),
    ) -> Value:
        return Value(self, self.define(form.format(*map(literal, operands))), type, bounds)

    def program(self, count: Place) -> Place:
        """This program's number, where so many run side by side."""
        last = count - 1 if isinstance(count, int) else math.inf
        return last and self.call("tl.program_id(0)", type=Type.INDEX, bounds=(0, last))

    def lanes(self, count: int, axis: int) -> Value:
        """0, 1, 2, ... along one axis of the tile."""
        sides = ", ".join(":" if a == axis % self.rank else "None" for a in range(self.rank))
        return self.call(f"tl.arange(0, {count})[{sides}]", type=Type.INDEX, bounds=(0, count - 1))

    def constant(self, value: float, tile: Shape = ()) -> Value:
        with np.errstate(over="ignore"):
            return self.call(f"tl.full({tile}, {{}}, tl.float32)", float(np.float32(value)))

    def everywhere(self, index: Place, tile: Shape) -> Value:
        """The index in the shape of the whole tile, as a masked access needs it."""
        return self.call(f"tl.full({tile}, 0, tl.int32) + {{}}", index, type=Type.INDEX)

    def choose(self, condition: Truth, yes: Any, no: Any) -> Value:
        yes, no = (x if isinstance(x, Value) else self.constant(x) for x in (yes, no))
        if isinstance(condition, bool):
            return yes if condition else no
        return self.call("tl.where({}, {}, {})", condition, yes, no, type=yes.type)

    def load(self, buffer: Buffer, offset: Place, mask: Truth = True) -> Value:
        """In the buffer's own type. Where the mask is off, it gives 0."""
        mask = self._as_value(mask)
        masking = "" if mask is True else f", {literal(mask)}, 0"
        return self.call(f"tl.load({buffer.name} + {{}}{masking})", offset)

    def store(self, buffer: Buffer, offset: Value, value: Value, mask: Truth = True) -> None:
        mask = self._as_value(mask)
        masking = "" if mask is True else f", {literal(mask)}"
        self._write(f"tl.store({buffer.name} + {offset.name}, {value.name}{masking})")

    def _as_value(self, mask: Truth) -> Truth:
        return self.call("batch < 0", type=Type.TRUTH) if mask is False else mask

    def barrier(self) -> None:
        self._write("tl.debug_barrier()")

    def loop(
        self, count: Place, starts: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        """`step(*values, i)` gives the next values, which must keep their shapes."""
        here = len(self._lines)
        carried = [Value(self, f"v{here}_{n}", Type.FLOAT) for n in range(len(starts))]
        last = count - 1 if isinstance(count, int) else math.inf
        for variable, start in zip(carried, starts, strict=True):
            self._write(f"{variable.name} = {start.name}")
        self._write(f"for i{here} in range({literal(count)}):")
        self._known = self._known.new_child()
        results = step(*carried, Value(self, f"i{here}", Type.INDEX, (0, last)))
        for variable, result in zip(carried, results, strict=True):
            self._write(f"{variable.name} = {result.name}")
        self._known = self._known.parents
        return carried

    def finish(self, name: str, warps: int = 4, stages: int = 1) -> Function:
        """Leaves out the lines whose values nobody has used."""
        used: set[str] = set()
        kept = []
        for defined, line in reversed(self._lines):
            if defined is None or defined in used:
                used.update(re.findall(r"\bv\d+\b", line))
                kept.append(line)
        arguments = ", ".join([*(buffer.name for buffer in self._buffers), "batch"])
        text = "\n".join([f"def {name}({arguments}):", *reversed(kept), ""])
        return Function(text, tuple(buffer.element for buffer in self._buffers), warps, stages)
