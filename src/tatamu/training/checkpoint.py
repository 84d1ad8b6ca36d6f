"""A checkpoint is a model file that also holds the run's progress. Being one file, its weights and
its optimiser's state are always of the same epoch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tatamu.backends import Engine
from tatamu.data.splitting import NO_PAST, Past
from tatamu.formats.checks import fields_for, typed
from tatamu.formats.model import Model
from tatamu.formats.model_file import model_from, reading, save_model
from tatamu.training.loop import Epoch, Progress
from tatamu.training.opinions import ANSWER
from tatamu.training.recipe import Recipe

SLOT, OPINIONS = "#optimizer/", "#opinions"


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    progress: Progress
    settings: Mapping[str, Any]
    data_checksum: int
    before: Past = NO_PAST  # from which a resumed run divides its photos in the same way
    after: Past = NO_PAST  # from which a later run does


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    progress = checkpoint.progress
    run = {
        "settings": checkpoint.settings,
        "data_checksum": checkpoint.data_checksum,
        "before": vars(checkpoint.before),
        "after": vars(checkpoint.after),
        "frozen": progress.frozen,
        "history": [asdict(epoch) for epoch in progress.history],
    }
    arrays = {SLOT + name: array for name, array in progress.optimizer.items()}
    if progress.opinions is not None:
        arrays[OPINIONS] = progress.opinions
    save_model(checkpoint.model, path, {"run": run}, arrays, with_checksum=True)


def load_checkpoint(path: Path) -> Checkpoint:
    with reading(path) as (description, arrays):
        run = description["run"]
        progress = Progress(
            list(typed("frozen", run["frozen"], tuple[str, ...])),
            [Epoch(**fields_for(Epoch, figures)) for figures in run["history"]],
            {name.removeprefix(SLOT): x for name, x in arrays.items() if name.startswith(SLOT)},
            arrays.get(OPINIONS),
        )
        model, checksum = model_from(description, arrays), run["data_checksum"]
        checkpoint = Checkpoint(
            model,
            progress,
            run["settings"],
            typed("data_checksum", checksum, int),
            _past_from(run.get("before", {})),
            _past_from(run.get("after", {"has_gaps": True})),
        )
        _check_progress(checkpoint, _recipe_of(checkpoint))
        return checkpoint


def _past_from(values: Mapping[str, Any]) -> Past:
    past = Past(**fields_for(Past, values))
    if not all(0 <= fingerprint < 2**64 for fingerprint in past.trained + past.validated):
        raise ValueError("a photo's fingerprint is out of range")
    return past


def given_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What the user chose, from stored settings."""
    given = settings["given"]
    Recipe(**fields_for(Recipe, given)), Engine(**fields_for(Engine, given))
    for name, kind in ("model", str), ("pretrained", bool | str), ("size", int):
        typed(name, given.get(name), kind | None)
    return dict(given)


def _recipe_of(checkpoint: Checkpoint) -> Recipe:
    settings = checkpoint.settings
    recipe = Recipe(**fields_for(Recipe, settings))
    if not (
        given_options(settings).items() <= settings.items()
        and 0 <= recipe.label_smoothing <= 1
        and 0 <= recipe.validation_share < 1
        and 0 <= recipe.shift <= max(checkpoint.model.preprocessing.shape)
    ):
        raise ValueError("its settings are out of range, or contradict each other")
    return recipe


def _check_progress(checkpoint: Checkpoint, recipe: Recipe) -> None:
    model, progress = checkpoint.model, checkpoint.progress
    numbers = [epoch.epoch for epoch in progress.history]
    if numbers != list(range(1, min(len(numbers), recipe.epochs) + 1)):
        raise ValueError(f"its history has the epochs {numbers} of {recipe.epochs}")
    if unknown := set(progress.frozen) - dict(model.network.named_weights()).keys():
        raise ValueError(f"it has no weight {min(unknown)!r} to keep frozen")

    optimizer = recipe.optimizer(model.network, recipe.epochs)
    shapes = {
        f"{name}/{slot}": parameter.shape
        for name, parameter in model.network.named_parameters()
        for slot in optimizer.slot_names(optimizer.group_of(parameter) or {})
    }
    for name, array in progress.optimizer.items():
        if array.shape != shapes.get(name):
            raise ValueError(f"{SLOT}{name} does not fit its network and optimiser")
    if (opinions := progress.opinions) is not None and not (
        opinions.shape[1:] == (3,)
        and np.isin(np.nan_to_num(opinions[:, ANSWER]), range(len(model.classes))).all()
    ):
        raise ValueError(f"{OPINIONS} does not fit its classes")
