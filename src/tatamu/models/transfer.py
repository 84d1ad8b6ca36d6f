"""Pretrained networks, made ready for new classes."""

import math

from tatamu import nn
from tatamu.graph import Shape
from tatamu.nn import functional as F
from tatamu.nn.module import layer_graph
from tatamu.nn.tensor import Result

TAPPED_BLOCKS = 4
EARLY = 16  # a layer is early while its maps are over 1/16 of the picture's side


class TappedResNet(nn.Module):
    """A ResNet whose last layer sees the mean and the maximum of each of its last few blocks.

    The very last block is specialised to ImageNet's classes. Those before it still hold the
    textures and colours by which other classes differ.
    """

    def __init__(self, resnet: nn.Module, classes: int, input_shape: Shape) -> None:
        for name, layer in list(resnet.named_children())[:-3]:  # all but avgpool, flatten and fc
            setattr(self, name, layer)
        self.fc: nn.Module = nn.Identity()
        features = layer_graph(self, (1, *input_shape)).graph.outputs[0].shape[1]
        self.fc = nn.Linear(features, classes, seed=0)

    def forward(self, x: nn.Tensor) -> Result:
        *layers, head = (layer for _, layer in self.named_children())
        blocks = []
        for layer in layers:
            for block in layer if isinstance(layer, nn.Sequential) else [layer]:
                blocks.append(x := block(x))
        pooled = [(y.mean((2, 3)), y.amax((2, 3))) for y in blocks[-TAPPED_BLOCKS:]]
        return head(F.cat([vector for pair in pooled for vector in pair], dim=1))


def input_channels(network: nn.Module) -> int:
    """Those of its first filters. A network with none is taken to want RGB."""
    return next((p.shape[1] for p in network.parameters() if len(p.shape) == 4), 3)


def kept_in_fine_tuning(network: nn.Module, input_shape: Shape) -> set[str]:
    """The names of the early layers' weights, which serve any photo, and of all stored statistics,
    which small batches would only blur."""
    graph = layer_graph(network, (1, *input_shape)).graph
    side = math.ceil(input_shape[1] / EARLY)
    early = (node for node in graph.nodes if len(node.shape) == 4 and node.shape[2] > side)
    kept = {x for node in early for x in node.inputs}
    return {name for name, x in graph.weights.items() if x.op == "buffer" or x in kept}
