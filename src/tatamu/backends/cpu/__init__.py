"""The CPU back end: kernels written in Python, compiled by LLVM for this machine and these shapes.

Read it in this order: `dsl` (the kernel language), `layout` (how arrays lie in memory), `kernels`,
then `arrange`, `plan` and `scheduler` (from a graph to one native call).
"""

from tatamu.backends.cpu.program import CpuProgram
from tatamu.backends.cpu.targets import find_target

__all__ = ["CpuProgram", "find_target"]
