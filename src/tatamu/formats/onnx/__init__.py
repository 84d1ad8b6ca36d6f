"""ONNX, both ways. The `onnx` package is an extra, and is imported only when it is needed."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tatamu.errors import ModelFileError, SettingError, whole_number
from tatamu.formats.model import Model, Scores
from tatamu.formats.onnx import metadata
from tatamu.nn import Module


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise ModelFileError("ONNX files need the onnx package. Install it: pip install onnx")


def load_onnx(path: str | os.PathLike[str]) -> Module:
    """The file's network, which runs and trains like any other."""
    _require_onnx()
    from tatamu.formats.onnx.reading import read

    return read(Path(path))


def save_onnx(
    net: Module | Model, path: str | os.PathLike[str], input_shape: Sequence[Any] | None = None
) -> None:
    """With a free batch size. `input_shape` leaves out the batch; several inputs take a list.

    A classifier knows its input's shape, and adds its class names and preprocessing.
    """
    _require_onnx()
    from tatamu.formats.onnx.writing import write

    if isinstance(net, Model):
        if input_shape is not None and tuple(input_shape) != net.preprocessing.shape:
            raise SettingError(
                f"This classifier takes {net.preprocessing.shape}, not {input_shape}."
            )
        is_bare = net.temperature == 1 and not net.views
        network = net.network if is_bare else Scores(net.network, net.temperature, net.views)
        write(network, [net.preprocessing.shape], metadata.describe(net), Path(path))
    elif isinstance(net, Module) and input_shape:
        shapes = input_shape if isinstance(input_shape[0], Sequence) else [input_shape]
        sides = [tuple(whole_number("a side", side) for side in shape) for shape in shapes]
        write(net, sides, {}, Path(path))
    else:
        raise SettingError(
            "Pass a classifier, or a module and its input_shape, such as (3, 224, 224)."
        )
