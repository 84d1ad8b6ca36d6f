"""The folder that a run writes to. It is never another run's."""

import csv
import dataclasses
import io
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tatamu.errors import TrainingError
from tatamu.files import write_whole
from tatamu.formats.model_file import Model, save_model
from tatamu.training.loop import Epoch

MODEL, METRICS, SETTINGS = "model.safetensors", "metrics.csv", "settings.json"


def unused_folder(parent: Path, name: str) -> Path:
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(parent / n for n in itertools.chain([name], numbered) if not (parent / n).exists())


@contextmanager
def claimed(folder: Path, settings: Mapping[str, Any]) -> Iterator[None]:
    """Creating the settings file is the claim. A run that leaves no model gives it up again."""
    is_new = not folder.exists()
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if (folder / MODEL).exists() or (folder / METRICS).exists():
                raise FileExistsError
            (folder / SETTINGS).touch(exist_ok=False)
        except FileExistsError:
            raise TrainingError(
                f"{folder} holds another run. Choose another folder, or delete that one."
            ) from None
    try:
        with _writing(folder):
            write_whole(folder / SETTINGS, json.dumps(settings, indent=2).encode() + b"\n")
        yield
    finally:
        if not (folder / MODEL).exists():
            with suppress(OSError):
                (folder / SETTINGS).unlink()
                if is_new:
                    folder.rmdir()


def save_epoch(folder: Path, model: Model, history: Sequence[Epoch]) -> None:
    save_model(model, folder / MODEL)
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(Epoch))
    writer.writerows([x and round(x, 6) for x in dataclasses.astuple(epoch)] for epoch in history)
    with _writing(folder):
        write_whole(folder / METRICS, table.getvalue().encode())


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TrainingError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
