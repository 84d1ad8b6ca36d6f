"""What several test files share."""

import gzip
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from tatamu.backends.cpu.targets import usable_targets

TARGETS = [f"cpu:{target.name}" for target in usable_targets()]

every_device = pytest.mark.parametrize("device", ["reference", *TARGETS])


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
