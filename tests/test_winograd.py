"""Winograd's algorithm, forced on shapes where the cost model would not choose it."""

from dataclasses import replace

import numpy as np
import pytest
from guarded import guard_every_buffer
from helpers import TARGETS, assert_close, counting

import tatamu
from tatamu import nn
from tatamu.backends.cpu import costs
from tatamu.backends.cpu.kernels.transforms import POINTS, transforms
from tatamu.backends.cpu.kernels.winograd import Transformed


@pytest.fixture
def force(monkeypatch):
    """Gives a function that fixes a tile's outputs. Fails a test that ran no Winograd kernel."""
    made, make, best = [], Transformed.__init__, costs.tiling_of

    def fix(outputs):
        monkeypatch.setattr(
            costs, "best_tiling", lambda *a: replace(best(outputs, *a[:3], a[4]), cycles=0)
        )

    monkeypatch.setattr(Transformed, "__init__", lambda *a: made.append(make(*a)))
    yield fix
    assert made


@pytest.mark.parametrize(("side", "taps"), [(s, t) for s in POINTS for t in range(1, s + 1)])
def test_the_matrices_filter_exactly(side, taps, rng):
    m, signal, weights = transforms(side - taps + 1, taps), rng.random(side), rng.random(taps)
    assert_close(
        m.output @ ((m.filter @ weights) * (m.input @ signal)), np.correlate(signal, weights), 1e-9
    )


@pytest.mark.parametrize("device", TARGETS)
@pytest.mark.parametrize("outputs", [(2, 2), (4, 4), (6, 5), (7, 7)])
def test_worked_values_and_the_reach_of_a_nan(device, outputs, force):
    force(outputs)
    layer, x = nn.Conv2d(64, 64, 3, padding=1, bias=False), counting(7, 10, 64).repeat(2, 0)
    layer.weight.data = np.broadcast_to(counting(3, 3) / 64, (64, 64, 3, 3))
    run = tatamu.compile(layer, device=device)
    clean = run(x)
    assert_close(
        clean[:, :, ::6, ::9], np.broadcast_to([[213, 379], [935, 805]], (2, 64, 2, 2)), 1e-4
    )
    assert_close(clean[:, :, 3, 4], np.full((2, 64), 1761), 1e-4)

    spoilt = x.copy()
    spoilt[0, :, 3, 4] = np.nan
    result = run(spoilt)
    assert np.isnan(result[0, :, 2:5, 3:6]).all()
    np.testing.assert_array_equal(result[1], clean[1])
    np.testing.assert_array_equal(run(x), clean)


def check_against_reference(layer, x, device, rng):
    want = tatamu.compile(layer, device="reference")(x)
    assert_close(tatamu.compile(layer, device=device)(x), want, 1e-4)

    def weighted(x, w, dy):
        return (nn.functional.conv2d(x, w, None, layer.stride, layer.padding) * dy).sum()

    arrays = x, layer.weight.data, rng.standard_normal(want.shape)
    got, want = (tatamu.grad(weighted, (0, 1), device=d)(*arrays) for d in (device, "reference"))
    for pair in zip(got, want, strict=True):
        assert_close(*pair, 1e-4)


@pytest.mark.parametrize("height", range(1, 14))
@pytest.mark.parametrize("padding", [0, 1, 2])
def test_every_small_side_and_padding(height, padding, force, rng, monkeypatch):
    force((2 + height % 6, 2 + (height + padding) % 6))
    guard_every_buffer(monkeypatch, at_end=height % 2)
    layer = nn.Conv2d(19, 35, 3, padding=padding, seed=0)
    sides = (max(side, 3 - 2 * padding) for side in (height, 14 - height))
    check_against_reference(
        layer, rng.standard_normal((2, 19, *sides)), TARGETS[height % len(TARGETS)], rng
    )


@pytest.mark.parametrize("seed", range(18))
def test_other_filters_and_strides(seed, force, monkeypatch):
    rng = np.random.default_rng(seed)
    stride, padding = (tuple(rng.integers(low, 4, 2).tolist()) for low in (1, 0))
    taps = [int(rng.integers(step + 1, 3 * step + 3)) for step in stride]
    force(tuple(rng.integers(1, 5, 2).tolist()))
    guard_every_buffer(monkeypatch, at_end=seed % 2)
    channels = int(rng.choice([1, 3, 16, 32, 150]))
    layer = nn.Conv2d(channels, int(rng.choice([5, 40, 140])), taps, stride, padding, seed=0)
    x = rng.standard_normal((rng.integers(1, 6), channels, *rng.integers(12, 30, 2)))
    check_against_reference(layer, x, TARGETS[seed % len(TARGETS)], rng)
