import functools
import resource
from pathlib import Path

import numpy as np
import pytest
from damage import (
    MOST_BYTES,
)

import tatamu
from tatamu import Preprocessing, nn
from tatamu.nn.tensor import apply
from tatamu.ops import OPS


@pytest.fixture(autouse=True)
def little_memory():
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + MOST_BYTES, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, limits)


def one_layer(op, sample):
    """A classifier whose scores depend on that operator."""
    layer, network = nn.Module(), nn.Module()
    first, *others = (np.ones(x) if isinstance(x, tuple) else x for x in sample.inputs)
    layer.inputs = [nn.Buffer(x) for x in others]
    layer.forward = lambda x: apply(op, x, *layer.inputs, **sample.attrs)
    network.layer, network.first = layer, nn.Buffer(first)
    network.forward = lambda x: x.flatten(1) * layer(network.first).sum()
    return tatamu.Classifier(network, "ab", Preprocessing((1, 1, 2)))


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """Gives the content of a file for each operator that has attributes."""

    @functools.cache
    def files(ending):
        path, found = tmp_path_factory.mktemp("layers") / f"layer{ending}", []
        for op in OPS.values():
            for sample in [sample for sample in op.samples if sample.attrs][:2]:
                if ending != ".onnx" or op.name not in ("im2col", "col2im"):
                    one_layer(op, sample).save(path)
                    found.append(path.read_bytes())
        return found

    return files
