"""A run's report: how good the model is, when it is wrong, and what is amiss in the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ImageOps

from tatamu.data.pictures import as_picture
from tatamu.data.preprocessing import viewable
from tatamu.explain.charts import Chart
from tatamu.explain.pages import data_url, render
from tatamu.graph import Array
from tatamu.training.findings import Findings
from tatamu.training.opinions import ANSWER, CONFIDENCE

MOST_CARDS, MOST_GROUPS, MOST_IN_A_GROUP, MOST_NOTES = 24, 12, 6, 200
LARGEST_MATRIX = 30  # classes
THUMBNAIL = 144
THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Card:
    picture: str
    name: str
    label: str
    answer: str | None
    confidence: float


def report(findings: Findings, settings: Mapping[str, Any], failure: str | None) -> str:
    """`failure` says what went wrong in training, if anything did."""
    examples, division = findings.examples, findings.division
    mistakes, doubtful = findings.mistakes(), findings.doubtful_labels()
    groups = findings.duplicates()
    is_validated = bool(len(division.validation))

    def cards(rows: Array, most: int = MOST_CARDS) -> list[Card]:
        return [_card(findings, row) for row in rows[:most].tolist()]

    return render(
        "report.html",
        findings=findings,
        failure=failure,
        settings={name: value for name, value in settings.items() if name not in ("data", "given")},
        result=findings.evaluation if is_validated else None,
        trained_on=np.bincount(examples.labels[division.training], minlength=len(findings.classes)),
        curves=_curves(findings) if findings.history else [],
        coverage=[(t, *findings.coverage(t)) for t in THRESHOLDS] if is_validated else [],
        coverage_chart=_coverage_chart(findings) if is_validated else None,
        has_matrix=len(findings.classes) <= LARGEST_MATRIX,
        mistakes=(len(mistakes), cards(mistakes)),
        doubtful=(len(doubtful), cards(doubtful)),
        duplicates=(len(groups), [cards(group, MOST_IN_A_GROUP) for group in groups[:MOST_GROUPS]]),
        notes=examples.photos.notes if examples.photos else [],
        most_notes=MOST_NOTES,
    )


def _curves(findings: Findings) -> list[Chart]:
    def curve(figure: str) -> list[tuple[float, float]]:
        points = ((epoch.epoch, getattr(epoch, figure)) for epoch in findings.history)
        return [point for point in points if point[1] is not None]

    losses = {"Training": curve("train_loss"), "Validation": curve("validation_loss")}
    charts = [Chart.of("Epoch", "Loss", losses, percent="")]
    if accuracy := curve("validation_accuracy"):
        charts.append(Chart.of("Epoch", "Validation accuracy", {"Accuracy": accuracy}, percent="y"))
    return charts


def _coverage_chart(findings: Findings) -> Chart:
    confidences = findings.opinions[findings.division.validation, CONFIDENCE]
    thresholds = np.unique(np.quantile(confidences, np.linspace(0, 0.9, 46), method="lower"))
    points = [(share, accuracy or 0.0) for share, accuracy in map(findings.coverage, thresholds)]
    return Chart.of("Images answered", "Accuracy of the answers", {"Accuracy": points}, "xy")


def _card(findings: Findings, row: int) -> Card:
    examples, (answer, confidence) = findings.examples, findings.opinions[row, [ANSWER, CONFIDENCE]]
    (image,) = examples.images[np.array([row])]
    picture = as_picture(viewable(image))
    is_large = max(picture.size) > THUMBNAIL / 2
    return Card(
        data_url(ImageOps.contain(picture, (THUMBNAIL,) * 2), "jpeg")
        if is_large
        else data_url(picture),
        examples.photos.names[row] if examples.photos else f"Image {row}",
        findings.classes[examples.labels[row]],
        None if np.isnan(answer) else findings.classes[int(answer)],
        float(confidence),
    )
