"""Recording what a `forward` method does, as a layer graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from tatamu.errors import SettingError, ShapeError
from tatamu.graph import Node
from tatamu.nn.weights import Weight
from tatamu.ops import Op

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _current.get


@dataclass
class Trace:
    names: Mapping[Weight, str] = field(default_factory=dict)
    paths: Mapping[int, str] = field(default_factory=dict)  # by the module's id
    weights: dict[str, Weight] = field(default_factory=dict)  # those that were used
    reads_size: bool = False  # if so, the graph may be right for this image size only
    _leaves: dict[Weight, Node] = field(default_factory=dict)
    _modules: list[object] = field(default_factory=list)  # whose `forward` is running

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def inside(self, module: object) -> Iterator[None]:
        self._modules.append(module)
        try:
            yield
        finally:
            self._modules.pop()

    def leaf(self, weight: Weight, op: str) -> Node:
        if weight not in self._leaves:
            name = self.names.get(weight, f"_unowned.{len(self._leaves)}")
            self.weights[name] = weight
            self._leaves[weight] = Node(op, (), weight.shape, {"name": name})
        return self._leaves[weight]

    def apply(self, op: Op, inputs: Sequence[Node], attrs: Mapping[str, Any]) -> Node:
        module = self._modules[-1] if self._modules else None
        path = self.paths.get(id(module), "")
        layer = str(module) if getattr(module, "is_layer", False) else op.name
        try:
            node = op(*inputs, **attrs)
            return replace(node, path=path) if path else node
        except ShapeError as error:
            who = f"Layer {path}, {layer}," if path else layer
            raise ShapeError(f"{who} {error}") from None
        except SettingError as error:
            who = f"Layer {path}, {layer}" if path else layer
            raise SettingError(f"{who}: {error}") from None


def note_size_read() -> None:
    if trace := current_trace():
        trace.reads_size = True
