"""Scores to probabilities, and probabilities to a loss."""

import numpy as np

from tatamu.errors import SettingError, ShapeError
from tatamu.graph import BATCH, Node, show
from tatamu.ops.elementwise import add, detach, div, equal, exp, log1p, mul, neg, sub, where
from tatamu.ops.movement import positions, view
from tatamu.ops.record import Sample, composite
from tatamu.ops.reduction import amax, mean, total

SAMPLES = [Sample((5, 10), dim=1), Sample((2, 19, 3, 4), dim=1), Sample((3, 37), dim=0)]
LABELS = np.array([2, 0, 18, 2, 7])


def _shifted(x: Node, dim: int) -> Node:
    """Softmax ignores a shift. With the largest score at 0, exp cannot overflow."""
    return sub(x, detach(amax(x, dim=(dim,), keepdim=True)))


@composite(*SAMPLES)
def softmax(x: Node, *, dim: int) -> Node:
    odds = exp(_shifted(x, dim))
    return div(odds, total(odds, dim=(dim,), keepdim=True))


@composite(*SAMPLES)
def log_softmax(x: Node, *, dim: int) -> Node:
    """The sum under the logarithm is 1 plus a rest, which rounding would lose when it is tiny."""
    shifted = _shifted(x, dim)
    is_top = equal(shifted, 0)
    rest, tops = (total(t, dim=(dim,), keepdim=True) for t in (sub(exp(shifted), is_top), is_top))
    return sub(shifted, log1p(add(rest, sub(tops, 1))))


@composite(
    Sample((5, 19), LABELS),
    Sample((5, 19), LABELS, label_smoothing=0.1, reduction="sum"),
    Sample((5, 19), LABELS, np.linspace(0.5, 2, 19), label_smoothing=0.2),
    Sample((5, 19), LABELS, reduction="none"),
    Sample((3, 4), np.array([[0.5, 0.5, 0, 0], [0, 0, 0, 1], [0.1, 0.2, 0.3, 0.4]])),
)
def cross_entropy(
    logits: Node,
    labels: Node,
    weight: Node | None = None,
    *,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Node:
    """`labels` holds a class number, or a row of probabilities, for each row of `logits`."""
    is_matrix = len(logits.shape) == 2 and logits.shape[1] != BATCH
    if not is_matrix or labels.shape not in (logits.shape[:1], logits.shape):
        raise ShapeError(
            f"expects scores as (N, classes) and labels as (N), but got {show(logits.shape)}"
            f" and {show(labels.shape)}. Pass one label for each image."
        )
    classes, numbered = logits.shape[1], len(labels.shape) == 1
    if weight is not None and weight.shape != (classes,):
        raise ShapeError(f"expects {classes} class weights but got {show(weight.shape)}.")
    if not 0 <= label_smoothing <= 1:
        raise SettingError(f"label_smoothing must be from 0 to 1, not {label_smoothing}.")

    # A label is compared, never used as an address, so no value of it can reach outside an array.
    truth = labels
    if numbered:
        truth = equal(view(labels, shape=(*labels.shape, 1)), positions(shape=(classes,)))
    target = add(mul(truth, 1 - label_smoothing), label_smoothing / classes)
    if weight is not None:
        target = mul(target, weight)
    surprise = neg(log_softmax(logits, dim=1))
    if numbered:  # a wrong class may be ruled out with a score of -inf, and 0 * inf is NaN
        surprise = where(target, surprise, 0)
    losses = total(mul(target, surprise), dim=(1,))
    if reduction == "mean" and numbered and weight is not None:
        return div(total(losses), total(mul(truth, weight)))
    return reduce_losses(losses, reduction)


@composite(Sample((5, 19), (5, 19)), Sample((4,), (4,), reduction="sum"))
def mse_loss(x: Node, target: Node, *, reduction: str = "mean") -> Node:
    if x.shape != target.shape:  # (N, 1) against (N) would broadcast to a wrong (N, N)
        raise ShapeError(
            f"expects a target of the result's shape {show(x.shape)} but got {show(target.shape)}."
            " Reshape one of them."
        )
    error = sub(x, target)
    return reduce_losses(mul(error, error), reduction)


@composite(Sample((3, 19), (3, 5), weight=0.3))
def aux_loss(x: Node, scores: Node, *, weight: float) -> Node:
    """Passes x on. A training step looks for these nodes, and adds the loss of their `scores`."""
    if not weight >= 0:
        raise SettingError(f"weight must be at least 0, not {weight}.")
    return x


def reduce_losses(losses: Node, reduction: str) -> Node:
    if reduction not in ("mean", "sum", "none"):
        raise SettingError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    return losses if reduction == "none" else (mean if reduction == "mean" else total)(losses)
