"""What several test files share."""

import gzip
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tatamu
from tatamu import nn
from tatamu.backends.cpu.targets import usable_targets
from tatamu.models import ARCHITECTURES
from tatamu.training.loop import Trainer

TARGETS = [f"cpu:{target.name}" for target in usable_targets()]

every_device = pytest.mark.parametrize("device", ["reference", *TARGETS])

# These differ from a smaller sibling only in their depth.
DEEPER = r"vgg1[369](_bn)?|resnet(34|101|152|56)|plain56"
every_network = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if re.fullmatch(DEEPER, name) else [])
        for name in ARCHITECTURES
    ],
)


def assert_close(got, want, tolerance=1e-5):
    """Within `tolerance` of the largest expected value, with the same shape, NaNs and infs."""
    want = np.asarray(want)
    assert np.shape(got) == want.shape
    scale = max(np.abs(want[np.isfinite(want)]).max(initial=0), 1e-3)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def counting(height, width, channels=1):
    """1, 2, 3, ... row by row, in each channel of one image."""
    image = np.arange(1, height * width + 1, dtype=np.float32).reshape(1, 1, height, width)
    return image.repeat(channels, 1)


def image(rows, channels=1):
    return np.array(rows, np.float32)[None, None].repeat(channels, 1)


def python(*arguments, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )


def command(*arguments, **options):
    return python("-m", "tatamu", *arguments, **options)


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        + array.astype("u1").tobytes()
    )


def write_idx_folder(folder, images, labels, splits=("train", "t10k")):
    folder.mkdir(parents=True, exist_ok=True)
    for split in splits:
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (folder / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(labels)))
    return folder


def relative_error(got, want):
    assert np.shape(got) == np.shape(want)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def scene(rng, colour, size=(48, 40)):
    """A picture unlike any other, tinted with its class's colour."""
    blobs = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).resize(size, Image.BICUBIC)
    return Image.blend(blobs, Image.new("RGB", size, colour), 0.4)


def write_photos(folder, counts, rng, colours=("red", "blue", "lime", "yellow")):
    """`counts` maps a class's folder to its number of photos."""
    for (name, count), colour in zip(counts.items(), colours, strict=False):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            scene(rng, colour).save(folder / name / f"{number}.jpg", quality=92)
    return folder


def small_network(classes=2):
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, stride=2, seed=0), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes, seed=1)),
    )


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / page).read_text(), re.S)


def onnx_recipe():
    return next(code for code in python_blocks("docs/onnx.md") if "onnxruntime" in code)


def stop_at(epoch, monkeypatch, failure=KeyboardInterrupt):
    def train(self, number, reporter, whole=Trainer._train):
        loss = whole(self, number, reporter)
        if number == epoch and failure:
            raise failure
        return np.nan if number == epoch else loss

    monkeypatch.setattr(Trainer, "_train", train)


def stopped(data, folder, epoch, monkeypatch, **options):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(epoch, patch)
        tatamu.fit(data, out=folder, progress=False, **options)
    return folder
