"""Networks, and the layers that they are made of."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from tatamu.backends import Engine
from tatamu.errors import SettingError, ShapeError, TatamuError
from tatamu.graph import Array, Graph, Shape, show
from tatamu.nn import habits
from tatamu.nn.executable import Executable, as_numbers
from tatamu.nn.labels import label_check
from tatamu.nn.specialise import Specialiser, Traced, record
from tatamu.nn.tensor import Parameter, Result
from tatamu.nn.tracing import Trace, current_trace
from tatamu.nn.weights import Changes, Weight
from tatamu.passes.lowering import lower


class Module:
    """Subclass it, keep layers and `Parameter`s as attributes, and write `forward`.

    Calling it on arrays always infers; only a step from `compile_step` trains. `forward` runs once
    for each shape, to be traced, and again after an attribute has been assigned.
    """

    is_layer = False  # if so, an error in it is put down to the module and not to one operator
    trained_on: Any = None  # with pretrained weights, the `Preprocessing` that they expect
    _edits = 0
    _inference: Inference | None = None

    forward: Callable[..., Result]

    def __call__(self, *inputs: Any) -> Result:
        if not hasattr(self, "forward"):
            raise TatamuError(f"{type(self).__name__} needs a forward method.")
        if trace := current_trace():
            with trace.inside(self):
                return self.forward(*inputs)
        if self._inference is None:
            vars(self)["_inference"] = Inference(self, Engine())
        return vars(self)["_inference"](*inputs)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Weight) and isinstance(value, np.ndarray):
            raise TatamuError(f"{name} is a weight: assign the array to {name}.data instead.")
        if self.is_layer and name == "training":
            raise SettingError("A layer has no mode. Use freeze(), or F.batch_norm(training=).")
        super().__setattr__(name, value)
        vars(self)["_edits"] = self._edits + 1
        Changes.note()

    if not TYPE_CHECKING:  # which would let any name pass

        def __getattr__(self, name: str) -> NoReturn:
            habits.missing(type(self).__name__, name, habits.ON_MODULES)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inference": None}

    def _parts(self) -> Iterator[tuple[str, Any]]:
        """The modules and weights that it holds itself, also in lists and dicts."""
        for name, value in list(vars(self).items()):
            yield from _parts_of(name, value)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, part) for name, part in self._parts() if isinstance(part, Module))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """Itself and all below it. One that is held twice comes once, by its first name."""
        seen, waiting = set(), [("", self)]
        while waiting:
            path, module = waiting.pop()
            if id(module) not in seen:
                seen.add(id(module))
                yield path, module
                waiting += reversed([(_join(path, n), m) for n, m in module.named_children()])

    def named_weights(self) -> Iterator[tuple[str, Weight]]:
        """Parameters and buffers."""
        names: dict[Weight, str] = {}
        for path, module in self.named_modules():
            for name, part in module._parts():
                if isinstance(part, Weight):
                    names.setdefault(part, _join(path, name))
        return ((name, weight) for weight, name in names.items())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return ((name, w) for name, w in self.named_weights() if isinstance(w, Parameter))

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def parameter_count(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters())

    def state_dict(self) -> dict[str, Array]:
        """Copies of all weights, by name."""
        return {name: weight.data.copy() for name, weight in self.named_weights()}

    def load_state_dict(self, arrays: Mapping[str, Any], strict: bool = True) -> None:
        """Changes all of the weights or, on an error, none."""
        if isinstance(arrays, str | os.PathLike):
            raise SettingError("Read the file first, with safetensors.numpy.load_file.")
        weights = dict(self.named_weights())
        absent = (name for name in weights if name not in arrays)
        missing = [name for name in absent if not name.endswith("num_batches_tracked")]
        unknown = [name for name in arrays if name not in weights and not self._has_weight(name)]
        if strict and (missing or unknown):
            raise SettingError(
                f"These weights are not this network's. Missing: {_some(missing)}."
                f" Unknown: {_some(unknown)}. Pass strict=False to load those that match."
            )
        given = {name: as_numbers(arrays[name]) for name in weights if name in arrays}
        for name, array in given.items():
            if array.shape != weights[name].shape:
                raise ShapeError(
                    f"{name} is {show(weights[name].shape)} in this network, but"
                    f" {show(array.shape)} in the given weights. Build it with the same sizes."
                )
        for name, array in given.items():
            weights[name].data = array

    def _has_weight(self, name: str) -> bool:
        """Also by the second name of a module that is held twice, which PyTorch lists."""
        return any(
            name == own
            if isinstance(part, Weight)
            else name.startswith(f"{own}.") and part._has_weight(name[len(own) + 1 :])
            for own, part in self._parts()
        )

    def freeze(self, frozen: bool = True) -> Self:
        """Training leaves a frozen module exactly as it is, and uses its stored statistics."""
        for _, weight in self.named_weights():
            weight.frozen = frozen
        return self

    def unfreeze(self) -> Self:
        return self.freeze(False)

    def __repr__(self) -> str:
        lines = [f"{name}={child!r}," for name, child in self.named_children()]
        inside = "\n".join(lines).replace("\n", "\n    ")
        return type(self).__name__ + (f"(\n    {inside}\n)" if lines else "()")


def _parts_of(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Module | Weight):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts_of(f"{name}.{key}", item)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return (", ".join(names[:4]) or "none") + more


def trace_of(module: Module) -> Trace:
    """An empty trace that knows the names of the module's parts."""
    return Trace(
        names={weight: name for name, weight in module.named_weights()},
        paths={id(part): path for path, part in module.named_modules()},
    )


def layer_graph(module: Module, *shapes: Shape) -> Traced:
    return record(module, shapes, trace_of(module))


class Watch:
    """Tells whether a module has been edited in a way that would change its graph."""

    def __init__(self, module: Module) -> None:
        self._modules = [part for _, part in module.named_modules()]
        self._weights = [weight for _, weight in module.named_weights()]
        values = (value for part in self._modules for value in vars(part).values())
        self._collections = [value for value in values if isinstance(value, list | dict)]
        self.reset()

    def _settings(self) -> list[int]:
        return [module._edits for module in self._modules] + [w.frozen for w in self._weights]

    def _contents(self) -> list[list[int]]:
        return [list(map(id, c.values() if isinstance(c, dict) else c)) for c in self._collections]

    def reset(self) -> None:
        self._checked, self._seen = Changes.latest, (self._settings(), self._contents())

    def has_changed(self) -> bool:
        if self._checked is not (latest := Changes.latest):
            if self._settings() != self._seen[0]:
                return True
            self._checked = latest
        return bool(self._collections) and self._contents() != self._seen[1]


class Inference:
    """A network's forward pass, compiled on first use."""

    def __init__(self, module: Module, engine: Engine) -> None:
        self._module, self._engine = module, engine
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs = Specialiser(lambda shapes: layer_graph(self._module, *shapes), self._build)
        self._watch = Watch(self._module)

    def _build(self, traced: Traced, batch: int) -> Callable[[list[Array]], Any]:
        self._watch.reset()  # `forward` may itself have assigned attributes
        check = label_check(traced.graph)
        results = traced.graph.outputs
        empty = [(number, x.shape) for number, x in enumerate(results) if 0 in x.shape]
        graph = lower(Graph(traced.graph.inputs, tuple(x for x in results if 0 not in x.shape)))
        executable = Executable(graph, traced.trace.weights, self._engine, batch)

        def run(arrays: list[Array]) -> Any:
            check(arrays)
            outputs = executable(arrays)
            for number, shape in empty:
                outputs.insert(number, np.empty(shape, np.float32))
            return tuple(outputs) if traced.gives_tuple else outputs[0]

        return run

    def __call__(self, *inputs: Any) -> Any:
        if self._watch.has_changed():
            self._start_afresh()
        arrays = [as_numbers(value) for value in inputs]
        return self._programs.for_inputs(arrays)(arrays)
