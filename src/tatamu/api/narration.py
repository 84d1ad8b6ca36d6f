"""What a run tells its user as it goes."""

import math

from tatamu.data.examples import some
from tatamu.progress import Reporter
from tatamu.training.checkpoint import Checkpoint
from tatamu.training.findings import Findings
from tatamu.training.loop import Epoch, Trainer

RUINOUS = 3  # times the loss of guessing


def start(run: Checkpoint, trainer: Trainer, reporter: Reporter) -> None:
    examples, division = trainer.examples, trainer.division
    training, validation = len(division.training), len(division.validation)
    if examples.photos:
        reporter.say(f"{len(run.model.classes):,} classes: {some(run.model.classes)}.")
        _, height, width = run.model.preprocessing.shape
        weights = ", pretrained" if run.settings.get("pretrained") else ""
        reporter.say(f"Model: {run.settings.get('model')}{weights}, at {width}x{height} pixels.")
    if copies := len(examples) - training - validation:
        reporter.warn(f"Validation photos that copy a training photo are left out: {copies:,}.")
    if examples.photos and validation and run.before.has_gaps:
        reporter.warn(
            "It is not known which photos this model was trained on. If some are among these, the"
            " validation accuracy will be too high."
        )
    ranks = f", with {size} ranks" if (size := trainer.cluster.size) > 1 else ""
    reporter.say(f"Training on {training:,} images, validating on {validation:,}{ranks}.")
    if not validation:
        reporter.say("Too few new and different images to hold any out: the accuracy is unknown.")


def epoch(figures: Epoch, epochs: int, reporter: Reporter) -> None:
    accuracy = figures.validation_accuracy
    validation = "" if accuracy is None else f"  validation accuracy {accuracy:.2%}"
    number = f"{figures.epoch:>{len(str(epochs))}}/{epochs}"
    reporter.say(
        f"Epoch {number}  loss {figures.train_loss:.4f}{validation}  {figures.seconds:.1f} s"
    )


def explosion(run: Checkpoint) -> str | None:
    """Too high a rate can ruin a model and still leave every number finite."""
    loss, guessing = run.progress.history[-1].train_loss, math.log(len(run.model.classes))
    if loss <= RUINOUS * guessing:
        return None
    return (
        f"The loss ended at {loss:.3g}, where guessing gives {guessing:.2g}. The learning rate"
        " was probably too high."
    )


def findings(found: Findings, reporter: Reporter) -> None:
    """So that the user knows whether the report needs a look."""
    if len(found.division.validation):
        reporter.say(f"Validation accuracy {found.evaluation.in_words()}")
    counts = {
        "labels to check": len(found.doubtful_labels()),
        "groups of copies": len(found.duplicates()),
    }
    if remarks := [f"{what} ({count:,})" for what, count in counts.items() if count]:
        reporter.say(f"The report shows {' and '.join(remarks)}.")
