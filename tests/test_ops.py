"""Every operator's samples, on every back end, against PyTorch and finite differences."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from guarded import guard_every_buffer
from helpers import TARGETS, assert_close, every_device
from torch_twins import TWINS

from tatamu.backends import Engine
from tatamu.graph import Graph, Node
from tatamu.ops import OPS, Primitive, constant
from tatamu.ops.elementwise import mul
from tatamu.ops.movement import stretch
from tatamu.ops.reduction import total
from tatamu.passes.autodiff import backward
from tatamu.passes.lowering import lower

every_sample = pytest.mark.parametrize(
    ("op", "sample"),
    [
        pytest.param(op, sample, id=f"{name}-{number}")
        for name, op in OPS.items()
        for number, sample in enumerate(op.samples)
    ],
)


@dataclass
class Case:
    """A graph from the inputs and a random `dy` to the value and the gradients."""

    graph: Graph
    arrays: list
    free: list  # the positions of the random inputs, which have gradients

    def run(self, device, threads=1, arrays=None):
        return Engine(device, threads=threads).build(self.graph, batch=1).run(arrays or self.arrays)


def make_case(op, sample, rng):
    def draw(shape):
        values = (
            rng.uniform(0.5, 2, shape) if sample.positive else rng.normal(0, sample.spread, shape)
        )
        return np.asarray(values, np.float32).astype(np.float64)

    free = [i for i, x in enumerate(sample.inputs) if isinstance(x, tuple)]
    arrays = [draw(x) if i in free else x for i, x in enumerate(sample.inputs)]
    inputs = [Node("input", (), array.shape) for array in arrays]
    y = op(*inputs, **sample.attrs)
    dy = Node("input", (), y.shape)
    graph = lower(Graph((*inputs, dy), (y, total(mul(y, dy)))))
    leaves = [graph.inputs[i] for i in free]
    found = dict(backward(graph.outputs[1], leaves))
    gradients = [found.get(x) or stretch(constant(0), shape=x.shape) for x in leaves]
    graph = Graph(graph.inputs, (graph.outputs[0], *gradients))
    return Case(graph, [*arrays, rng.standard_normal(y.shape)], free)


@every_sample
@every_device
def test_values_and_gradients_match_pytorch(op, sample, device, rng):
    case = make_case(op, sample, rng)
    *inputs, dy = [torch.tensor(array, dtype=torch.float64) for array in case.arrays]
    leaves = [inputs[i].requires_grad_() for i in case.free]
    y = TWINS[op.name](*inputs, **sample.attrs)
    if y.requires_grad:
        y.backward(dy)
    rounding = 3e-5 if op.name == "conv2d" else 5e-6  # Winograd loses a digit
    want = [y.detach(), *(torch.zeros_like(x) if x.grad is None else x.grad for x in leaves)]
    for got, expected in zip(case.run(device), want, strict=True):
        assert_close(got, expected.numpy(), 1e-12 if device == "reference" else rounding)


@every_sample
@every_device
def test_gradients_match_finite_differences(op, sample, device, rng):
    """The slope along a random direction, from the reference's values in float64."""
    case = make_case(op, sample, rng)
    for position, gradient in zip(case.free, case.run(device)[1:], strict=True):
        direction, step, ends = rng.standard_normal(gradient.shape), 1e-7, []
        for sign in (1, -1):
            moved = list(case.arrays)
            moved[position] = moved[position] + sign * step * direction
            ends.append(np.vdot(case.run("reference", arrays=moved)[0], case.arrays[-1]))
        tolerance = 2e-5 * float(np.linalg.norm(gradient)) + 1e-7
        slope = 0 if op.name == "detach" else (ends[0] - ends[1]) / (2 * step)
        assert np.vdot(gradient, direction) == pytest.approx(slope, abs=tolerance)


@every_sample
@pytest.mark.parametrize("device", TARGETS)
def test_threads_give_the_same_bits(op, sample, device, rng, monkeypatch):
    monkeypatch.setattr("tatamu.backends.cpu.plan.PART_CYCLES", 1)  # share even tiny tasks
    case = make_case(op, sample, rng)
    for one, several in zip(case.run(device, 1), case.run(device, 3), strict=True):
        np.testing.assert_array_equal(one, several)


def test_the_samples_reach_every_primitive(rng):
    reached = {
        node.op
        for op in OPS.values()
        for sample in op.samples
        for node in make_case(op, sample, rng).graph.nodes
    }
    primitives = {name for name, op in OPS.items() if isinstance(op, Primitive)}
    assert primitives - reached == {"copy", "noise", "outer_sum", "pause"}  # as steps do


@every_sample
@pytest.mark.parametrize("device", TARGETS)
@pytest.mark.parametrize("at_end", [False, True])
def test_no_kernel_touches_memory_outside_its_buffers(op, sample, device, at_end, rng, monkeypatch):
    case = make_case(op, sample, rng)
    want = case.run(device)
    guard_every_buffer(monkeypatch, at_end)
    for got, expected in zip(case.run(device), want, strict=True):
        np.testing.assert_array_equal(got, expected)
