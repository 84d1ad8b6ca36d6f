"""Seeded random networks: the compiled path against the reference, with guard pages.

TATAMU_RANDOM_NETWORKS=2000 runs that many, and 500:2000 those seeds. Each network then runs with
its buffers in all three `PLACES`, and otherwise in one.
"""

import os

import numpy as np
import pytest
from guarded import guard_every_buffer
from helpers import TARGETS, assert_close

import tatamu
from tatamu import ShapeError, nn, optim
from tatamu.nn.module import layer_graph

CHOSEN = os.environ.get("TATAMU_RANDOM_NETWORKS")
PLACES = ("in the arena", "before a guard page", "after a guard page")


def seeds(usual_count):
    return range(*map(int, CHOSEN.split(":"))) if CHOSEN else range(usual_count)


COUNT = len(seeds(36))


class Skip(nn.Module):
    def __init__(self, channels, seed):
        self.conv = nn.Conv2d(channels, channels, 3 + 2 * (seed % 2), padding="same", seed=seed)
        self.norm = nn.BatchNorm2d(channels, eps=0.1)

    def forward(self, x):
        return (x + self.norm(self.conv(x))).tanh()


class Fork(nn.Sequential):
    def forward(self, x):
        return nn.functional.cat([x[:, ::2], *(layer(x) for layer in self)], 1)


def random_layer(rng, channels):
    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    window = {
        "kernel_size": pair(1, 4),
        "stride": pair(1, rng.choice([1, 3])),
        "padding": pair(0, 2),
    }
    groups = int(rng.choice([1, 1, *(g for g in range(1, channels + 1) if channels % g == 0)]))
    filters = groups * int(rng.integers(1, rng.choice([8, 70]) // groups + 2))
    dilation, flag, seed = pair(1, rng.choice([1, 2])), bool(rng.integers(2)), int(rng.integers(99))
    choices = [
        *[
            nn.Conv2d(
                channels, filters, **window, dilation=dilation, groups=groups, bias=flag, seed=seed
            )
        ]
        * 8,
        nn.AvgPool2d(**window, ceil_mode=flag, count_include_pad=bool(seed % 2)),
        nn.MaxPool2d(**window, ceil_mode=flag),
        nn.ReLU(),
        nn.LPPool2d(2 + flag, window["kernel_size"], window["stride"], flag),
        nn.WeightedAvgPool2d(**window),
        (nn.AdaptiveAvgPool2d if flag else nn.AdaptiveMaxPool2d)(pair(1, 6)),
        nn.LocalResponseNorm(2 + seed % 4, alpha=0.5),
        nn.Sequential(nn.Dropout(0.3), [nn.Tanh, nn.SiLU, nn.GELU, nn.LeakyReLU][seed % 4]()),
        Skip(channels, seed),
        Fork(
            nn.Conv2d(channels, filters, (1, 3), padding="same", seed=seed), nn.AvgPool2d(3, 1, 1)
        ),
    ]
    return choices[rng.integers(len(choices))]


def random_network(rng):
    shape = (int(rng.choice([1, 2, 7, 16, 35, 70])), int(rng.integers(1, rng.choice([5, 71]))))
    longest = 40 if shape[0] <= 2 else 13  # few images leave time for many tiles
    shape = now = (*shape, *rng.integers(1, longest + 1, 2).tolist())
    net, depth = nn.Sequential(), rng.integers(2, 6)
    while len(net) < depth:
        try:
            layer = random_layer(rng, now[1])
            if isinstance(layer, Skip) and np.prod(now) == now[1]:
                continue  # one value has no deviation
            now = layer_graph(layer, now).graph.outputs[0].shape
            net.append(layer)
        except ShapeError:
            continue  # the window does not fit
    net.append(nn.Flatten())
    net.append(nn.Linear(int(np.prod(now[1:])), 7, seed=0))
    return net, rng.standard_normal(shape).astype("f"), rng.integers(0, 7, shape[0])


def results_of(seed, device, nudge=0.0):
    net, x, labels = random_network(np.random.default_rng(seed))
    x += nudge
    options, before = {"device": device, "threads": 1 + seed % 2}, net.state_dict()
    logits = tatamu.compile(net, **options)(x)
    dx = tatamu.grad(net, wrt=0, **options)(x, labels)
    loss = tatamu.compile_step(net, optim.SGD(lr=1000, momentum=0.5), **options)(x, labels)
    moves = np.concatenate([(new - before[n]).ravel() for n, new in net.state_dict().items()])
    return logits, dx, loss, moves


@pytest.mark.parametrize("seed", seeds(36))
def test_forward_backward_and_update(seed, monkeypatch):
    monkeypatch.setattr("tatamu.backends.cpu.plan.PART_CYCLES", 100)
    try:
        compare(seed, monkeypatch, nudge=0)
    except AssertionError:
        if not CHOSEN:
            raise
        # In a long run, rounding now and then moves a ReLU's input across zero, as with seed 1391.
        compare(seed, monkeypatch, nudge=1e-3)


def compare(seed, monkeypatch, nudge):
    wanted, device = results_of(seed, "reference", nudge), TARGETS[seed // 3 % len(TARGETS)]
    for place in PLACES if CHOSEN else [PLACES[seed % 3]]:
        with monkeypatch.context() as patch:
            if place != "in the arena":
                guard_every_buffer(patch, at_end=place == "before a guard page")
            for got, want in zip(results_of(seed, device, nudge), wanted, strict=True):
                assert_close(got, want, 1e-4)
