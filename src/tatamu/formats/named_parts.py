"""What networks from files share: their parts come as dotted names, not as code."""

import itertools
import re

from tatamu.data.examples import some
from tatamu.errors import SettingError, ShapeError
from tatamu.nn.module import Module
from tatamu.nn.tensor import Buffer, Parameter
from tatamu.nn.weights import Weight

DEEPEST = 100  # modules within modules


class Part(Module):
    """Numbered parts can be reached as in the `Sequential` that they were."""

    def __getitem__(self, index: int) -> Module:
        return vars(self)[self._numbered(index)]

    def __setitem__(self, index: int, layer: Module) -> None:
        setattr(self, self._numbered(index), layer)

    def _numbered(self, index: int) -> str:
        names = sorted(name for name, _ in self.named_children())
        count = 1 + max((int(name) for name in names if name.isdecimal()), default=-1)
        if (name := str(index + count if index < 0 else index)) not in names:
            raise SettingError(f"This loaded module has no part {index}. It has {some(names)}.")
        return name

    __iter__ = None  # a file does not hold every layer, such as one that computes nothing


class NamedParts(Part):
    """Holds "layer1.0.weight" as attributes, so `net.layer1.freeze()` and `state_dict` work."""

    def make_path(self, path: str) -> Module:
        if path.count(".") >= DEEPEST:
            raise ValueError(f"the name {path!r} has too many parts")
        module: Module = self
        for name in path.split(".") if path else []:
            if not isinstance(vars(module).get(name), Module):
                _claim(module, name, Part())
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
