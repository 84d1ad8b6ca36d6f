"""A back end's program, kept in step with the weights that it uses."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from tatamu.backends import Engine, OnPause, Program
from tatamu.backends.program import GpuArray
from tatamu.errors import DataError
from tatamu.graph import Array, Graph
from tatamu.nn.weights import Changes, Version, Weight


class Executable:
    def __init__(self, graph: Graph, weights: Mapping[str, Weight], engine: Engine, batch: int):
        self._program = engine.build(graph, batch)
        self._weights = {name: weights[name] for name in graph.weights}
        self._held: dict[str, Version] = {}
        self._lock, self._checked = threading.RLock(), object()
        updated = (node.attrs["name"] for node in graph.updates)
        self._readers = {n: functools.partial(_read, self._program, self._lock, n) for n in updated}

    def __call__(self, inputs: Sequence[Array], on_pause: OnPause | None = None) -> list[Array]:
        if self._checked is not Changes.latest:
            self._catch_up()
        with self._lock:
            try:
                return self._program.run(inputs, on_pause)
            finally:
                for name in self._readers:
                    self._take_over(name)

    def _take_over(self, name: str) -> None:
        self._weights[name].version = self._held[name] = Version(self._readers[name])

    def _catch_up(self) -> None:
        checked = Changes.latest
        for name, weight in self._weights.items():
            if self._held.get(name) is not (version := weight.version):
                array = version.array()  # before this program's lock, as it may take another's
                with self._lock:
                    self._program.write(name, array)
                    self._held[name] = version
                    if name in self._readers:  # at once, so that the next reuses its memory
                        self._take_over(name)
        self._checked = checked


def _read(program: Program, lock: "threading.RLock", name: str) -> Array:
    with lock:
        return program.read(name)


def as_numbers(value: Any) -> Array:
    """An input as an array, or an error that says what is wrong with it."""
    if not isinstance(value, np.ndarray) and (
        isinstance(value, GpuArray) or hasattr(value, "__cuda_array_interface__")
    ):
        return cast(Array, value if isinstance(value, GpuArray) else GpuArray.of(value))
    try:
        array = np.asarray(value)
    except ValueError:
        raise DataError("Expected an array, but the rows of this input differ in size.") from None
    if array.dtype.kind not in "biuf":
        found = f"an array of {array.dtype}" if array.ndim else f"a {type(value).__name__}"
        raise DataError(f"Expected an array of real numbers but got {found}.")
    return array
