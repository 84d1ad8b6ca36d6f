"""Stopping a run at any moment, and going on."""

import csv
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import command, small_network, stop_at, stopped, write_photos

import tatamu
from tatamu import ModelFileError, SettingError, TrainingError
from tatamu.nn.step import Step
from tatamu.training.run_folder import CHECKPOINT, RunFolder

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


def test_every_epoch_has_an_order_of_its_own_also_after_resuming(digits, tmp_path, monkeypatch):
    orders, step = [], Step.__call__

    def noting(self, x, labels, **options):
        orders.append(tuple(labels))  # one batch holds the whole epoch
        return step(self, x, labels, **options)

    monkeypatch.setattr(Step, "__call__", noting)
    data, start = (
        (digits.images[:100], digits.labels[:100]),
        FIXTURES / "format-2-checkpoint.safetensors",
    )
    stopped(data, tmp_path, 3, monkeypatch, model=start, epochs=4)
    tatamu.fit(data, out=tmp_path, resume=True)
    assert [orders.index(order) for order in orders] == [0, 1, 2, 2, 4]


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


class Killed(BaseException):
    """Nothing catches it. The test puts back the folder as it was at that moment."""


@pytest.mark.parametrize("is_killed", [False, True], ids=["full disk", "kill"])
def test_no_save_is_a_bad_moment_to_stop(is_killed, digits, tmp_path, monkeypatch):
    """The options are given again only if not even the first save was made."""
    data, options = (digits.images[:100], digits.labels[:100]), {"epochs": 2, "seed": 7}
    calls, stop, sync = 0, None, os.fsync

    def failing_sync(descriptor):
        nonlocal calls
        if stat.S_ISDIR(os.fstat(descriptor).st_mode) and not is_killed:
            return sync(descriptor)
        if (calls := calls + 1) != stop:
            return None
        if not is_killed:
            raise OSError(28, "No space left on device")
        shutil.copytree(tmp_path / "running", tmp_path / f"stopped-{stop}")
        raise Killed

    def train(folder, **options):
        return tatamu.fit(data, out=folder, progress=False, threads=1, **options)

    start = FIXTURES / "format-2-checkpoint.safetensors"
    monkeypatch.setattr(os, "fsync", failing_sync)
    train(tmp_path / "whole", model=start, **options)
    assert calls == 9 * (1 + is_killed)  # the settings twice, three files an epoch, the report
    for stop in range(1, calls + 1):
        calls, folder = 0, tmp_path / f"stopped-{stop}"
        with pytest.raises(Killed if is_killed else tatamu.TatamuError) as failure:
            train(tmp_path / "running" if is_killed else folder, model=start, **options)
        assert is_killed or f"Cannot write {folder}" in str(failure.value)
        shutil.rmtree(tmp_path / "running", ignore_errors=True)
        train(folder, resume=True, **({"model": start} | options if stop == 1 else {}))
        assert outcome(folder) == outcome(tmp_path / "whole"), stop
        assert (folder / "report.html").exists() and not list(folder.glob("*.part")), stop


def test_a_diverged_run_keeps_its_last_good_model(photos, tmp_path, monkeypatch):
    stop_at(3, monkeypatch, failure=None)
    with pytest.raises(TrainingError, match=r"epoch 3.*lower learning rate"):
        tatamu.fit(photos, network := small_network(), epochs=5, out=tmp_path / "run")
    saved = tatamu.load(tmp_path / "run").network.state_dict()
    assert len(outcome(tmp_path / "run")[1]) == 2
    assert all((saved[name] == array).all() for name, array in network.state_dict().items())
    page = (tmp_path / "run/report.html").read_text()
    assert "diverged in epoch 3" in page and "from epoch 2" in page


def test_a_run_that_diverges_at_once_reports_on_its_new_last_layer(
    photos, random_weights, tmp_path, monkeypatch
):
    stop_at(1, monkeypatch, failure=None)
    with pytest.raises(TrainingError, match="has the last good model, and a report"):
        tatamu.fit(photos, pretrained=random_weights, size=48, out=tmp_path / "run")
    assert "from before the first epoch" in (tmp_path / "run/report.html").read_text()
    with pytest.raises(TrainingError, match=r"than 0.003.$"):
        tatamu.fit(photos, small_network(), out=tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_a_loss_that_explodes_but_stays_finite_gets_a_warning(digits, tmp_path, caplog):
    tatamu.fit((digits.images[:300], digits.labels[:300]), "mlp", lr=3, epochs=1, out=tmp_path)
    assert "where guessing gives 2.3" in caplog.text
    assert "Training went wrong" in (tmp_path / "report.html").read_text()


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


def answers(classifier, digits):
    return {answer.label: answer.probability for answer in classifier.predict(digits.images[:2])}


def test_a_model_in_format_2_opens_whole(digits, tmp_path):
    classifier = tatamu.load(path := FIXTURES / "format-2.safetensors")
    assert answers(classifier, digits) == pytest.approx({"七": 0.406858, "二": 0.145533}, abs=1e-5)
    assert (classifier.temperature, classifier.views) == (1.25, ((0, 0), (1, 0), (-1, 1)))
    steps = classifier.preprocessing
    assert (steps.is_digit, steps.crop, steps.filter) == (True, 0.875, "bicubic")
    classifier.save(tmp_path / "again")
    stored, again = map(safetensors.numpy.load_file, (path, tmp_path / "again"))
    np.testing.assert_equal(again, stored)


def test_a_checkpoint_in_format_2_opens_and_resumes(digits, tmp_path):
    """It was stopped after two epochs of three. The last figures are those of an unbroken run."""
    path = shutil.copy(FIXTURES / "format-2-checkpoint.safetensors", tmp_path / CHECKPOINT)
    want = {"7": 0.936013, "1": 0.419305}
    assert answers(tatamu.load(path), digits) == pytest.approx(want, abs=1e-5)
    resumed = tatamu.fit((digits.images[:200], digits.labels[:200]), out=tmp_path, resume=True)
    losses = [epoch.train_loss for epoch in resumed.history]
    assert losses == pytest.approx([2.540508, 1.927720, 1.512529], abs=1e-4)
    assert answers(resumed, digits) == pytest.approx({"7": 0.97625, "2": 0.345741}, abs=1e-3)
    assert not resumed.network.norm.bias.data.any()  # which was frozen


def test_a_checkpoint_of_a_later_format_is_refused_and_kept(tmp_path):
    content = (FIXTURES / "format-2-checkpoint.safetensors").read_bytes()
    (tmp_path / CHECKPOINT).write_bytes(later := content.replace(b'format\\": 2', b'format\\": 3'))
    with pytest.raises(ModelFileError, match=f"{CHECKPOINT} is in format 3. Upgrade"):
        tatamu.fit(out=tmp_path, resume=True)
    assert (tmp_path / CHECKPOINT).read_bytes() == later


def test_a_table_that_is_open_elsewhere_does_not_stop_the_run(tmp_path, monkeypatch, caplog):
    def replace(self, target, usual=Path.replace):
        if target.name == "metrics.csv":
            raise PermissionError(13, "Access is denied")
        return usual(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        tatamu.fit(epochs=1, out=tmp_path, progress=False)
    assert "metrics.csv: Access is denied. Close it" in caplog.text
    tatamu.fit(out=tmp_path, resume=True, progress=False)
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 2
