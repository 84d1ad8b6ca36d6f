"""A small typed language for kernels, embedded in Python.

Running a kernel's Python function does not compute anything: it writes the machine code that will.
This one doubles 1,024 floats:

    def double(k: Builder, x: Pointer) -> None:
        for i in k.range(0, 1024, k.lanes):
            (x + i).store((x + i).load() * 2)

`k.range` and `k.when` become a loop and a branch in that code. Python's own `for` and `if` run
while it is written, so they unroll and specialise it. Likewise a plain `int` is known while
compiling, and an `Int` only when the code runs.
"""

from tatamu.backends.cpu.dsl.builder import Builder, Variable
from tatamu.backends.cpu.dsl.memory import Pointer, Word
from tatamu.backends.cpu.dsl.narrow import add_dot, word_of
from tatamu.backends.cpu.dsl.values import (
    Bool,
    Condition,
    Float,
    Index,
    Int,
    Ramp,
    choose,
    maximum,
    minimum,
    transposed,
    varies,
)
from tatamu.graph.places import all_of, ceil_div, unravel

__all__ = [
    "Bool",
    "Builder",
    "Condition",
    "Float",
    "Index",
    "Int",
    "Pointer",
    "Ramp",
    "Variable",
    "Word",
    "add_dot",
    "all_of",
    "ceil_div",
    "choose",
    "maximum",
    "minimum",
    "transposed",
    "unravel",
    "varies",
    "word_of",
]
