"""The back end for NVIDIA GPUs: kernels in Triton, with CuPy for memory and launching.

Read it in this order: `dsl` (the kernel language), `tiles`, `sweep` and `product` (the kernels),
then `selection` and `program` (from a graph to one CUDA graph).
"""

from tatamu.backends.cuda.gpu import find_gpu
from tatamu.backends.cuda.program import CudaProgram

__all__ = ["CudaProgram", "find_gpu"]
