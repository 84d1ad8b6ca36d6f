"""Whole commands, from start to exit."""

import compileall
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from race import KEEP_MEMORY

HERE = Path(__file__).parent
TATAMU = [sys.executable, "-m", "tatamu"]
FIRST_CALL = """
import sys, time, numpy as np, tatamu
net, x = tatamu.create_model("resnet50"), np.zeros((int(sys.argv[1]), 3, 224, 224), np.float32)
net.state_dict()  # draws the weights
step = tatamu.compile_step(net, tatamu.optim.SGD(momentum=0.9))
start = time.perf_counter()
step(x, np.zeros(len(x))) if sys.argv[2] == "train" else net(x)
print(time.perf_counter() - start)
"""


def timed(arguments, **environment):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        options = {
            "cwd": folder,
            "env": os.environ | environment,
            "capture_output": True,
            "text": True,
        }
        printed = subprocess.run(arguments, check=True, **options).stdout
        return time.perf_counter() - start, printed


def side_by_side(ours, theirs, rounds):
    """Median seconds after one run that fills the caches, and what each printed."""
    runs = [(timed(ours), timed(theirs, **KEEP_MEMORY)) for _ in range(rounds + 1)][1:]
    return [
        (statistics.median(s for s, _ in each), each[-1][1]) for each in zip(*runs, strict=True)
    ]


def whole_commands(data: Path, folder: Path, rounds: int):
    from tatamu.models import pretrained

    compileall.compile_dir(Path(pretrained.__file__).parents[1], quiet=1)  # as installing does
    mnist = data / "mnist"
    script = [sys.executable, HERE / "pytorch_train.py", mnist]
    (ours, said), (theirs, they_said) = side_by_side(
        [*TATAMU, "train", mnist, "--epochs", "2"], script, rounds
    )
    accuracies = " and ".join(
        re.search(r"Test accuracy (\S+)", text)[1] for text in (said, they_said)
    )
    yield "`tatamu train mnist --epochs 2`", ours, theirs, accuracies

    photo, names = folder / "photo.jpg", Path(pretrained.__file__).with_name("imagenet.txt")
    Image.effect_mandelbrot((500, 375), (-2, -1, 1, 1), 50).convert("RGB").save(photo)
    script = [
        sys.executable,
        HERE / "pytorch_predict.py",
        pretrained.find("resnet18", True)[0],
        names,
        photo,
    ]
    (ours, said), (theirs, they_said) = side_by_side(
        [*TATAMU, "predict", "resnet18", photo], script, rounds
    )
    assert said == they_said, (said, they_said)
    yield "`tatamu predict resnet18 photo.jpg`", ours, theirs, "the same answer"


def with_an_empty_cache():
    def cold(arguments):
        with tempfile.TemporaryDirectory() as cache:
            return timed(arguments, TATAMU_CACHE=cache)

    seconds, said = cold([*TATAMU, "train"])
    yield (
        f"`tatamu train`, to {re.search(r'Test accuracy (.+%)', said)[1]} on the held-out digits",
        seconds,
    )
    yield (
        "ResNet-50, the first call at batch 1",
        float(cold([sys.executable, "-c", FIRST_CALL, "1", "infer"])[1]),
    )
    yield (
        "ResNet-50, the first step at batch 16",
        float(cold([sys.executable, "-c", FIRST_CALL, "16", "train"])[1]),
    )
