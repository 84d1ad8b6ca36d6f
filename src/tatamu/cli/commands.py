"""The subcommands and their arguments."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import tatamu
from tatamu.api.loading import network_and_shape
from tatamu.backends import Engine
from tatamu.cli import printing
from tatamu.data.sources import SHIPPED, Dataset
from tatamu.errors import DataError, SettingError
from tatamu.explain.profile import profile
from tatamu.explain.summary import summarise
from tatamu.training.run_folder import MODEL, unused_folder

PATH = click.Path(path_type=Path, readable=False)  # tatamu names what it cannot read, and goes on
COUNT = click.IntRange(min=1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
weights_option = click.option(
    "--weights", help="For a network's name: a safetensors file or a Hugging Face repository."
)


def engine_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--device", default="cpu", help="cpu, a target such as cpu:avx2, or reference."
        ),
        click.option("--threads", type=int, help="By default, one for each core."),
        click.option("--precision", default="float32", help="The arithmetic."),
    ):
        command = option(command)
    return command


@click.group(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(tatamu.__version__, message="tatamu %(version)s")
def app() -> None:
    """Train, run and explain convolutional networks.

    MODEL is a model file, a run's folder, an ONNX file or a network's name. DATA is digits, mnist,
    fashion-mnist, cifar10, or a folder of IDX or CIFAR-10 binary files.
    """


@app.command()
@click.argument("data", default=SHIPPED)
@click.option("--model", default="lenet5", help="A network's name, or a model to train further.")
@click.option("--epochs", default=10, help="Passes over the data.")
@click.option("--batch-size", default=128, help="The most images in a step.")
@click.option("--lr", type=float, help="The peak learning rate. By default, the network's own.")
@click.option("--seed", default=0, help="The same seed gives the same model.")
@click.option("--out", type=PATH, help="The run's folder. By default, a new one in runs/.")
@engine_options
def train(data: str, out: Path | None, **options: Any) -> None:
    """Train a classifier.

    DATA is mnist, fashion-mnist, cifar10, or a folder of IDX or CIFAR-10 binary files. Without it,
    tatamu trains on the handwritten digits that it comes with.
    """
    out = out or unused_folder(Path("runs"), Path(data).resolve().name or "run")
    classifier = tatamu.fit(data, out=out, **options)
    printing.line(f"Saved {out / MODEL}")
    if Dataset(data).has("test"):
        result = classifier.evaluate(data, progress=True)
        printing.line(f"Test accuracy {result.accuracy:.2%} on {result.count:,} held-out images")


@app.command()
@click.argument("model")
@click.argument("data")
@json_option
@click.option("--batch-size", type=int, help="Images at a time.")
@weights_option
@engine_options
def evaluate(
    model: str, data: str, as_json: bool, batch_size: int | None, weights: str | None, **engine: Any
) -> None:
    """Measure a model on the data's test split."""
    classifier = tatamu.load(model, weights=weights or True, **engine)
    printing.evaluation(classifier.evaluate(data, batch_size, progress=True), as_json)


@app.command()
@click.argument("model")
@click.argument("paths", nargs=-1, required=True, type=PATH)
@json_option
@click.option("--csv", type=PATH, help="Also write the results to this file.")
@click.option("--top", default=1, help="How many classes to give for each picture.")
@weights_option
@engine_options
def predict(
    model: str,
    paths: tuple[Path, ...],
    as_json: bool,
    csv: Path | None,
    top: int,
    weights: str | None,
    **engine: Any,
) -> None:
    """Say what is in pictures, or in folders of them.

    An unreadable picture is named and skipped, and the exit status is then 1.
    """
    if csv and csv.exists() and csv.suffix.lower() != ".csv":
        raise SettingError(f"--csv would overwrite {csv}. Give it the name of a .csv file.")
    classifier = tatamu.load(model, weights=weights or True, **engine)
    failures, results, count = [], [], 0

    def skip(error: DataError) -> None:
        printing.complain(error)
        failures.append(error)

    for result in classifier.predict_each(paths, top, skip):
        printing.prediction(result, as_json)
        count += 1
        if csv:
            results.append(result)
    if not count and not failures:
        raise DataError(f"There are no pictures in {', '.join(map(str, paths))}.")
    if csv and results:
        printing.save_csv(csv, results)
    sys.exit(1 if failures else 0)


@app.command()
@click.argument("model")
@click.option("--size", type=COUNT, help="The images' height and width.")
@click.option("--profile", "timed", is_flag=True, help="Time each kernel instead.")
@click.option("--batch-size", type=COUNT, default=1, help="With --profile: images at a time.")
@engine_options
def summary(model: str, size: int | None, timed: bool, batch_size: int, **engine: Any) -> None:
    """List the layers, or time them.

    Each layer comes with its output shape, parameters, multiply-adds and receptive field.
    """
    network, shape = network_and_shape(model, size)
    if timed:
        printing.profile(profile(network, shape, batch_size, Engine(**engine)))
    else:
        printing.summary(summarise(network, shape), shape, network.parameter_count())


@app.command()
@click.argument("model")
@click.argument("out", type=PATH)
@weights_option
def export(model: str, out: Path, weights: str | None) -> None:
    """Write a model as an ONNX file.

    It has a free batch size, and states its class names and preprocessing.
    """
    if out.suffix.lower() != ".onnx" or out.resolve() == Path(model).resolve():
        raise SettingError(f"Cannot export to {out}. Name a new file that ends in .onnx.")
    tatamu.load(model, weights=weights or True).save(out)
    printing.line(f"Saved {out}")
