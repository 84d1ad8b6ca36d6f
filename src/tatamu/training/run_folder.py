"""The folder that a run writes to. It is never another run's."""

import csv
import dataclasses
import errno
import io
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tatamu.data.splitting import Past
from tatamu.errors import ModelFileError, TrainingError
from tatamu.files import DRAFTS, save
from tatamu.formats.model_file import save_model
from tatamu.progress import Reporter
from tatamu.training.checkpoint import Checkpoint, given_options, load_checkpoint, save_checkpoint
from tatamu.training.loop import Epoch

MODEL, CHECKPOINT = "model.safetensors", "checkpoint.safetensors"
METRICS, SETTINGS, REPORT, LOCK = "metrics.csv", "settings.json", "report.html", ".tatamu.lock"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def default_folder(parent: Path, name: str, resume: bool) -> Path:
    """The first of NAME, NAME-2, ... that is free or, to resume, the last that is not."""
    folders = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    for folder, following in itertools.pairwise(folders):
        if not (following if resume else folder).exists():
            break
    return folder


def past_of(model: Path) -> Past:
    """For a run's folder or the model in it. A model file alone tells nothing of its photos."""
    folder = model.parent if model.name in (MODEL, CHECKPOINT) else model
    try:
        return load_checkpoint(folder / CHECKPOINT).after
    except ModelFileError:
        return Past(has_gaps=True)


def was_trained_on(model: Path, data: Path) -> bool:
    """Whether the settings of the model's run name that data."""
    folder = model.parent if model.name == MODEL else model
    try:
        return data.samefile(json.loads((folder / SETTINGS).read_bytes())["data"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


class RunFolder:
    """Only one process at a time has it. A failed run that leaves no model gives it up again,
    unless all that it lacked was room on the disk."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path, self._resume = path, resume
        self.checkpoint: Checkpoint | None = None
        self.settings: Mapping[str, Any] = {}  # of the run to resume

    @property
    def given(self) -> dict[str, Any]:
        """The options that the run to resume was given."""
        return dict(self.settings.get("given", {}))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        import filelock

        with ExitStack() as stack:
            try:
                new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
                self.path.mkdir(parents=True, exist_ok=True)
                stack.callback(_remove_if_empty, new)  # last: Windows cannot delete a held lock
                stack.enter_context(filelock.FileLock(self.path / LOCK, blocking=False))
                stack.callback(self._remove_lone_lock)
            except filelock.Timeout:
                raise TrainingError(
                    f"{self.path} holds another run, which is still going."
                ) from None
            except OSError as error:
                raise TrainingError(
                    f"Cannot write to the folder {self.path}: {error.strerror}."
                ) from None
            self._look_inside()
            try:
                yield
            except Exception as error:
                is_full = getattr(error.__context__, "errno", None) in DISK_FULL
                if not (is_full or self.settings or (self.path / CHECKPOINT).exists()):
                    (self.path / SETTINGS).unlink(missing_ok=True)
                raise

    def _remove_lone_lock(self) -> None:
        with suppress(OSError):
            if [file.name for file in self.path.iterdir()] == [LOCK]:
                (self.path / LOCK).unlink()

    def _look_inside(self) -> None:
        names = (CHECKPOINT, MODEL, METRICS, REPORT, SETTINGS)
        found = [name for name in names if (self.path / name).exists()]
        if self._resume and CHECKPOINT in found:
            self.checkpoint = load_checkpoint(self.path / CHECKPOINT)
            self.settings = self.checkpoint.settings
        elif self._resume and found == [SETTINGS]:
            with suppress(Exception):  # it may be damaged, or the user's own file of that name
                stored = json.loads((self.path / SETTINGS).read_bytes())
                self.settings = {"given": given_options(stored)}
        if found and not self.settings:
            can_resume = not self._resume and (CHECKPOINT in found or found == [SETTINGS])
            raise TrainingError(
                f"{self.path} holds another run ({found[0]}). Choose another folder"
                + (", or go on with that run: --resume." if can_resume else ", or delete that one.")
            )
        if self._resume:
            for draft in self.path.glob(DRAFTS):  # what a killed run was writing
                draft.unlink()

    def write(self, name: str, text: str) -> None:
        save(self.path / name, text.encode("utf-8", "backslashreplace"), TrainingError)

    def save_settings(self, settings: Mapping[str, Any]) -> None:
        self.write(SETTINGS, json.dumps(settings, indent=2) + "\n")

    def save_epoch(self, checkpoint: Checkpoint) -> None:
        """The checkpoint goes first, since the other files can be made again from it."""
        save_checkpoint(checkpoint, self.path / CHECKPOINT)
        self.save_results(checkpoint)

    def save_results(self, checkpoint: Checkpoint) -> None:
        save_model(checkpoint.model, self.path / MODEL)
        table = io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        writer.writerow(field.name for field in dataclasses.fields(Epoch))
        for epoch in checkpoint.progress.history:
            writer.writerow(x and round(x, 6) for x in dataclasses.astuple(epoch))
        try:
            self.write(METRICS, table.getvalue())
        except TrainingError as error:
            if not isinstance(error.__context__, PermissionError):
                raise
            # Windows locks a file that a spreadsheet has open, which is no reason to stop.
            Reporter().warn(f"{error} Close it, and the next epoch or --resume will update it.")
