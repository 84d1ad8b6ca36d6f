"""What tatamu's pages share: each is one file, and all that is filled into it stays text."""

import base64
import functools
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from tatamu.graph import Array
from tatamu.progress import printable


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tatamu.explain"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["text"] = printable
    environment.filters["percent"] = lambda share: (
        "\N{EN DASH}" if share is None else f"{share:.1%}"
    )
    environment.filters["number"] = "{:,}".format
    return environment


def data_url(picture: Image.Image, file_format: str = "png") -> str:
    picture.save(content := io.BytesIO(), file_format)
    return f"data:image/{file_format};base64,{base64.b64encode(content.getvalue()).decode()}"


def packed(array: Array, dtype: str = "float32") -> dict[str, Any]:
    """For a page's script, with every bit of every number."""
    content = np.asarray(array).astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"type": dtype, "shape": array.shape, "base64": base64.b64encode(content).decode()}
