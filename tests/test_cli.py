"""The command, in a process of its own."""

import csv
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from helpers import command, write_idx_folder
from PIL import Image

import tatamu


@pytest.fixture
def model(digit_run):
    return digit_run[0] / "model.safetensors"


def test_train_with_no_arguments(digit_run):
    folder, result = digit_run
    assert float(re.search(r"Test accuracy ([\d.]+)% on 2,000", result.stdout)[1]) >= 97
    assert "Epoch 10/10" in result.stderr
    rows = list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == [str(n) for n in range(1, 11)]
    assert float(rows[-1]["validation_accuracy"]) > float(rows[0]["validation_accuracy"])
    assert json.loads((folder / "settings.json").read_text())["model"] == "lenet5"


def test_train_never_overwrites_a_run(digit_run, model):
    folder, before = digit_run[0], model.read_bytes()
    refused = command("train", "--out", folder)
    assert (refused.returncode, "holds another run" in refused.stderr) == (1, True)
    further = command("train", "--epochs", 1, "--model", model, cwd=folder.parents[1])
    assert "digits-2" in further.stdout
    assert model.read_bytes() == before


def test_the_test_split_has_no_say_in_the_model(digits, tmp_path):
    for name, shift in ("right", 0), ("wrong", 1):
        folder = write_idx_folder(tmp_path / name, digits.images[:300, 0], digits.labels[:300])
        write_idx_folder(
            folder, digits.images[:50, 0] // (1 + shift), digits.labels[shift:][:50], ["t10k"]
        )
        assert command("train", folder, "--epochs", 3, "--out", folder / "run").returncode == 0
    right, wrong = (tmp_path / name / "run/model.safetensors" for name in ("right", "wrong"))
    assert right.read_bytes() == wrong.read_bytes()


def test_a_terminal_gets_progress_bars(tmp_path):
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "tatamu", "train", "--epochs", "1"]
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=terminal, env=environment):
        os.close(terminal)
        with suppress(OSError):  # the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    assert "━" in shown.decode()


def test_evaluate(model):
    result = json.loads(command("evaluate", model, "digits", "--json", "--batch-size", 7).stdout)
    assert result["count"] == sum(map(sum, result["confusion"])) == 2000
    assert result["per_class"][3].keys() == {"name", "count", "precision", "recall"}
    assert f"Accuracy {result['accuracy']:.2%}" in command("evaluate", model, "digits").stdout


def test_predict_names_unreadable_files_and_keeps_names_as_text(model, digits, tmp_path):
    names = ["=1+1.png", "[red]\x1b[2J.JPG"]
    for name, image in zip(names, digits.images, strict=False):
        Image.fromarray(255 - image[0]).resize((99, 99)).save(tmp_path / name)
    (tmp_path / "cut.png").write_bytes((tmp_path / names[0]).read_bytes()[:200])
    for ignored in "notes.txt", "._hidden.png":
        (tmp_path / ignored).touch()

    result = command("predict", model, ".", "--json", "--top", 2, "--csv", "out.csv", cwd=tmp_path)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(x["path"], x["label"], len(x["top"])) for x in lines] == [
        (names[0], "7", 2),
        (names[1], "2", 2),
    ]
    assert result.returncode == 1
    assert re.fullmatch(r"Error: cut\.png is damaged.*\n", result.stderr)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (rows[0]["path"], rows[0]["label"]) == ("'=1+1.png", "7")
    assert command("predict", model, names[1], cwd=tmp_path).stdout.startswith(
        r"[red]\x1b[2J.JPG: 2 ("
    )


def test_summary(model):
    table = command("summary", "lenet5").stdout
    assert re.search(r"conv2 +conv2d +16x10x10 +2,416 +240,000 +14x14", table)
    assert re.search(r"Total +61,706 +416,520", table)
    assert command("summary", model).stdout == table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere"], "nowhere is not a folder"),
        (["train", "--model", "lenet"], "networks are mlp, lenet5"),
        (["train", "--epochs", "0"], "epochs must be"),
        (["train", "--lr", "nan"], "lr must be"),
        (["train", "--out", "photo.png"], "Cannot write to the folder photo.png"),
        (["evaluate", "photo.png", "digits"], "photo.png is damaged, or is not a tatamu model"),
        (["predict", "lenet5", "photo.png"], "no public weights"),
        (["predict", "MODEL", "absent.png"], "absent.png: No such file"),
        (["predict", "MODEL", "--csv", "photo.png", "other.png"], "would overwrite photo.png"),
        (["summary", "absent"], "no model file absent"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(arguments, message, model, tmp_path):
    Image.new("L", (9, 9)).save(tmp_path / "photo.png")
    result = command(*(model if word == "MODEL" else word for word in arguments), cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]


@pytest.mark.datasets
def test_two_epochs_of_mnist_reach_99_percent(datasets, tmp_path):
    command("train", datasets / "mnist", "--epochs", 2, "--out", tmp_path)
    result = json.loads(command("evaluate", tmp_path, datasets / "mnist", "--json").stdout)
    assert result["count"] == 10_000
    assert result["accuracy"] >= 0.99


@pytest.mark.datasets
@pytest.mark.parametrize(("name", "least"), [("fashion-mnist", 0.85), ("cifar10", 0.45)])
def test_the_other_sets_train(name, least, datasets, tmp_path):
    command("train", datasets / name, "--model", "lenet5", "--epochs", 2, "--out", tmp_path)
    assert (
        json.loads(command("evaluate", tmp_path, datasets / name, "--json").stdout)["accuracy"]
        > least
    )
    assert "does not know" in command("evaluate", tmp_path, "digits").stderr


@pytest.mark.datasets
def test_one_epoch_of_fashion_mnist_with_its_own_recipe(datasets, tmp_path):
    said = command("train", datasets / "fashion-mnist", "--epochs", 1, "--out", tmp_path).stdout
    assert float(re.search(r"Test accuracy ([\d.]+)%", said)[1]) > 90
    assert len(tatamu.load(tmp_path).views) == 6


def test_summary_with_a_profile():
    table = command("summary", "resnet20", "--profile", "--size", 64, "--batch-size", 2).stdout
    assert re.search(
        r"layer3.1.conv1, layer3.1.bn1, layer3.1 +Winograd \dx\d +[\d.]+ +[\d.]+% +[\d.]+%", table
    )
    shares = [float(share) for share in re.findall(r"\d\.\d{3} +([\d.]+)%", table)]
    assert sum(shares) == pytest.approx(100, abs=2)


def test_a_run_is_named_as_its_data_was_typed(tmp_path, digits):
    write_idx_folder(tmp_path / "far", digits.images[:60, 0], digits.labels[:60], ["train"])
    (tmp_path / "near").symlink_to(tmp_path / "far")
    assert command("train", "near/", "--epochs", 1, cwd=tmp_path).returncode == 0
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["near"]
