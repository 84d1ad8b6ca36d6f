"""Arrays that outlive a run: what a network has learnt, and what an optimiser remembers."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tatamu.errors import ShapeError
from tatamu.graph import Array, Shape, show


class Changes:
    """`latest` is a new object after any weight or module has been changed. While it stays the
    same, a call need not look at them one by one."""

    latest = object()

    @classmethod
    def note(cls) -> None:
        cls.latest = object()


class Version:
    """One value of a weight, fetched when it is first needed.

    A training step keeps its weights packed in its own layout. It gives each a new version after
    every run, and nothing is unpacked unless someone else looks.
    """

    __slots__ = ("_source",)

    def __init__(self, source: Array | Callable[[], Array]) -> None:
        self._source = source

    def __reduce__(self) -> tuple[type, tuple[Array]]:
        return Version, (self.array(),)  # for `multiprocessing`, which cannot send a lambda

    def array(self) -> Array:
        source = self._source
        array = self._source = np.asarray(source() if callable(source) else source, np.float32)
        array.flags.writeable = False  # a change in place would not reach compiled programs
        return array


class Weight:
    frozen = False

    def __init__(self, data: ArrayLike) -> None:
        self.shape: Shape = np.shape(data)
        self.data = data

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        Changes.note()

    @classmethod
    def lazy(cls, shape: Shape, make: Callable[[], Array]) -> Self:
        """Saves making a value that is about to be replaced by a stored one."""
        weight = cls(0.0)
        weight.shape, weight.version = shape, Version(make)
        return weight

    @classmethod
    def owning(cls, array: Array) -> Self:
        """Saves copying an array that nobody else will change."""
        values = np.asarray(array, np.float32, order="C")
        return cls.lazy(values.shape, lambda: values)

    @property
    def data(self) -> Array:
        """The current value, read-only. Assign to `data` to change it."""
        return self.version.array()

    @data.setter
    def data(self, data: ArrayLike) -> None:
        array = np.array(data, np.float32, order="C")
        if array.shape != self.shape:
            raise ShapeError(f"Cannot put {show(array.shape)} in a weight of {show(self.shape)}.")
        self.version = Version(array)

    def stored(self) -> Array:
        """As it goes into a file."""
        return self.data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), version=Version(self.data))
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}{show(self.shape)}"
