"""The subcommands and their arguments."""

import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

import tatamu
from tatamu.api.loading import network_and_shape
from tatamu.api.quantising import compare
from tatamu.backends import Engine
from tatamu.cli import printing
from tatamu.cli.options import (
    COUNT,
    DATA_IS,
    MODEL_IS,
    PATH,
    engine_options,
    epilog,
    json_option,
    one_view_option,
    threads_option,
    weights_option,
)
from tatamu.cli.prediction_files import HeatFiles, csv_rows
from tatamu.cluster import rank
from tatamu.data.folders import picture_files
from tatamu.data.sources import SHIPPED, Dataset
from tatamu.errors import DataError, SettingError
from tatamu.explain.profile import profile
from tatamu.explain.summary import summarise
from tatamu.progress import Reporter
from tatamu.training.run_folder import CHECKPOINT, MODEL, REPORT, default_folder, was_trained_on

QUANTISED = Path("model-int8.safetensors")


def _load(
    model: str, weights: str | None, one_view: bool = False, **engine: Any
) -> tatamu.Classifier:
    classifier = tatamu.load(model, weights=weights or True, **engine)
    if one_view:
        classifier.views = ()
    return classifier


def _is_file_of(model: str, path: Path) -> bool:
    own = Path(model), Path(model, MODEL), Path(model, CHECKPOINT)
    return path.resolve() in (file.resolve() for file in own)


def _warn_if_flattered(model: str, data: str) -> None:
    if was_trained_on(Path(model), Path(data)) and Dataset(data).split_to_score() == "train":
        Reporter().warn(
            f"The model was trained on the images in {data}, so this accuracy is too high. Its"
            f" {REPORT} has a fair one."
        )


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse,
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
    epilog="For a command's options and an example: tatamu COMMAND --help",
)
@click.version_option(tatamu.__version__, message="tatamu %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Train, run and explain convolutional networks."""
    if rank() and context.invoked_subcommand not in ("train", "evaluate", "predict"):
        context.exit()  # under mpiexec, only those three have work to share


@app.command(epilog=epilog(DATA_IS, example="train photos/"))
@click.argument("data", default=SHIPPED)
@click.option(
    "--model",
    metavar="MODEL",
    help="A network's name, such as resnet50, or a run to train further.",
)
@click.option(
    "--pretrained/--no-pretrained",
    default=None,
    help="Start from ImageNet weights. By default, photos do.",
)
@weights_option
@click.option(
    "--size",
    type=int,
    help="The side that photos are resized to. Smaller is faster. By default, up to 288.",
)
@click.option("--mirror/--no-mirror", default=None, help="Also train on mirrored images.")
@click.option("--epochs", type=int, help="Passes over the data. By default, 2 for photos.")
@click.option("--batch-size", type=int, help="The most images in a step.")
@click.option("--lr", type=float, help="The peak learning rate.")
@click.option("--seed", type=int, help="The same seed gives the same model. By default, 0.")
@click.option("--out", type=PATH, help="The run's folder. By default, a new one in runs/.")
@click.option("--resume", is_flag=True, help="Go on with that run, or the last one on this data.")
@engine_options
def train(
    data: str, out: Path | None, pretrained: bool | None, weights: str | None, **options: Any
) -> None:
    """Train a classifier, and write a report on it.

    What you leave out is chosen to suit the data. Without DATA, tatamu trains on the handwritten
    digits that it comes with.
    """
    if weights and pretrained is False:
        raise SettingError("--weights and --no-pretrained contradict each other.")
    source = Path(os.path.normpath(Path(data).absolute()))  # a link keeps the name that was typed
    name = source.stem if source.is_file() else source.name
    out = out or default_folder(Path("runs"), name or "run", options["resume"])
    try:
        classifier = tatamu.fit(data, out=out, pretrained=weights or pretrained, **options)
    except KeyboardInterrupt:
        quoted = f'"{out}"' if sys.platform == "win32" else shlex.quote(str(out))
        printing.complain(f"Stopped. To go on, add --resume --out {quoted}")
        sys.exit(130)
    printing.line(f"Saved {out / MODEL} and {out / REPORT}")
    if Dataset(data).has("test"):
        result = classifier.evaluate(data, progress=True, together=True)
        printing.line(f"Test accuracy {result.accuracy:.2%} on {result.count:,} held-out images")


@app.command(epilog=epilog(MODEL_IS, DATA_IS, example="evaluate runs/photos test-photos/"))
@click.argument("model")
@click.argument("data")
@json_option
@click.option("--batch-size", type=int, help="Images at a time.")
@one_view_option
@weights_option
@engine_options
def evaluate(model: str, data: str, as_json: bool, batch_size: int | None, **loading: Any) -> None:
    """Measure how often a model is right.

    It takes the test split or, if there is none, the validation split or all of the data.
    """
    result = _load(model, **loading).evaluate(data, batch_size, progress=True, together=True)
    printing.evaluation(result, as_json)
    _warn_if_flattered(model, data)


@app.command(epilog=epilog(MODEL_IS, example="predict runs/photos new/ --min-confidence 0.8"))
@click.argument("model")
@click.argument("paths", nargs=-1, required=True, type=PATH)
@json_option
@click.option("--csv", type=PATH, help="Also write the results to this file.")
@click.option("--top", default=1, help="How many classes to give for each picture.")
@click.option(
    "--min-confidence", default=0.0, help='Answer "unsure" below this probability, 0 to 1.'
)
@click.option("--explain", type=PATH, help="Write each picture with its Grad-CAM to this folder.")
@click.option(
    "--explain-class", metavar="NAME", help="With --explain: for this class, not for the answer."
)
@one_view_option
@weights_option
@engine_options
def predict(
    model: str,
    paths: tuple[Path, ...],
    as_json: bool,
    csv: Path | None,
    top: int,
    min_confidence: float,
    explain: Path | None,
    explain_class: str | None,
    **loading: Any,
) -> None:
    """Say what is in pictures, or in folders of them.

    An unreadable picture is named and skipped, and the exit status is then 1.
    """
    if csv and csv.exists() and csv.suffix.lower() != ".csv":
        raise SettingError(f"--csv would overwrite {csv}. Give it the name of a .csv file.")
    if explain_class is not None and explain is None:
        raise SettingError("--explain-class needs --explain, the folder for the pictures.")
    classifier = _load(model, **loading)
    files = (file for path in paths for file in picture_files(path))
    csv, explain = (None, None) if rank() else (csv, explain)
    heat_files = HeatFiles(explain) if explain else None
    counts: Counter[str] = Counter()

    def skip(error: DataError) -> None:
        printing.complain(error)
        counts["skipped"] += 1

    with csv_rows(csv, bool(min_confidence)) as write_row:
        results = classifier.predict_each(
            files, top, skip, min_confidence=min_confidence, together=True
        )
        for result in results:
            if heat_files and result.path:
                heat_files.add(result.path, classifier.grad_cam(result.path, explain_class).png())
            printing.prediction(result, as_json)
            write_row(result)
            counts["answered"] += 1
        if not counts:
            raise DataError(f"There are no pictures in {', '.join(map(str, paths))}.")
        if not counts["answered"]:
            sys.exit(1)  # which leaves an earlier CSV file as it was
    sys.exit(1 if counts["skipped"] else 0)


@app.command(epilog=epilog(MODEL_IS, example="summary resnet18"))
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


@app.command(epilog=epilog(MODEL_IS, example="explore runs/photos photo.jpg"))
@click.argument("model", required=False)
@click.argument("image", required=False)
@click.option("--out", type=PATH, default="page.html", help="The page to write.")
@click.option(
    "--data", metavar="DATA", help="Images in which to find what excites each filter most."
)
@click.option("--size", type=COUNT, help="The image's side, where the model leaves it open.")
@weights_option
@engine_options
def explore(
    model: str | None, image: str | None, out: Path, weights: str | None, **options: Any
) -> None:
    """Write a page that shows the inside of a network.

    Without MODEL, it is LeNet-5, trained on the digits that tatamu comes with.
    """
    if out.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"Cannot write the page to {out}. Name a file that ends in .html.")
    tatamu.explore(model, image, weights=weights or True, **options).save(out)
    printing.line(f"Saved {out}")


@app.command(epilog=epilog(MODEL_IS, example="export runs/photos model.onnx"))
@click.argument("model")
@click.argument("out", type=PATH)
@weights_option
def export(model: str, out: Path, weights: str | None) -> None:
    """Write a model as an ONNX file.

    It has a free batch size, and states its class names and preprocessing. This needs the onnx
    package: pip install onnx
    """
    if out.suffix.lower() != ".onnx" or _is_file_of(model, out):
        raise SettingError(f"Cannot export to {out}. Name a new file that ends in .onnx.")
    _load(model, weights).save(out)
    printing.line(f"Saved {out}")


@app.command(epilog=epilog(MODEL_IS, DATA_IS, example="quantize runs/photos photos/"))
@click.argument("model")
@click.argument("data")
@click.option("--out", type=PATH, help=f"The model file to write. By default, {QUANTISED}.")
@weights_option
@threads_option
@click.option("--device", default="cpu", metavar="NAME", help="cpu, or cpu:avx2 and the like.")
def quantize(model: str, data: str, out: Path | None, weights: str | None, **engine: Any) -> None:
    """Make a model smaller and faster, in int8.

    It is calibrated on DATA's training split. What that costs in accuracy is measured as by
    evaluate.
    """
    if out is None and QUANTISED.exists():
        raise SettingError(f"{QUANTISED} exists already. Name the file to write with --out.")
    out = out or QUANTISED
    original = _load(model, weights, **engine)
    if _is_file_of(model, out) or out.suffix.lower() not in (".safetensors", ".onnx"):
        raise SettingError(f"Cannot write to {out}. Name a new .safetensors or .onnx file.")
    if not out.parent.is_dir():
        raise SettingError(f"Cannot write to {out}: there is no folder {out.parent}.")
    smaller = tatamu.quantize(original, data, **engine)
    printing.before_and_after(*compare([original, smaller], data, Reporter()))
    _warn_if_flattered(model, data)
    smaller.save(out)
    printing.line(f"Saved {out}")
