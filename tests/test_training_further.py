"""A model is never praised for photos that it has been trained on, in any run."""

import shutil

import pytest
from helpers import command, small_network, stopped, write_photos

import tatamu
from tatamu import SettingError
from tatamu.training.checkpoint import load_checkpoint

CAVEAT = "That is too high if"


def train(data, model, out, **options):
    """Gives the fingerprints of the photos that it has trained on, and validated on."""
    tatamu.fit(data, model, out=out, progress=False, **{"epochs": 1} | options)
    past = load_checkpoint(out / "checkpoint.safetensors").after
    return set(past.trained), set(past.validated)


@pytest.fixture
def first(tmp_path, rng):
    photos = write_photos(tmp_path / "photos", {"a": 20, "b": 20}, rng)
    return photos, tmp_path / "1", *train(photos, small_network(), tmp_path / "1")


def test_old_photos_keep_their_side_through_several_runs(first, tmp_path, rng, monkeypatch):
    photos, run, trained, validated = first
    more = write_photos(tmp_path / "more", {"a": 14, "b": 14}, rng)
    second = train(more, run, tmp_path / "2")
    assert [len(second[0] - trained), len(second[1] - validated)] == [24, 4]

    for name in "ab":
        shutil.copytree(more / name, photos / name / "renamed")
    start, options = tmp_path / "2/model.safetensors", {"seed": 3, "epochs": 2}
    assert train(photos, start, tmp_path / "3", **options) == second
    assert "58 images to train on" in (page := (tmp_path / "3/report.html").read_text())
    assert CAVEAT not in page

    stopped(photos, tmp_path / "4", 2, monkeypatch, model=start, **options)
    shutil.rmtree(tmp_path / "2")
    tatamu.fit(photos, out=tmp_path / "4", resume=True, progress=False)
    assert len({(tmp_path / n / "model.safetensors").read_bytes() for n in "34"}) == 1


def test_a_given_validation_photo_that_was_trained_on_is_not_scored(first, tmp_path, rng):
    photos, run, _, _ = first
    split = write_photos(tmp_path / "split", {"train/a": 5, "train/b": 5}, rng)
    shutil.copytree(photos, split / "val")
    train(split, run, tmp_path / "2")
    assert "and 6 to validate on" in (tmp_path / "2/report.html").read_text()


def test_held_out_photos_that_are_passed_alone_are_learnt(tmp_path, rng):
    photos = write_photos(tmp_path / "x", {"train/a": 5, "train/b": 5, "val/a": 3, "val/b": 3}, rng)
    trained, validated = train(photos, small_network(), tmp_path / "1")
    assert train(photos / "val", tmp_path / "1", tmp_path / "2") == (trained | validated, set())


def test_a_model_without_its_checkpoint_gets_a_warning_that_lasts(first, tmp_path, caplog):
    photos, run, _, _ = first
    assert CAVEAT not in (run / "report.html").read_text()
    (run / "checkpoint.safetensors").unlink()
    for start, name in (run, "2"), (tmp_path / "2", "3"), (tatamu.load(run), "4"):
        caplog.clear()
        train(photos, start, tmp_path / name)
        assert "not known which photos" in caplog.text
        assert CAVEAT in (tmp_path / name / "report.html").read_text()
    with pytest.raises(SettingError, match="keeps its own, 40"):
        tatamu.fit(photos, run, size=64)


def test_the_commands_warn_of_a_score_on_the_training_photos(first, tmp_path):
    photos, run, _, _ = first
    other = shutil.copytree(photos, tmp_path / "other")
    (photos / "a/empty.jpg").touch()
    said = command("quantize", run, "photos", cwd=tmp_path).stderr
    assert (said.count("this accuracy is too high"), said.count("empty.jpg")) == (1, 1)
    assert "too high" in command("evaluate", run, photos).stderr
    assert command("evaluate", run, other).stderr == ""
