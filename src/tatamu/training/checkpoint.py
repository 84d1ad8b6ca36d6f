"""A checkpoint is a model file that also holds the run's progress. Being one file, its weights and
its optimiser's state are always of the same epoch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tatamu.formats.model import Model
from tatamu.formats.model_file import model_from, reading, save_model
from tatamu.training.loop import Epoch, Progress

SLOT, OPINIONS = "#optimizer/", "#opinions"


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    progress: Progress
    settings: Mapping[str, Any]
    data_checksum: int


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    progress = checkpoint.progress
    run = {
        "settings": checkpoint.settings,
        "data_checksum": checkpoint.data_checksum,
        "frozen": progress.frozen,
        "history": [asdict(epoch) for epoch in progress.history],
    }
    arrays = {SLOT + name: array for name, array in progress.optimizer.items()}
    if progress.opinions is not None:
        arrays[OPINIONS] = progress.opinions
    save_model(checkpoint.model, path, {"run": run}, arrays)


def load_checkpoint(path: Path) -> Checkpoint:
    with reading(path) as (description, arrays):
        run = description["run"]
        progress = Progress(
            list(run["frozen"]),
            [Epoch(**figures) for figures in run["history"]],
            {name.removeprefix(SLOT): x for name, x in arrays.items() if name.startswith(SLOT)},
            arrays.get(OPINIONS),
        )
        model = model_from(description, arrays)
        return Checkpoint(model, progress, dict(run["settings"]), run["data_checksum"])
