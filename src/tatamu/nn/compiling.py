"""`compile` and `compile_step`."""

import copy

from tatamu.backends import Engine
from tatamu.cluster import ALONE, world
from tatamu.errors import SettingError
from tatamu.nn import functional as F
from tatamu.nn.habits import kind_of
from tatamu.nn.module import Inference, Module
from tatamu.nn.optimizers import Optimizer
from tatamu.nn.step import Loss, OnGradient, Step


def compile(
    net: Module, precision: str = "float32", threads: int | None = None, device: str = "cpu"
) -> Inference:
    """The network's forward pass, with a snapshot of its weights as they are now."""
    return Inference(copy.deepcopy(_module(net)), Engine(device, precision, threads))


def compile_step(
    net: Module,
    optimizer: Optimizer,
    loss: Loss = F.cross_entropy,
    precision: str = "float32",
    threads: int | None = None,
    device: str = "cpu",
    *,
    seed: int = 0,
    on_gradient: OnGradient | None = None,
    together: bool = False,
) -> Step:
    """A function that trains `net` on one batch, to lower `loss(net(x), labels)`.

    `seed` drives dropout. With `on_gradient(name, array)`, the step runs in segments: it stops
    whenever a parameter's gradient is complete, and the update uses what is left in the array.

    With `together`, under mpiexec, each rank passes its own part of every batch. All start from
    rank 0's weights, and get the loss and the update of the whole batch.
    """
    if not isinstance(optimizer, Optimizer):
        raise SettingError(f"Expected an optimiser such as optim.SGD(), not {kind_of(optimizer)}.")
    if not callable(loss):
        raise SettingError(f"loss must be a function such as F.mse_loss, not {loss!r}.")
    engine, cluster = Engine(device, precision, threads), world() if together else ALONE
    return Step(_module(net), optimizer, loss, engine, seed, on_gradient, cluster)


def _module(net: object) -> Module:
    if not isinstance(net, Module):
        raise SettingError(f"Expected a tatamu.nn.Module, not {kind_of(net)}.")
    return net
