"""From data to a trained classifier."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tatamu.api import narration
from tatamu.api.classifier import Classifier, PathLike
from tatamu.api.starting import Start
from tatamu.backends import Engine
from tatamu.cluster import ALONE, world
from tatamu.data.examples import Examples
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.sources import SHIPPED, Dataset, Source
from tatamu.data.splitting import Past, divide
from tatamu.errors import DataError, DivergenceError, SettingError, TrainingError
from tatamu.formats.checks import tuples
from tatamu.formats.model import Model
from tatamu.models import Weights
from tatamu.models.transfer import kept_in_fine_tuning
from tatamu.nn import Module
from tatamu.progress import Reporter
from tatamu.training.checkpoint import Checkpoint
from tatamu.training.findings import Findings, findings_of
from tatamu.training.loop import Progress, Trainer
from tatamu.training.recipe import Recipe, fine_tuning_rate
from tatamu.training.run_folder import REPORT, RunFolder
from tatamu.training.shared_folder import SharedFolder


def fit(
    data: Source = SHIPPED,
    model: PathLike | Module | Classifier | None = None,
    *,
    classes: Sequence[str] | None = None,
    pretrained: Weights | None = None,
    size: int | None = None,
    mirror: bool | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    precision: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    together: bool = True,
) -> Classifier:
    """Trains on the data's training split. Its test split is not even read.

    `data` is a folder of photos, a CSV file, "digits" (shipped with tatamu), "mnist",
    "fashion-mnist", "cifar10", a folder of such files, or (images, labels). `model` is a network's
    name, a model file to train further, or a module or classifier, which is trained in place.
    `classes` names labels 0, 1, 2, ... What is left at None is chosen to suit the data.

    With `out`, the run is saved to that folder after each epoch, and `resume` goes on from there.
    Under mpiexec, every rank makes the same call and they train one model, if `together`.
    """
    if not isinstance(model, str | os.PathLike | Module | Model | None):
        raise SettingError(f"model must be a name, a file or a tatamu module, not {type(model)}.")
    if resume and out is None:
        raise SettingError("resume needs out, the folder of the run to go on with.")
    options = {
        "model": _label(model),
        "pretrained": _label(pretrained),
        "size": size,
        "mirror": mirror,
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "seed": seed,
        "precision": precision,
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    cluster = world() if together else ALONE
    folder = None if out is None else RunFolder(Path(out), resume)
    if folder and cluster.size > 1:
        folder = SharedFolder(folder.path, resume, cluster)
    reporter = Reporter.on_rank(cluster.rank, progress)

    with cluster.failing_together(), ExitStack() as claim:
        cluster.agree("settings", lambda: [given, folder is None, device.partition(":")[0]])
        if folder:
            claim.enter_context(folder.claimed())
        given = (folder.given if folder else {}) | given
        engine = Engine(device, given.get("precision", "float32"), threads)
        job = _Job(Dataset(data, reporter, cluster), engine, reporter, folder)
        if folder and folder.checkpoint:
            run, trainer = job.resumed(folder.checkpoint, model, given)
        else:
            run, trainer = job.begun(model, classes, given)
        job.train(run, trainer)

    classifier = Classifier.of(run.model, engine)
    classifier.history = run.progress.history
    return classifier


@dataclass(frozen=True)
class _Job:
    dataset: Dataset
    engine: Engine
    reporter: Reporter
    folder: RunFolder | None

    def begun(
        self, model: Any, classes: Sequence[str] | None, given: Mapping[str, Any]
    ) -> tuple[Checkpoint, Trainer]:
        model = given.get("model") if model is None else model
        start = Start.chosen(model, given.get("pretrained"), given.get("size"), self.dataset)
        recipe = start.recipe(self.dataset, given)
        if self.folder:
            self.folder.save_settings({"given": given})

        examples = self._read(start.for_photos() if self.dataset.listing else None)
        trained = start.model(examples, classes, recipe.seed)
        frozen = {name for name, weight in trained.network.named_weights() if weight.frozen}
        if recipe.fine_tune:
            frozen = frozen or kept_in_fine_tuning(trained.network, trained.preprocessing.shape)
            recipe = replace(recipe, lr=given.get("lr") or fine_tuning_rate(trained.network))
        # The other ranks need not see the folder of the run that the model comes from.
        past = Past(**tuples(self.dataset.cluster.gather_json(vars(start.past))[0]))
        trainer = self._trainer(trained, examples, recipe, past)
        settings = {
            "data": self.dataset.name,
            "model": given.get("model", start.network),
            "pretrained": start.weights,
            "size": start.side,
            **asdict(recipe) | asdict(self.engine),
            "given": given,
        }
        checksum = trainer.examples.checksum() if self.folder else 0
        after = past.after(trainer.examples, trainer.division)
        run = Checkpoint(trained, Progress(sorted(frozen)), settings, checksum, past, after)
        narration.start(run, trainer, self.reporter)
        if self.folder:
            self.folder.save_settings(settings)

        if recipe.new_head:
            run.progress.opinions = trainer.fit_head(self.reporter)
            if self.folder:
                self.folder.save_epoch(run)
        return run, trainer

    def resumed(
        self, run: Checkpoint, model: Any, given: Mapping[str, Any]
    ) -> tuple[Checkpoint, Trainer]:
        assert self.folder is not None
        for name, value in given.items():
            if value != run.settings.get(name):
                raise SettingError(
                    f"The run in {self.folder.path} has {name} {run.settings.get(name)}, not"
                    f" {value}. Resume it as it is, or {self._how_to_train_further}."
                )
        if isinstance(model, Module | Model):  # to be trained in place
            own = model if isinstance(model, Model) else replace(run.model, network=model)
            own.network.load_state_dict(run.model.network.state_dict())
            own.temperature, own.views = run.model.temperature, run.model.views
            run = replace(run, model=own)

        examples = self._read(run.model.preprocessing)
        trainer = self._trainer(run.model, examples, Recipe.from_settings(run.settings), run.before)
        if trainer.examples.checksum() != run.data_checksum:
            raise TrainingError(
                f"The images or labels in {self.dataset.name} are not those that the run in"
                f" {self.folder.path} began with. Undo that, or {self._how_to_train_further}."
            )
        self.folder.save_results(run)
        narration.start(run, trainer, self.reporter)
        done, epochs = len(run.progress.history), trainer.recipe.epochs
        self.reporter.say(f"Resuming after epoch {done} of {epochs}.")
        return run, trainer

    @property
    def _how_to_train_further(self) -> str:
        assert self.folder is not None
        return f"train it further in a new run: --model {self.folder.path}"

    def train(self, run: Checkpoint, trainer: Trainer) -> None:
        try:
            for epoch in trainer.epochs(run.progress, self.reporter):
                if self.folder:
                    self.folder.save_epoch(run)
                narration.epoch(epoch, trainer.recipe.epochs, self.reporter)
        except DivergenceError as error:
            if not (self.folder and (run.progress.history or trainer.recipe.new_head)):
                raise
            self._report(self.folder, run, trainer, failure=str(error))
            raise DivergenceError(
                f"{error} {self.folder.path} has the last good model, and a report on it."
            ) from None
        if failure := narration.explosion(run):
            self.reporter.warn(failure)
        if self.folder:
            narration.findings(self._report(self.folder, run, trainer, failure), self.reporter)

    def _report(
        self, folder: RunFolder, run: Checkpoint, trainer: Trainer, failure: str | None
    ) -> Findings:
        from tatamu.explain.report import report  # loads Jinja and Pillow

        findings = findings_of(trainer, run)
        folder.write(REPORT, report(findings, run.settings, failure))
        return findings

    def _read(self, preprocessing: Preprocessing | None) -> Examples:
        self.dataset.check_classes()
        examples = self.dataset.read("train", preprocessing, self.engine.cores)
        if examples.labels.min() == examples.labels.max():
            raise DataError(
                f"{examples.source} has only one class, so there is nothing to tell apart."
            )
        return examples

    def _trainer(self, model: Model, examples: Examples, recipe: Recipe, past: Past) -> Trainer:
        examples = examples.numbered_as(model.classes)
        division = divide(examples, recipe.validation_share, recipe.seed, past)
        return Trainer(model, examples, division, recipe, self.engine, self.dataset.cluster)


def _label(value: object) -> object:
    """As it is written in the settings."""
    if isinstance(value, Module | Model):
        return type(value).__name__
    return os.fspath(value) if isinstance(value, os.PathLike) else value
