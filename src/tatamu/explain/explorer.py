"""The inside of a network, as one page. `templates/explorer/` draws what `contents` gathers."""

import html
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tatamu.errors import SettingError, TatamuError
from tatamu.explain.pages import render
from tatamu.files import save

VIEWS = ("network", "layer", "workbench", "shift", "grad-cam")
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
