"""Training on CIFAR-10 and Fashion-MNIST from scratch."""

import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

from commands import HERE, TATAMU, side_by_side, timed
from race import KEEP_MEMORY


def _accuracy(said: str) -> float:
    return float(re.search(r"Test accuracy ([\d.]+)%", said)[1])


def beside_pytorch(cifar10: Path, epochs: int, device: str, rounds: int):
    for precision in "float32", "bfloat16":
        ours = [*TATAMU, "train", cifar10, "--precision", precision, "--device", device]
        ours += ["--epochs", str(epochs)]
        theirs = [sys.executable, HERE / "pytorch_quicknet.py", cifar10, str(epochs), precision]
        theirs.append(device)
        if device == "cpu":
            (a, said), (b, they_said) = side_by_side(ours, theirs, rounds)
        else:
            with tempfile.TemporaryDirectory() as empty:  # on a GPU, compiling counts
                a, said = timed(ours, TATAMU_CACHE=empty)
            b, they_said = timed(theirs, **KEEP_MEMORY)
        yield precision, a, b, f"{_accuracy(said):.1f}% and {_accuracy(they_said):.1f}%"


def whole_runs(data: Path, precision: str, seeds: int = 3):
    """Median seconds, and for each seed the accuracy: as it is, with one view, and in int8."""
    runs = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            options = ["--precision", precision, "--seed", str(seed), "--out", folder]
            seconds, said = timed([*TATAMU, "train", data, *options])
            one_view = timed([*TATAMU, "evaluate", folder, data, "--one-view", "--json"])[1]
            int8 = re.search(r"int8 +([\d.]+)%", timed([*TATAMU, "quantize", folder, data])[1])
        runs.append(
            (seconds, _accuracy(said), 100 * json.loads(one_view)["accuracy"], float(int8[1]))
        )
        print(runs[-1], flush=True)
    seconds, *accuracies = zip(*runs, strict=True)
    return statistics.median(seconds), accuracies
