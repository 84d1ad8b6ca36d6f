"""What the readers ask of a file, any part of which may be damaged."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from tatamu.data.examples import class_names
from tatamu.data.preprocessing import Preprocessing
from tatamu.errors import ModelFileError

LONGEST_CAUSE = 400
LARGEST_FLOAT = 3.5e38  # just past float32's
PICKLES = (".pt", ".pth", ".bin", ".ckpt")
NO_PICKLES = (
    "tatamu never opens PyTorch's pickles: convert the weights with safetensors.torch.save_file."
)


def cause_of(error: object) -> str:
    """In one short line, although it may quote the file."""
    text = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    text, half = " ".join(text.split()).rstrip("."), LONGEST_CAUSE // 2
    return text if len(text) <= LONGEST_CAUSE else f"{text[:half]} ... {text[-half:]}"


@contextmanager
def blaming(verdict: str, fix: str) -> Iterator[None]:
    """Values from a file can make the code that takes them raise anything."""
    try:
        yield
    except (ModelFileError, MemoryError):
        raise
    except Exception as error:
        raise ModelFileError(f"{verdict}: {cause_of(error)}. {fix}") from None


def tuples(value: Any) -> Any:
    """JSON's lists as the tuples that they were."""
    if isinstance(value, dict):
        return {key: tuples(item) for key, item in value.items()}
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def typed(name: str, value: Any, kind: Any) -> Any:
    """A value from JSON, if it is of that type."""
    if not _is_of(value := tuples(value), kind):
        raise TypeError(f"{name} cannot be {value!r}")
    return value


def fields_for(record: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that are fields of a dataclass."""
    kinds = get_type_hints(record)
    return {name: typed(name, x, kinds[name]) for name, x in values.items() if name in kinds}


def _is_of(value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_is_of(value, each) for each in get_args(kind))
    if get_origin(kind) is tuple:
        return isinstance(value, tuple) and all(_is_of(x, get_args(kind)[0]) for x in value)
    if kind is float:
        return isinstance(value, int | float) and abs(value) < LARGEST_FLOAT
    return isinstance(value, int) and value in (0, 1) if kind is bool else isinstance(value, kind)


def classes_from(names: Any) -> tuple[str, ...]:
    return class_names(typed("classes", names, tuple[str, ...]))


def preprocessing_from(values: Mapping[str, Any]) -> Preprocessing:
    steps = Preprocessing(**values | fields_for(Preprocessing, values))  # type: ignore[operator]
    if min(steps.std) < 1e-30 or max(map(abs, steps.mean + steps.std)) > 1e30:
        raise ValueError("its mean or std is out of range")
    return steps
