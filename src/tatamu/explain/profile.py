"""Where a network's time goes, kernel by kernel."""

from dataclasses import dataclass

import numpy as np

from tatamu.backends import Engine
from tatamu.errors import SettingError
from tatamu.graph import Shape
from tatamu.nn.module import Module, layer_graph
from tatamu.passes.lowering import lower

ROUNDS = 9


@dataclass(frozen=True)
class KernelTime:
    layers: tuple[str, ...]  # those that were fused into it
    algorithm: str
    seconds: float
    share_of_peak: float | None  # for a matrix product, by the multiply-adds that it really does


def profile(network: Module, input_shape: Shape, batch: int, engine: Engine) -> list[KernelTime]:
    from tatamu.backends.cpu import CpuProgram
    from tatamu.backends.cpu.peak import peak_multiply_adds

    traced = layer_graph(network, (batch, *input_shape))
    graph = lower(traced.graph)
    if not isinstance(program := engine.build(graph, batch), CpuProgram):
        raise SettingError("Only the CPU back end has kernels to profile.")
    for name in graph.weights:
        program.write(name, traced.trace.weights[name].data)
    images = np.random.default_rng(0).standard_normal((batch, *input_shape), np.float32)
    times = program.time_kernels([images], ROUNDS)
    peak = peak_multiply_adds(program.target) * program.threads
    rows = []
    for kernel, seconds in times.items():
        layers = dict.fromkeys(node.path for node in kernel.computed if node.path and node.inputs)
        algorithm = kernel.algorithm or kernel.first.op.replace("_", " ")
        share = kernel.multiply_adds(batch) / seconds / peak / program.target.speed(kernel.element)
        rows.append(KernelTime(tuple(layers), algorithm, seconds, share or None))
    return rows
