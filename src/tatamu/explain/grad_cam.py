"""Grad-CAM (Selvaraju et al., 2017): where in a picture the evidence for a class lies.

Each of a late layer's maps is weighted by the mean gradient of the class's score over that map.
Their sum, where it is positive, is the heat.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from tatamu.backends import Engine
from tatamu.data.examples import some
from tatamu.errors import SettingError, ShapeError
from tatamu.explain.anatomy import Anatomy
from tatamu.graph import BATCH, Array, Graph, Node, Shape, show
from tatamu.nn import Module
from tatamu.ops.elementwise import mul
from tatamu.ops.reduction import mean, total
from tatamu.passes.autodiff import backward
from tatamu.passes.lowering import lower

# From cold to hot. Brightness rises all the way, so it reads the same to every eye.
RAMP = ((20, 16, 60), (110, 30, 120), (205, 70, 70), (250, 160, 30), (255, 250, 170))
OPACITY = 0.55


def last_maps(anatomy: Anatomy, layer: str | None = None) -> Node | None:
    """The end of the module `layer`. By default, that of the last convolution's block."""
    maps = _maps_behind_scores(anatomy)[::-1]
    if layer is not None:
        return next((n for n in maps if f"{n.path}.".startswith(f"{layer}.")), None)
    if (convolution := next((n for n in maps if n.op == "conv2d"), None)) is None:
        return None
    after = {n for n in anatomy.downstream(convolution) if "pool" not in n.op}
    return next(n for n in maps if n in after and n.shape[2:] == convolution.shape[2:])


def _maps_behind_scores(anatomy: Anatomy) -> list[Node]:
    behind = set(Graph((), (anatomy.scores,)).nodes if anatomy.scores else ())
    maps = (n for n in anatomy.layers[1:] if len(n.shape) == 4 and n.shape[2:] != (1, 1))
    return [n for n in maps if n in behind]


class GradCam:
    """The network is cut at the layer. The first part runs once, and the rest for many classes."""

    def __init__(
        self, network: Module, shape: Shape, engine: Engine, layer: str | None, at_once: int = 1
    ) -> None:
        one, many = Anatomy.of(network, shape), Anatomy.of(network, shape, at_once)
        cut, self._at_once = _chosen(one, layer), at_once
        assert one.scores is not None and many.scores is not None
        self._score_shape = many.scores.shape
        outputs = (one.scores, *_crossing(one, cut))
        self._front = one.compiled(Graph(one.graph.inputs, outputs), engine)
        self._back = many.compiled(_slopes(many, _crossing(many, _chosen(many, layer))), engine)

    def __call__(self, image: Array, classes: Sequence[int] | None = None) -> tuple[Array, Array]:
        """The scores, and the heat for each of `classes` or else for the best one."""
        scores, *crossing = self._front([image[None]])
        repeated = [array.repeat(self._at_once, 0) for array in crossing]
        wanted, weights = np.array([scores.argmax()] if classes is None else classes), []
        for start in range(0, len(wanted), self._at_once):
            part = np.resize(wanted[start : start + self._at_once], self._at_once)
            picks = (part[:, None] == np.arange(scores.size)).reshape(self._score_shape)
            weights += self._back([*repeated, picks])
        heat = np.einsum("kc,chw->khw", np.concatenate(weights)[: len(wanted)], crossing[0][0])
        return scores.ravel(), heat.clip(0)


def _chosen(anatomy: Anatomy, layer: str | None) -> Node:
    if anatomy.scores is None:
        found = show((BATCH, *anatomy.graph.outputs[0].shape[1:]))
        raise ShapeError(f"Grad-CAM needs scores as (N, classes), but the network gives {found}.")
    if isinstance(layer, Module):
        raise SettingError('layer takes the name of a module, such as "conv2", not the module.')
    if (node := last_maps(anatomy, layer)) is None:
        lacking = "convolution" if layer is None else f"layer {layer!r}"
        names = dict.fromkeys(n.path for n in _maps_behind_scores(anatomy)[::-1] if n.path)
        others = f" From the end, these have: {some(list(names))}." if names else ""
        raise SettingError(
            f"Grad-CAM needs feature maps, but there is no {lacking} that has any.{others}"
        )
    return node


def _crossing(anatomy: Anatomy, layer: Node) -> list[Node]:
    """The layer, and whatever else comes from before it and is read after it."""
    after = anatomy.downstream(layer)
    before = set(anatomy.layers).difference(after)
    return [layer, *dict.fromkeys(x for node in after[1:] for x in node.inputs if x in before)]


def _slopes(anatomy: Anatomy, crossing: Sequence[Node]) -> Graph:
    """From the crossing values and a pick among the scores, to the first one's mean gradients."""
    assert anatomy.scores is not None
    new = {node: Node("input", (), node.shape) for node in crossing}
    for node in anatomy.downstream(crossing[0])[1:]:
        new[node] = replace(node, inputs=tuple(new.get(x, x) for x in node.inputs))
    picks = Node("input", (), anatomy.scores.shape)
    inputs = (*(new[node] for node in crossing), picks)
    graph = lower(Graph(inputs, (total(mul(new[anatomy.scores], picks)),)))
    gradient = dict(backward(graph.outputs[0], graph.inputs[:1])).get(graph.inputs[0])
    if gradient is None:
        raise SettingError(
            "Grad-CAM needs gradients, which a quantised model lacks. Use its original."
        )
    return Graph(graph.inputs, (mean(gradient, dim=(2, 3)),))


@dataclass(frozen=True, eq=False)
class Explanation:
    label: str
    probability: float
    heat: Array = field(repr=False)  # (H, W) at the layer's own size, not scaled
    seen: Image.Image = field(repr=False)  # the part of the picture that the heat covers

    @property
    def picture(self) -> Image.Image:
        """The heat over the picture."""
        shares = (self.heat / (self.heat.max() or 1)).astype(np.float32)
        smooth = Image.fromarray(shares).resize(self.seen.size, Image.Resampling.BILINEAR)
        stops = np.linspace(0, 255, len(RAMP))
        palette = np.array([np.interp(range(256), stops, part) for part in zip(*RAMP, strict=True)])
        colours = Image.fromarray((np.asarray(smooth) * 255).astype(np.uint8))
        colours.putpalette(palette.T.astype(np.uint8).tobytes())
        return Image.blend(self.seen.convert("L").convert("RGB"), colours.convert("RGB"), OPACITY)

    def png(self) -> bytes:
        self.picture.save(content := io.BytesIO(), "png", compress_level=1)
        return content.getvalue()

    _repr_png_ = png
