"""Seeded tangles of tensor operations, which try fusion and layouts harder than layers do."""

import numpy as np
import pytest
from guarded import guard_every_buffer
from helpers import TARGETS, assert_close
from test_random_networks import seeds

import tatamu
from tatamu import ShapeError
from tatamu.nn import functional as F


def tangle(x, seed):
    rng, values = np.random.default_rng(seed), [x]

    def conv(a, filters, side):
        w = rng.standard_normal((filters, a.shape[1], side, side))
        return F.conv2d(a, w / np.sqrt(w[0].size), padding="same")

    moves = [
        lambda a, b: conv(a, int(rng.choice([1, 6, 16, 32, 35])), int(rng.choice([1, 3]))),
        lambda a, b: conv(a, a.shape[1], 1) * conv(a, 1, 1).sigmoid() + a,
        lambda a, b: conv(a, 1, 1).sigmoid() * conv(a, 19, 1),
        lambda a, b: (a * b).tanh(),
        lambda a, b: a - b.mean(tuple(np.flatnonzero(rng.integers(2, size=4))), keepdim=True),
        lambda a, b: F.softmax(a, int(rng.integers(4))),
        lambda a, b: F.cat([a, b, a], int(rng.choice([1, 1, 3]))),
        lambda a, b: a.permute(0, *(rng.permutation(3) + 1)),
        lambda a, b: a.reshape(a.shape[0], a.shape[2], -1, a.shape[3]),
        lambda a, b: a[:, rng.integers(2) :: rng.choice([1, 2, -1]), :, :: rng.integers(1, 4)],
        lambda a, b: F.pad(a, rng.integers(0, 3, 6).tolist(), value=0.5),
        lambda a, b: F.relu(F.batch_norm(a, None, None, eps=0.1)),
        lambda a, b: F.avg_pool2d(a, 3, int(rng.integers(1, 3)), 1),
        lambda a, b: F.adaptive_avg_pool2d(a, 1) * a,
        lambda a, b: F.pad(a, (0, 1, 1, 1), str(rng.choice(["reflect", "replicate", "circular"]))),
        lambda a, b: F.adaptive_avg_pool2d(a, rng.integers(1, 4, 2).tolist()),
    ]
    while len(values) < 9:
        try:
            values.append(
                moves[rng.integers(len(moves))](values[-1], values[rng.integers(len(values))])
            )
        except ShapeError:
            continue
    return sum((value * rng.standard_normal(tuple(value.shape))).mean() for value in values[-4:])


@pytest.mark.parametrize("seed", seeds(24))
def test_gradients_match_the_reference(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(
        [rng.choice(sides) for sides in ([2, 3, 17], [3, 16, 21], [2, 5, 8], [1, 7, 18])]
    )
    monkeypatch.setattr("tatamu.backends.cpu.plan.PART_CYCLES", 100)
    if seed % 2:
        guard_every_buffer(monkeypatch, at_end=seed % 4 == 1)
    devices = "reference", TARGETS[seed % len(TARGETS)]
    want, got = (tatamu.grad(lambda x: tangle(x, seed), device=device)(x) for device in devices)
    assert_close(got * x.size, want * x.size, 1e-4)
