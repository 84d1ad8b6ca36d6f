"""The arguments that several commands share, and the help on them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path, readable=False)  # tatamu names what it cannot read, and goes on
COUNT = click.IntRange(min=1)

MODEL_IS = "MODEL is a run's folder, a model file, an ONNX file or a network's name."
DATA_IS = (
    "DATA is a folder of photos with a folder for each class, a CSV file of paths and labels, one"
    " of digits, mnist, fashion-mnist and cifar10, or a folder of such a set's files."
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
weights_option = click.option(
    "--weights",
    metavar="SOURCE",
    help="For a network's name: a safetensors file or a Hugging Face repository.",
)
one_view_option = click.option(
    "--one-view", is_flag=True, help="For quicknet: do not average over views, which is faster."
)
threads_option = click.option("--threads", type=int, help="By default, one for each core.")
device_option = click.option(
    "--device",
    default="cpu",
    metavar="NAME",
    help="cpu, cuda, cpu:avx2 and the like, or reference.",
)
precision_option = click.option(
    "--precision", metavar="NAME", help="float32 (the default), bfloat16, or int8 after quantize."
)


def engine_options(command: Callable[..., None]) -> Callable[..., None]:
    """`precision` is passed only if it is given, so that a resumed run can keep its own."""

    @precision_option
    @threads_option
    @device_option
    @functools.wraps(command)
    def with_what_is_given(precision: str | None, **options: Any) -> None:
        command(**options, **{"precision": precision} if precision else {})

    return with_what_is_given


def epilog(*paragraphs: str, example: str) -> str:
    return "\n\n".join(
        [*paragraphs, f"\b\nExample: tatamu {example}"]
    )  # \b: click must not wrap it
