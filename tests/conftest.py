import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import command

import tatamu
from tatamu.data.sources import Dataset

# Tests leave the user's cache alone, and share one of their own so that a second run is quick.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TATAMU_CACHE", str(Path(__file__).parents[1] / ".test_cache"))
# For pytest's workers: the oracles take a core each, and glibc keeps freed memory, since getting it
# back from the system is a third of the time that the large networks take.
os.environ.update(OMP_NUM_THREADS="1", MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_="4000000000")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def datasets():
    """The folder that holds mnist/, fashion-mnist/, cifar10/, flowers/ and formats/."""
    return Path(os.environ["TATAMU_TEST_DATA"])


@pytest.fixture(scope="session")
def digits():
    """The shipped digits that no model here trains on."""
    return Dataset("digits").read("test")


@pytest.fixture(scope="session")
def digit_run(tmp_path_factory):
    """The folder of `tatamu train` with no arguments, and what it printed."""
    folder = tmp_path_factory.mktemp("first-run")
    result = command("train", cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder / "runs" / "digits", result


@pytest.fixture(scope="session")
def random_weights(tmp_path_factory):
    """They stand in for ResNet-18's ImageNet weights, and need no download."""
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    safetensors.numpy.save_file(tatamu.create_model("resnet18", seed=0).state_dict(), path)
    return path
