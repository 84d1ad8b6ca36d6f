"""From photos to a classifier, and what it says about itself."""

import csv
import json
import re
import unicodedata

import numpy as np
import pytest
import torch
from helpers import command, onnx_recipe, scene, small_network, write_photos

import tatamu
from tatamu import DataError, Evaluation, SettingError
from tatamu.training import head
from tatamu.training.calibration import fit_temperature, probabilities

HOSTILE = "=<b onload=x>&\x1b[2J"


def fit(data, classes=2, **options):
    defaults = {"model": small_network(classes), "lr": 0.03, "epochs": 12, "progress": False}
    return tatamu.fit(data, **defaults | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory, random_weights):
    """The default recipe, on photos of which one is wrongly labelled and one is there twice."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    counts = {"train/ash": 40, f"train/{HOSTILE}": 40, "train/oak": 8}
    photos = write_photos(folder / "trees", counts, rng)
    write_photos(photos, {name.replace("train", "test"): 10 for name in counts}, rng)
    scene(rng, "blue").save(photos / "train/ash/<i>wrong.png")
    (photos / "train/oak/twin.jpg").write_bytes((photos / "train/oak/0.jpg").read_bytes())
    (photos / "train/oak/<u>.png").touch()
    result = command("train", "trees", "--weights", random_weights, "--size", 48, cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder / "runs/trees", photos, result


def test_the_command_trains_and_finds_the_rare_class(run):
    folder, photos, result = run
    assert result.stderr.index("<u>.png: it is empty") < result.stderr.index("Training on")
    assert "\x1b" not in result.stderr + result.stdout
    assert re.search(
        r"Validation accuracy .*95% interval.*\n.*groups of copies \(1\)", result.stderr
    )
    assert "on 30 held-out images" in result.stdout
    figures = json.loads(command("evaluate", folder, photos, "--json").stdout)
    assert min(each["recall"] for each in figures["per_class"]) >= 0.8


def test_fine_tuning_leaves_early_layers_and_statistics_alone(run, random_weights):
    before = tatamu.create_model("resnet18", pretrained=random_weights).state_dict()
    after = tatamu.load(run[0]).network.state_dict()
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert {name.split(".")[0] for name in changed} == {"layer3", "layer4", "fc"}
    assert not any("running" in name for name in changed)


def test_a_frozen_backbone_keeps_every_bit_while_a_new_head_is_fitted(tmp_path, rng):
    network = fit(photos := write_photos(tmp_path, {"a": 20, "b": 15}, rng), epochs=1).network
    before, head = network[:-1].freeze().state_dict(), tatamu.nn.Linear(8, 2, seed=2)
    untrained, network = head.weight.data, tatamu.nn.Sequential(*network[:-1], head)
    assert fit(photos, model=network, epochs=2).history[0].validation_accuracy is not None
    np.testing.assert_equal(network[:-1].state_dict(), before)
    assert (head.weight.data != untrained).any()


def test_the_report_shows_what_is_amiss_and_keeps_names_as_text(run):
    page = (run[0] / "report.html").read_text()
    sections = dict(re.findall(r'<section id="(.*?)">(.*?)</section>', page, re.S))
    assert "&lt;i&gt;wrong.png" in sections["labels"]
    assert re.findall(r">(train/.*?)<", sections["duplicates"]) == [
        "train/oak/0.jpg",
        "train/oak/twin.jpg",
    ]
    assert "&lt;u&gt;.png" in sections["left-out"]
    assert r"=&lt;b onload=x&gt;&amp;\x1b[2J" in sections["classes"]
    assert not re.search(r"<[biu][ >]|<script|https?:|\x1b", page)
    assert str(run[1].parent) not in page
    last = list(csv.DictReader((run[0] / "metrics.csv").read_text().splitlines()))[-1]
    assert f">{float(last['validation_accuracy']):.1%}<" in sections["accuracy"]


def test_unsure_answers(run, tmp_path):
    folder, photos, _ = run
    sure = tatamu.load(folder).predict(photos / "test")
    least = float(np.median([answer.probability for answer in sure]))
    options = "--min-confidence", least, "--json", "--csv", tmp_path / "out.csv"
    lines = command("predict", folder, photos / "test", *options).stdout.splitlines()
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    for want, line, row in zip(sure, map(json.loads, lines), rows, strict=True):
        assert line["label"] == (want.label if want.probability >= least else "unsure")
        assert line.get("best_guess", line["label"]) == want.label
        assert row["best_guess"] == want.label.replace("=", "'=", 1)
        assert (row["label"] == "unsure") == (want.probability < least)
    with pytest.raises(SettingError, match="from 0 to 1, not 80"):
        tatamu.load(folder).predict(photos, min_confidence=80)


def test_the_exported_file_gives_the_same_answers_with_pillow_and_onnx_runtime(
    run, tmp_path, monkeypatch, rng
):
    classifier = tatamu.load(run[0])
    assert classifier.temperature != 1
    monkeypatch.chdir(tmp_path)
    classifier.save("model.onnx")
    for colour, size in ("red", (48, 40)), ("blue", (900, 450)), ("grey", (200, 333)):
        scene(rng, colour, size).save("photo.jpg")
        exec(onnx_recipe(), results := {})
        for model in classifier, tatamu.load("model.onnx"):
            (want,) = model.predict("photo.jpg")
            assert results["label"] == want.label
            assert results["probabilities"].max() == pytest.approx(want.probability, abs=1e-4)
    assert "layer3.0.conv1.weight" in tatamu.load_onnx("model.onnx").state_dict()


def test_a_trained_model_learns_further_from_photos(run):
    further = tatamu.fit(run[1], run[0], epochs=1, progress=False)
    assert further.evaluate(run[1]).accuracy >= 0.8
    assert not any(parameter.frozen for parameter in further.network.parameters())


def test_classes_are_matched_by_name(tmp_path, rng):
    whole, pieces = (unicodedata.normalize(form, "ぶどう") for form in ("NFC", "NFD"))
    write_photos(tmp_path, {"train/ash": 12, "train/elm": 12, f"train/{whole}": 12}, rng)
    write_photos(tmp_path, {"val/ash": 0, "val/elm": 4, f"val/{pieces}": 4}, rng)
    classifier = fit(tmp_path, classes=3, epochs=30)
    assert classifier.classes == ("ash", "elm", whole)
    assert classifier.history[-1].validation_accuracy == 1
    assert classifier.evaluate(tmp_path).confusion.tolist() == [[0, 0, 0], [0, 4, 0], [0, 0, 4]]
    (tmp_path / "val/ash").rmdir()
    assert classifier.evaluate(tmp_path / "val").accuracy == 1
    write_photos(tmp_path, {"val/yew": 1}, rng)
    with pytest.raises(DataError, match="'yew', which the model does not know"):
        classifier.evaluate(tmp_path / "val")


@pytest.mark.parametrize(
    "counts", [{"train/a": 17, "train/b": 16, "val/a": 4}, {"train/a": 3, "train/b": 2}]
)
def test_a_resnet_from_scratch_on_very_few_photos(counts, tmp_path, rng):
    photos = write_photos(tmp_path, counts, rng)
    options = {"pretrained": False, "size": 32, "batch_size": 16, "epochs": 2, "mirror": True}
    classifier = tatamu.fit(photos, "resnet18", progress=False, out=tmp_path / "run", **options)
    assert classifier.network.bn1.num_batches_tracked.data >= 2
    assert all(np.isfinite(array).all() for array in classifier.network.state_dict().values())
    assert classifier.evaluate(photos / "train").count == counts["train/a"] + counts["train/b"]


def test_the_heads_second_opinions_are_those_of_fits_without_each_photo(rng):
    labels = np.repeat([0, 1, 2], [12, 6, 3])
    features = (rng.normal(size=(21, 30)) + 2 * np.eye(30)[labels] + 5).astype("f")
    scaled = features.copy()
    weights, biases, left_out = head._ridge(scaled, labels, 3)

    # Weighted least squares with a penalty and a free intercept, as textbooks write it.
    x, targets = np.column_stack([scaled, np.ones(21)]), np.eye(3)[labels]
    importance = 7 / np.bincount(labels)[labels]
    penalty = np.diag([head.PENALTY * np.square(scaled).sum() / 21] * 30 + [0])

    def solution(rows):
        weighted = x[rows].T * importance[rows]
        return np.linalg.solve(weighted @ x[rows] + penalty, weighted @ targets[rows])

    want = np.array([x[row] @ solution(np.arange(21) != row) for row in range(21)])
    middle = np.average(want, 0, importance)
    width = np.sqrt(np.average((want - middle) ** 2, 0, importance))
    np.testing.assert_allclose(left_out, (want - middle) / width, atol=0.01)
    fitted = (x @ solution(slice(None)) - middle) / width
    np.testing.assert_allclose(features @ weights.T + biases, fitted, atol=0.01)


@pytest.mark.parametrize("temperature", [0.3, 4])
def test_calibration_finds_the_temperature_that_the_labels_were_drawn_at(temperature, rng):
    scores = rng.normal(0, 2 * temperature, (4000, 5))
    chances = torch.softmax(torch.tensor(scores / temperature), 1).numpy()
    np.testing.assert_allclose(probabilities(scores, temperature), chances)
    labels = (chances.cumsum(1) < rng.random((4000, 1))).sum(1)
    assert fit_temperature(scores, labels) == pytest.approx(temperature, rel=0.06)
    few_and_right = np.array([[2.0, 0]] * 5)
    assert (
        probabilities(few_and_right, fit_temperature(few_and_right, np.zeros(5, int))).max() < 0.99
    )


def test_the_digit_models_probabilities_mean_what_they_say(digit_run, digits):
    answers = tatamu.load(digit_run[0]).predict(digits.images)
    accuracy = np.mean([int(a.label) for a in answers] == digits.labels)
    assert np.mean([a.probability for a in answers]) == pytest.approx(accuracy, abs=0.012)


def test_the_interval_is_wilsons():
    result = Evaluation("ab", np.array([[81, 182], [0, 0]]))  # Newcombe, 1998, table I
    assert result.interval == pytest.approx((0.2553, 0.3662), abs=1e-4)


@pytest.mark.datasets
def test_flowers_with_the_default_settings(datasets, tmp_path):
    with (tmp_path / "flowers.csv").open("w") as file:
        photos = enumerate(sorted(datasets.glob("flowers/*/*.jpg")))
        rows = [(path, path.parent.name, "train" if n % 4 else "test") for n, path in photos]
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    result = command("train", "flowers.csv", cwd=tmp_path)
    assert float(re.search(r"Test accuracy ([\d.]+)% on 100", result.stdout)[1]) >= 84
    assert (tmp_path / "runs/flowers/report.html").is_file()
