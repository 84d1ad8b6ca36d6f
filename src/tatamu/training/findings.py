"""What a run can say about its model and its data."""

from dataclasses import dataclass

import numpy as np

from tatamu.data.examples import Examples
from tatamu.data.splitting import Division
from tatamu.graph import Array
from tatamu.training.calibration import probabilities
from tatamu.training.checkpoint import Checkpoint
from tatamu.training.loop import Epoch, Trainer
from tatamu.training.metrics import Evaluation
from tatamu.training.opinions import ANSWER, BELIEF, CONFIDENCE, opinions_of

DOUBTFUL = 0.1  # a label is, if it is this much less probable than another


@dataclass(frozen=True)
class Findings:
    examples: Examples
    classes: tuple[str, ...]
    division: Division
    history: list[Epoch]
    temperature: float
    opinions: Array  # for every row; NaN where there is none
    may_be_flattered: bool  # the starting model may have been trained on the validation images

    @property
    def evaluation(self) -> Evaluation:
        rows = self.division.validation
        answers = self.opinions[rows, ANSWER].astype(int)
        return Evaluation.of(self.classes, self.examples.labels[rows], answers)

    def mistakes(self) -> Array:
        """Validation rows, the surest first."""
        rows = self.division.validation
        rows = rows[self.opinions[rows, ANSWER] != self.examples.labels[rows]]
        return rows[np.argsort(-self.opinions[rows, CONFIDENCE], kind="stable")]

    def doubtful_labels(self) -> Array:
        """Rows, the most doubtful first."""
        odds = self.opinions[:, BELIEF] / self.opinions[:, CONFIDENCE]
        rows = np.flatnonzero(odds < DOUBTFUL)
        return rows[np.argsort(odds[rows], kind="stable")]

    def duplicates(self) -> list[Array]:
        """Each group's rows. Those with more than one label come first."""
        groups, labels = self.division.groups, self.examples.labels
        rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
        rows = rows[np.argsort(groups[rows], kind="stable")]
        found = np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1) if len(rows) else []
        return sorted(found, key=lambda group: np.ptp(labels[group]) == 0)

    def coverage(self, least_confidence: float) -> tuple[float, float | None]:
        """The share of validation images that get an answer, and the accuracy of those answers."""
        rows = self.division.validation
        answered = rows[self.opinions[rows, CONFIDENCE] >= least_confidence]
        is_right = self.opinions[answered, ANSWER] == self.examples.labels[answered]
        return len(answered) / len(rows), float(is_right.mean()) if len(answered) else None


def findings_of(trainer: Trainer, run: Checkpoint) -> Findings:
    """A model has learnt some wrong labels by heart, so earlier opinions on them count for more."""
    model, examples, division = trainer.model, trainer.examples, trainer.division
    progress, opinions = run.progress, np.full((len(examples), 3), np.nan, np.float32)

    def ask(rows: Array, known_scores: Array | None = None) -> Array:
        scores = (
            trainer.scorer.in_batches(examples, rows) if known_scores is None else [known_scores]
        )
        batches = (probabilities(batch, model.temperature) for batch in scores)
        return opinions_of(batches, examples.labels[rows])

    opinions[division.validation] = ask(division.validation, trainer.validation_scores)
    if progress.opinions is not None:
        opinions[division.training] = progress.opinions
    elif examples.photos:
        opinions[division.training] = ask(division.training)
    opinions = trainer.cluster.from_first(opinions)  # so that all pick the same photos to show
    return Findings(
        examples,
        model.classes,
        division,
        progress.history,
        model.temperature,
        opinions,
        run.before.has_gaps,
    )
