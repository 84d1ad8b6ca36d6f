"""From data to a trained classifier."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from tatamu.api.classifier import Classifier, PathLike
from tatamu.api.loading import is_built_in, open_file
from tatamu.backends import Engine
from tatamu.data.examples import Examples, class_names
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.sources import SHIPPED, Dataset, Source
from tatamu.errors import DataError, SettingError, ShapeError
from tatamu.formats.model_file import Model, storable_graph
from tatamu.models import ARCHITECTURES, Architecture, create_model
from tatamu.nn import Module, Tensor
from tatamu.progress import Reporter
from tatamu.training.loop import Epoch, Recipe, train
from tatamu.training.run_folder import claimed, save_epoch
from tatamu.training.scoring import logits


def fit(
    data: Source = SHIPPED,
    model: PathLike | Module | Classifier = "lenet5",
    *,
    classes: Sequence[str] | None = None,
    epochs: int = 10,
    batch_size: int = 128,
    lr: float | None = None,
    seed: int = 0,
    precision: str = "float32",
    threads: int | None = None,
    device: str = "cpu",
    out: PathLike | None = None,
    progress: bool = True,
) -> Classifier:
    """Trains on the data's training split. Its test split is not even read.

    `data` is "digits" (shipped with tatamu), "mnist", "fashion-mnist", "cifar10", a folder of such
    files, or (images, labels). `model` is a network's name, a model file to train further, or a
    module or classifier, which is trained in place. `classes` names labels 0, 1, 2, ...
    With `out`, the model and its figures are saved to that folder after each epoch.
    """
    if not isinstance(model, str | os.PathLike | Module | Model):
        raise SettingError(f"model must be a name, a file or a tatamu module, not {type(model)}.")
    named = ARCHITECTURES[str(model)] if is_built_in(model) else None
    recipe = Recipe(epochs, batch_size, (named or Architecture).lr if lr is None else lr, seed)
    engine, reporter = Engine(device, precision, threads), Reporter(progress)
    start = model if named or isinstance(model, Module | Model) else open_file(model)
    dataset = Dataset(data, reporter)
    label = os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__
    settings = {"data": dataset.name, "model": label} | asdict(recipe) | asdict(engine)

    with nullcontext() if out is None else claimed(Path(out), settings):
        examples = dataset.read("train")
        if examples.labels.min() == examples.labels.max():
            raise DataError(
                f"{examples.source} has only one class, so there is nothing to tell apart."
            )
        trained = _starting_model(start, examples, classes, seed)
        examples = examples.numbered_as(trained.classes)
        history = []
        for epoch in train(trained, examples, recipe, engine, reporter):
            history.append(epoch)
            if out is not None:
                save_epoch(Path(out), trained, history)
            reporter.say(_describe(epoch, epochs))

    classifier = Classifier(
        trained.network, trained.classes, trained.preprocessing, **asdict(engine)
    )
    classifier.history = history
    return classifier


def _starting_model(
    start: PathLike | Module | Model,
    examples: Examples,
    classes: Sequence[str] | None,
    seed: int,
) -> Model:
    if isinstance(start, Model):
        if classes is not None and class_names(classes) != start.classes:
            raise SettingError("A saved model keeps its own classes. Leave out `classes`.")
        return start

    preprocessing = Preprocessing.fitted_to(examples)
    names = examples.classes if classes is None else class_names(classes)
    if not isinstance(start, Module):
        count = len(names) if names else int(examples.labels.max()) + 1
        start = create_model(str(start), count, input_shape=preprocessing.shape, seed=seed)

    # Find out now, and not after training, if the network cannot be saved.
    traced = storable_graph(start, preprocessing.shape)
    outputs = tuple(map(Tensor, traced.graph.outputs))
    count = logits(outputs if traced.gives_tuple else outputs[0]).shape[1]
    if names and len(names) != count:
        raise ShapeError(
            f"The network scores {count} classes, but the data has {len(names)}."
            f" Give its last layer {len(names)} outputs."
        )
    return Model(start, names or class_names(range(count)), preprocessing)


def _describe(epoch: Epoch, epochs: int) -> str:
    accuracy = epoch.validation_accuracy
    validation = "" if accuracy is None else f"  validation accuracy {accuracy:.2%}"
    number = f"{epoch.epoch:>{len(str(epochs))}}/{epochs}"
    return f"Epoch {number}  loss {epoch.train_loss:.4f}{validation}  {epoch.seconds:.1f} s"
