"""The dense layers at the end of the early networks."""

from tatamu import nn
from tatamu.graph import Shape, size_of
from tatamu.nn.module import layer_graph


def output_size(features: nn.Module, input_shape: Shape) -> int:
    """How many numbers `features` gives for one image."""
    return size_of(layer_graph(features, (1, *input_shape)).graph.outputs[0].shape)


def dense_head(inputs: int, classes: int) -> nn.Module:
    # fmt: off
    return nn.Sequential(
        nn.Linear(inputs, 4096), nn.ReLU(), nn.Dropout(),
        nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout(),
        nn.Linear(4096, classes),
    )
    # fmt: on
