"""From a graph to its kernels: algorithms, then layouts, then fusion."""

from tatamu.backends.cpu.algorithms import choose_algorithms
from tatamu.backends.cpu.arrange import Arrangement, arrange
from tatamu.backends.cpu.jit import Function
from tatamu.backends.cpu.kernels.convolution import Convolution, InputGradient
from tatamu.backends.cpu.kernels.kernel import Kernel, Setting
from tatamu.backends.cpu.kernels.paired_gradient import PairedWeightGradient
from tatamu.backends.cpu.kernels.sparse import SparseDense
from tatamu.backends.cpu.kernels.sweep import Sweep
from tatamu.backends.cpu.kernels.weight_gradient import WeightGradient
from tatamu.backends.cpu.kernels.winograd import Winograd, WinogradFilters
from tatamu.backends.cpu.kernels.winograd_gradient import WinogradWeightGradient
from tatamu.backends.cpu.kernels.winograd_int16 import WinogradFiltersInt16, WinogradInt16
from tatamu.backends.cpu.targets import Target
from tatamu.graph import Graph
from tatamu.passes.fusion import fuse

KERNELS: dict[str, type[Kernel]] = {
    "direct_conv": Convolution,
    "direct_conv_input_grad": InputGradient,
    "direct_conv_weight_grad": WeightGradient,
    "winograd_filters": WinogradFilters,
    "winograd_conv": Winograd,
    "winograd_conv_weight_grad": WinogradWeightGradient,
    "winograd_filters_int16": WinogradFiltersInt16,
    "winograd_conv_int16": WinogradInt16,
    "direct_paired_conv_weight_grad": PairedWeightGradient,
    "sparse_dense": SparseDense,
}


def select_kernels(
    graph: Graph, target: Target, batch: int, precision: str = "float32"
) -> tuple[Arrangement, list[Kernel]]:
    arranged = arrange(choose_algorithms(graph, target, batch, precision), target.lanes)
    setting = Setting(target, batch, arranged.layouts, arranged.homes)
    groups = (
        group for group in fuse(arranged.graph, arranged) if group.members[0].op != "assembled"
    )
    return arranged, [KERNELS.get(group.members[0].op, Sweep)(group, setting) for group in groups]


def function_of(kernel: Kernel) -> Function:
    return Function(kernel.description(), kernel.PARAMETERS, kernel.write)
