"""The subcommands and their arguments."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from tatamu.api import fit, load
from tatamu.api.loading import network_and_shape
from tatamu.backends import Engine
from tatamu.cli import printing
from tatamu.data.sources import SHIPPED, Dataset
from tatamu.errors import DataError, SettingError
from tatamu.explain.profile import profile
from tatamu.explain.summary import summarise
from tatamu.training.run_folder import MODEL, unused_folder

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DATA_HELP = "digits, mnist, fashion-mnist, cifar10, or a folder of IDX or CIFAR-10 binary files."
ModelName = Annotated[
    str, typer.Argument(help="A model file, a run's folder, an ONNX file, or a network's name.")
]
WeightsOption = Annotated[
    str | None,
    typer.Option(help="For a network's name: a safetensors file or a Hugging Face repository."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Precision = Annotated[str, typer.Option(help="The arithmetic.")]
Threads = Annotated[int | None, typer.Option(help="By default, one for each core.")]
Device = Annotated[
    str, typer.Option(help="cpu, one target such as cpu:avx2, or reference (NumPy).")
]


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"tatamu {version('tatamu')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train, run and explain convolutional networks."""


@app.command()
def train(
    data: Annotated[str, typer.Argument(help=DATA_HELP)] = SHIPPED,
    model: Annotated[
        str, typer.Option(help="A network's name, or a model to train further.")
    ] = "lenet5",
    epochs: Annotated[int, typer.Option(help="Passes over the data.")] = 10,
    batch_size: Annotated[int, typer.Option(help="The most images in a step.")] = 128,
    lr: Annotated[float | None, typer.Option(help="The peak learning rate.")] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.")] = 0,
    precision: Precision = "float32",
    threads: Threads = None,
    device: Device = "cpu",
    out: Annotated[Path | None, typer.Option(help="By default, a new folder in runs/.")] = None,
) -> None:
    """Train a classifier. With no DATA, on the handwritten digits that come with tatamu."""
    out = out or unused_folder(Path("runs"), Path(data).resolve().name or "run")
    classifier = fit(
        data,
        model,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        precision=precision,
        threads=threads,
        device=device,
        out=out,
    )
    printing.line(f"Saved {out / MODEL}")
    if Dataset(data).has("test"):
        result = classifier.evaluate(data, progress=True)
        printing.line(f"Test accuracy {result.accuracy:.2%} on {result.count:,} held-out images")


@app.command()
def evaluate(
    model: ModelName,
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    as_json: AsJson = False,
    batch_size: Annotated[int | None, typer.Option(help="Images at a time.")] = None,
    weights: WeightsOption = None,
    precision: Precision = "float32",
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Measure a model on the data's test split."""
    classifier = load(
        model, weights=weights or True, precision=precision, threads=threads, device=device
    )
    printing.evaluation(classifier.evaluate(data, batch_size, progress=True), as_json)


@app.command()
def predict(
    model: ModelName,
    paths: Annotated[list[Path], typer.Argument(help="Pictures, or folders of them.")],
    as_json: AsJson = False,
    csv: Annotated[Path | None, typer.Option(help="Also write the results to this file.")] = None,
    top: Annotated[int, typer.Option(help="How many classes to give for each picture.")] = 1,
    weights: WeightsOption = None,
    precision: Precision = "float32",
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Say what is in pictures. An unreadable one is named and skipped, and the exit status is 1."""
    if csv and csv.exists() and csv.suffix.lower() != ".csv":
        raise SettingError(f"--csv would overwrite {csv}. Give it the name of a .csv file.")
    classifier = load(
        model, weights=weights or True, precision=precision, threads=threads, device=device
    )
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
    raise typer.Exit(1 if failures else 0)


@app.command()
def summary(
    model: ModelName,
    size: Annotated[int | None, typer.Option(min=1, help="The images' height and width.")] = None,
    timed: Annotated[bool, typer.Option("--profile", help="Time each kernel instead.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="With --profile: images at a time.")] = 1,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """List the layers: output shapes, parameters, multiply-adds and receptive fields."""
    network, shape = network_and_shape(model, size)
    if timed:
        printing.profile(profile(network, shape, batch_size, Engine(device, threads=threads)))
    else:
        printing.summary(summarise(network, shape), shape, network.parameter_count())


@app.command()
def export(
    model: ModelName,
    out: Annotated[Path, typer.Argument(help="The .onnx file to write.")],
    weights: WeightsOption = None,
) -> None:
    """Write a model as ONNX, with a free batch size, its class names and its preprocessing."""
    if out.suffix.lower() != ".onnx" or out.resolve() == Path(model).resolve():
        raise SettingError(f"Cannot export to {out}. Name a new file that ends in .onnx.")
    load(model, weights=weights or True).save(out)
    printing.line(f"Saved {out}")
