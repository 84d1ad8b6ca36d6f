"""What networks from files share: their parts come as dotted names, not as code."""

import itertools
import re

from tatamu.errors import ShapeError
from tatamu.nn.module import Module
from tatamu.nn.tensor import Buffer, Parameter
from tatamu.nn.weights import Weight

DEEPEST = 100  # modules within modules


class NamedParts(Module):
    """Holds "layer1.0.weight" as attributes, so `net.layer1.freeze()` and `state_dict` work."""

    def make_path(self, path: str) -> Module:
        if path.count(".") >= DEEPEST:
            raise ValueError(f"the name {path!r} has too many parts")
        module: Module = self
        for name in path.split(".") if path else []:
            if not isinstance(vars(module).get(name), Module):
                _claim(module, name, Module())
            module = vars(module)[name]
        return module

    def attach(self, name: str, weight: Weight) -> None:
        path, _, last = name.rpartition(".")
        _claim(self.make_path(path), last, weight)

    def attach_near(self, name: str, weight: Weight) -> str:
        """Under that name if it is free, or else one like it. Gives the name."""
        flat = "w_" + re.sub(r"\W", "_", name)
        for candidate in itertools.chain([name], (f"{flat}_{n}" for n in itertools.count())):
            try:
                self.attach(candidate, weight)
                break
            except ValueError:
                continue
        return candidate

    def part_at(self, path: str) -> object:
        """Looked up at each trace, so that a part may be replaced with one like it."""
        part: object = self
        for name in path.split(".") if path else []:
            part = getattr(part, name, None)
        return part

    def weight_at(self, name: str) -> Parameter | Buffer:
        if not isinstance(weight := self.part_at(name), Parameter | Buffer):
            raise ShapeError(f"This network needs the weight {name}, which has been removed.")
        return weight


def _claim(module: Module, name: str, part: Module | Weight) -> None:
    if not name or hasattr(module, name):
        raise ValueError(f"the name {name!r} cannot be used")
    setattr(module, name, part)
