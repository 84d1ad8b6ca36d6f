"""Every command in the pages on photos, commands and precision runs, on tiny stand-ins."""

import re
import shlex
import shutil
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner
from helpers import scene, write_idx_folder, write_photos
from PIL import Image

from tatamu.cli.commands import app
from tatamu.data.sources import Dataset
from tatamu.formats.model_file import load_model

DOCS = Path(__file__).parents[1] / "docs"

# Added to each line that starts a run, since the default networks would take minutes.
SMALLER = {"photos/": "--model lenet5 --epochs 1", "cifar10": "--model mlp --epochs 1"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S)


def succeeds(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, (arguments, result.output)
    return result.output


@pytest.fixture
def workplace(tmp_path, monkeypatch, rng, digits):
    """A folder with a data set's name is used instead of a download."""
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", {"cat": 8, "dog": 8}, rng)
    shutil.copytree("photos/cat", "new")
    scene(rng, "red").save("photo.jpg")
    Image.fromarray(digits.images[0, 0]).save("seven.png")
    for name in "digits", "mnist":
        write_idx_folder(tmp_path / name, digits.images[:100, 0], digits.labels[:100])
    Path("cifar10").mkdir()
    for name in "data_batch_1.bin", "test_batch.bin":
        rng.integers(0, 10, (20, 3073), np.uint8).tofile(f"cifar10/{name}")

    def imagenet_model(name, weights):
        return load_model(Path("runs/photos/model.safetensors"))

    for module in "loading", "exploring":
        monkeypatch.setattr(f"tatamu.api.{module}.imagenet_model", imagenet_model)


@pytest.mark.parametrize("page", ["photos", "commands", "precision"])
def test_each_command_succeeds(page, workplace):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    if page == "precision":
        lines.insert(0, "tatamu train photos/")
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        assert program == "tatamu"
        if arguments[0] == "train" and not {"--model", "--resume"} & {*arguments}:
            arguments += " ".join(SMALLER.get(word, "") for word in arguments).split()
        if "--profile" in arguments:
            arguments[1] = "lenet5"
        assert succeeds(*arguments), line
        files = [word for word in arguments if re.search(r"\.[a-z]+$", word)]
        assert all(Path(file).is_file() for file in files), line


def test_the_options_that_the_pages_name_exist_and_each_one_has_help():
    options = [option for command in app.commands.values() for option in command.params]
    known = {name for option in options for name in option.opts + option.secondary_opts}
    pages = "".join((DOCS / f"{x}.md").read_text() for x in ("photos", "commands", "precision"))
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", pages)) <= known
    assert all(option.help for option in options if isinstance(option, click.Option))
    assert "..." not in succeeds("--help").partition("Commands:")[2]
    for name in app.commands:
        assert f"Example: tatamu {name} " in succeeds(name, "--help")


def test_the_table_on_the_photos_page(tmp_path):
    (drawing,) = blocks("photos", "text")
    (tmp_path / "labels.csv").write_text("\n".join(re.findall(r"\S+,\S+$", drawing, re.M)))
    entries = Dataset(tmp_path / "labels.csv").listing.entries
    assert [(x.path.name, x.label) for x in entries] == [("1.jpg", "cat"), ("2.jpg", "dog")]


def test_the_shipped_digits_are_as_many_as_the_data_page_says():
    train, test = (len(Dataset("digits").read(split)) for split in ("train", "test"))
    assert f"| `digits` | {train:,} and {test:,} of MNIST" in (DOCS / "data.md").read_text()
    assert not blocks("data", r"\w+"), "run the page's new examples here"
