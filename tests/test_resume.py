"""Stopping a run at any moment, and going on."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import command, small_network, stop_at, stopped, write_photos

import tatamu
from tatamu import ModelFileError, SettingError, TrainingError
from tatamu.training.run_folder import RunFolder

FIXTURES = Path(__file__).with_name("fixtures")


def outcome(folder):
    rows = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    return (folder / "model.safetensors").read_bytes(), [row | {"seconds": 0} for row in rows]


@pytest.fixture
def photos(tmp_path, rng):
    return write_photos(tmp_path / "photos", {"a": 20, "b": 15}, rng)


@pytest.mark.parametrize(("is_pretrained", "epoch"), [(False, 3), (True, 1), (True, 3)])
def test_a_resumed_run_ends_with_the_same_bits(
    is_pretrained, epoch, photos, random_weights, tmp_path, monkeypatch
):
    def options():
        start = {"pretrained": random_weights} if is_pretrained else {"model": small_network()}
        return {"epochs": 4, "mirror": True, "seed": 5, "size": 48} | start

    tatamu.fit(photos, out=tmp_path / "whole", progress=False, **options())
    folder = stopped(photos, tmp_path / "broken", epoch, monkeypatch, **options())
    (folder / ".tatamu-0.part").write_bytes(b"half a file")
    result = command("train", photos, "--out", folder, "--resume", "--threads", 3)
    assert f"Resuming after epoch {epoch - 1}" in result.stderr
    assert outcome(folder) == outcome(tmp_path / "whole")
    assert (folder / "report.html").read_text().count("<img") == (
        tmp_path / "whole/report.html"
    ).read_text().count("<img")
    assert not list(folder.glob("*.part"))


def test_a_module_is_resumed_in_place(photos, tmp_path, monkeypatch):
    whole = tatamu.fit(photos, small_network(), epochs=3, progress=False)
    folder = stopped(photos, tmp_path / "run", 2, monkeypatch, model=small_network(), epochs=3)
    resumed = tatamu.fit(photos, network := small_network(), out=folder, resume=True)
    assert resumed.network is network
    assert resumed.predict(photos) == whole.predict(photos)


def test_kills_at_any_moment(tmp_path, rng):
    assert command("train", "--epochs", 12, "--out", tmp_path / "whole").returncode == 0
    arguments = [sys.executable, "-m", "tatamu", "train", "--epochs", "12", "--resume"]
    for stop in [signal.SIGKILL, signal.SIGINT] * 2:
        with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
            next(line for line in run.stderr if line.startswith(("Training", "Epoch")))
            time.sleep(rng.uniform(0, 0.3))
            run.send_signal(stop)
            assert "Traceback" not in run.stderr.read()
    assert command("train", "--epochs", 12, "--resume", cwd=tmp_path).returncode == 0
    assert outcome(tmp_path / "runs/digits") == outcome(tmp_path / "whole")


def test_a_write_that_fails_halfway_leaves_the_last_checkpoint(photos, tmp_path, monkeypatch):
    folder = stopped(photos, tmp_path / "run", 2, monkeypatch, model=small_network(), epochs=3)
    before = (folder / "checkpoint.safetensors").read_bytes()

    def full(descriptor):
        if os.fstat(descriptor).st_size > len(before):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ModelFileError, match=r"checkpoint.safetensors: No space left"):
        tatamu.fit(photos, out=folder, resume=True)
    assert (folder / "checkpoint.safetensors").read_bytes() == before

    (folder / "checkpoint.safetensors").write_bytes(before[: len(before) // 2])
    with pytest.raises(ModelFileError, match=r"checkpoint.safetensors is damaged"):
        tatamu.fit(photos, out=folder, resume=True)


def test_a_diverged_run_keeps_its_last_good_model(photos, tmp_path, monkeypatch):
    stop_at(3, monkeypatch, failure=None)
    with pytest.raises(TrainingError, match=r"epoch 3.*lower learning rate"):
        tatamu.fit(photos, network := small_network(), epochs=5, out=tmp_path / "run")
    saved = tatamu.load(tmp_path / "run").network.state_dict()
    assert len(outcome(tmp_path / "run")[1]) == 2
    assert all((saved[name] == array).all() for name, array in network.state_dict().items())


def test_what_cannot_be_resumed(photos, tmp_path, monkeypatch):
    folder = stopped(photos, tmp_path / "run", 2, monkeypatch, model=small_network(), epochs=3)
    with pytest.raises(TrainingError, match=r"holds another run.*--resume"):
        tatamu.fit(photos, out=folder)
    with pytest.raises(SettingError, match="has epochs 3, not 5"):
        tatamu.fit(photos, out=folder, resume=True, epochs=5)
    with RunFolder(folder, resume=True).claimed():
        assert "still going" in command("train", photos, "--out", folder, "--resume").stderr
    (photos / "a/0.jpg").rename(photos / "b/moved.jpg")
    with pytest.raises(TrainingError, match=r"not those that the run .* began with"):
        tatamu.fit(photos, out=folder, resume=True)

    (tmp_path / "settings.json").write_text('{"the user": "own"}')
    with pytest.raises(TrainingError, match=r"settings\.json"):
        tatamu.fit(photos, out=tmp_path, resume=True)
    assert "own" in (tmp_path / "settings.json").read_text()


def test_a_run_stopped_before_its_first_checkpoint_keeps_its_options(tmp_path, monkeypatch):
    stopped("digits", tmp_path, 1, monkeypatch, model="mlp", epochs=2, precision="bfloat16")
    resumed = tatamu.fit("digits", out=tmp_path, resume=True)
    assert (len(resumed.history), resumed.network.parameter_count()) == (2, 235_146)
    assert resumed.engine.precision == "bfloat16"


def test_a_model_in_format_1_still_opens(digits):
    classifier = tatamu.load(FIXTURES / "format-1.safetensors")
    assert classifier.evaluate("digits").accuracy == pytest.approx(0.912, abs=1e-3)
    assert classifier.predict(digits.images[0])[0].probability == pytest.approx(0.977665, abs=1e-5)
