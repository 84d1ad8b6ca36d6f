"""The inside of a network, as one page. `templates/explorer/` draws what is gathered here."""

import html
import json
import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tatamu.backends import Engine
from tatamu.data.pictures import as_picture
from tatamu.errors import SettingError, TatamuError
from tatamu.explain import grad_cam
from tatamu.explain.anatomy import Anatomy, is_map
from tatamu.explain.arithmetic import arithmetic
from tatamu.explain.exhibit import Exhibit
from tatamu.explain.favourites import favourites
from tatamu.explain.pages import data_url, packed, render
from tatamu.explain.shifts import shift_study
from tatamu.explain.summary import rows_of
from tatamu.files import save
from tatamu.formats.model import Model
from tatamu.graph import Array, Graph, Node
from tatamu.progress import printable
from tatamu.training.calibration import probabilities

VIEWS = ("network", "layer", "workbench", "shift", "grad-cam")
ROOM = 2_400_000  # numbers, which take 12.8 MB as text
MOST_HEAT_VALUES = 300_000
WORDS = Path(__file__).parent / "templates/explorer/words.json"


@dataclass(frozen=True, repr=False)
class Page:
    """It displays in a notebook. `view` picks a part of it, and `save` writes it."""

    contents: dict[str, Any]
    views: Sequence[str] = VIEWS
    language: str | None = None  # by default, the browser's

    def view(self, *views: str, language: str | None = None) -> "Page":
        if not set(views) <= set(VIEWS) or language not in (None, "en", "ja"):
            raise SettingError(f"The views are {', '.join(VIEWS)}, and the languages en and ja.")
        return replace(self, views=views or VIEWS, language=language)

    @property
    def html(self) -> str:
        shown = {"views": self.views, "language": self.language}
        words = json.loads(WORDS.read_bytes())
        return render("explorer/page.html", contents=self.contents | shown | {"words": words})

    def save(self, path: str | os.PathLike[str]) -> None:
        save(Path(path), self.html.encode(), TatamuError)

    def _repr_html_(self) -> str:
        """In a frame of its own, so that it and the notebook cannot disturb each other."""
        style = f"width: 100%; height: {min(900, 620 * len(self.views))}px; border: 0"
        page = html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def page_of(
    model: Model, image: Array, gallery: Array | None, engine: Engine, title: str, notes: list[str]
) -> Page:
    """The images are preprocessed. `notes` are keys of the page's words."""
    anatomy = Anatomy.of(model.network, image.shape)
    exhibit = Exhibit(anatomy, engine, ROOM if gallery is None else ROOM * 2 // 3)
    values, scores = exhibit.run(image)
    layers = _layers(exhibit, values)
    contents = {
        "title": printable(title),
        "notes": notes,
        "picture": _picture(model, image),
        "parameters": model.network.parameter_count(),
        "classes": [printable(name) for name in model.classes],
        "layers": list(layers.values()),
        "scores": anatomy.scores and anatomy.layers.index(anatomy.scores),
        "chances": anatomy.scores and packed(probabilities(scores[None], model.temperature)[0]),
        "shifts": shift_study(exhibit, image, model.temperature),
        "heat": _heat(model, anatomy, image, scores, engine),
        "gallery": None,
    }
    if gallery is not None:
        used: set[int] = set()
        for node, patches in favourites(exhibit, gallery).items():
            layers[node]["favourites"] = packed(patches)
            used.update(patches[..., 0].astype(int).ravel().tolist())
        pictures = {number: _picture(model, gallery[number], is_exact=False) for number in used}
        contents["gallery"] = {"count": len(gallery), "pictures": pictures}
    return Page(contents)


def _layers(exhibit: Exhibit, values: dict[Node, Array]) -> dict[Node, dict[str, Any]]:
    rows, numbers = rows_of(exhibit.anatomy.graph), {n: i for i, n in enumerate(exhibit.shown)}

    def described(node: Node) -> dict[str, Any]:
        fixed = Graph((), tuple(x for x in node.inputs if x not in numbers)).nodes
        row = rows[node]
        return {
            "name": printable(node.path),
            "op": node.op,
            "shape": row.shape,
            "isMap": is_map(node),
            "inputs": [numbers[x] for x in node.inputs if x in numbers],
            "parameters": sum(rows[x].parameters for x in (node, *fixed)),
            "multiplyAdds": row.multiply_adds,
            "field": row.fields and [astuple(field) for field in row.fields],
            "values": packed(values[node]),
            **arithmetic(node, exhibit, values),
        }

    return {node: described(node) for node in exhibit.shown}


def _picture(model: Model, image: Array, is_exact: bool = True) -> str:
    picture = as_picture(model.preprocessing.restored(image))
    return data_url(picture, "png" if is_exact or max(picture.size) <= 48 else "jpeg")


def _heat(
    model: Model, anatomy: Anatomy, image: Array, scores: Array, engine: Engine
) -> dict[str, Any] | None:
    """For every class, or as many of the likeliest as there is room for."""
    if anatomy.scores is None or (layer := grad_cam.last_maps(anatomy)) is None:
        return None
    if any(node.op == "quantise" for node in anatomy.layers):  # which has no gradient
        return None
    most = max(1, MOST_HEAT_VALUES // (layer.shape[2] * layer.shape[3]))
    classes = np.argsort(-scores, kind="stable")[:most].tolist()
    at_once = min(len(classes), 50)
    heat = grad_cam.GradCam(model.network, image.shape, engine, None, at_once)(image, classes)[1]
    peaks = heat.max((1, 2), keepdims=True)
    return {
        "layer": anatomy.layers.index(layer),
        "classes": classes,
        "maps": packed(np.nan_to_num(255 * heat / np.where(peaks > 0, peaks, 1)).round(), "uint8"),
        "ramp": grad_cam.RAMP,
        "opacity": grad_cam.OPACITY,
    }
