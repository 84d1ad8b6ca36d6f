"""Optimisers. Their arithmetic is traced into the training step, like any layer's."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from tatamu.errors import SettingError, whole_number
from tatamu.graph import Array
from tatamu.nn import functional as F
from tatamu.nn import habits
from tatamu.nn.module import Module
from tatamu.nn.tensor import Buffer, Parameter, Tensor

# A number, or a function of how many steps have been taken.
Scheduled: TypeAlias = float | Callable[[int], float]
Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Module | Iterable[Parameter | Module] | Iterable[Group] | None


class Optimizer:
    """`params` is what to train, by default everything. It may be a list of groups:
    `[{"params": net.fc, "lr": 0.1}, {"lr": 0.001}]`, where a group without "params" takes the rest.

    Every number is an input of the compiled step, so changing one compiles nothing.
    """

    def __init__(self, params: Params, **defaults: Any) -> None:
        if isinstance(params, float | int):
            raise SettingError(f"Give the learning rate by name: lr={params}.")
        listed: list[Any] = [{}] if params is None else _listed(params)
        groups = listed if listed and isinstance(listed[0], dict) else [{"params": listed}]
        self.param_groups: list[Group] = [defaults | group for group in groups]
        self.steps = 0
        self.updates: Counter[Parameter] = Counter()  # fewer than `steps` if it was once frozen
        self.state: dict[tuple[Parameter, str], Buffer] = {}
        for group in self.param_groups:
            if unknown := group.keys() - defaults.keys() - {"params"}:
                raise SettingError(f"{type(self).__name__} has no setting {min(unknown)!r}.")
            if "params" in group:
                group["params"] = _parameters(group["params"])
            self.coefficients(group, update=1)

    if not TYPE_CHECKING:  # which would let any name pass

        def __getattr__(self, name: str) -> NoReturn:
            habits.missing(type(self).__name__, name, habits.ON_OPTIMIZERS)

    @property
    def lr(self) -> float:
        """The first group's learning rate for the next step. Assigning sets every group's."""
        return self.now("lr", self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, lr: Scheduled) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def now(self, name: str, setting: Scheduled, below: float = math.inf) -> float:
        value = setting(self.steps) if callable(setting) else setting
        if not 0 <= value < below:
            limit = "" if below == math.inf else f" and below {below:g}"
            raise SettingError(f"{name} must be a number of at least 0{limit}, not {value}.")
        return float(value)

    def group_of(self, parameter: Parameter) -> Group | None:
        naming = (group for group in self.param_groups if parameter in group.get("params", ()))
        rest = (group for group in self.param_groups if "params" not in group)
        return next(naming, next(rest, None))

    def slot(self, parameter: Parameter, name: str) -> Buffer:
        if (parameter, name) not in self.state:
            zeros = np.broadcast_to(np.float32(0), parameter.shape)  # which take no room
            self.state[parameter, name] = Buffer.lazy(parameter.shape, lambda: zeros)
        return self.state[parameter, name]

    def state_dict(self, network: Module) -> dict[str, Array]:
        """What it remembers, by "weight/slot"."""
        names = {parameter: name for name, parameter in network.named_parameters()}
        return {f"{names[p]}/{slot}": value.data for (p, slot), value in self.state.items()}

    def load_state_dict(self, network: Module, state: Mapping[str, Array], steps: int) -> None:
        """For a run in which each of these weights was updated at every step."""
        parameters, self.steps = dict(network.named_parameters()), steps
        for key, array in state.items():
            name, _, slot = key.rpartition("/")
            self.slot(parameters[name], slot).data = array
            self.updates[parameters[name]] = steps

    def slot_names(self, group: Group) -> Sequence[str]:
        """What it remembers for each parameter."""
        raise NotImplementedError

    def coefficients(self, group: Group, update: int) -> dict[str, float]:
        """The numbers for a parameter's `update`-th update, counting from 1."""
        raise NotImplementedError

    def update(self, weight: Tensor, gradient: Tensor, *slots: Tensor, **c: Tensor) -> list[Tensor]:
        """The new weight, then the new slots."""
        raise NotImplementedError

    def rule(self, group: Group) -> Callable[..., list[Tensor]]:
        """The `update` for this group's parameters."""
        return self.update


def _listed(params: Any) -> list[Any]:
    return [params] if isinstance(params, Module | Parameter) else list(params)


def _parameters(params: Any) -> list[Parameter]:
    found = [p for x in _listed(params) for p in (x.parameters() if isinstance(x, Module) else [x])]
    if not found or not all(isinstance(parameter, Parameter) for parameter in found):
        raise SettingError("params must hold modules or parameters, such as net.parameters().")
    return found


class SGD(Optimizer):
    """Steps against the gradient, or a running sum of gradients that fades by `momentum`."""

    def __init__(
        self,
        params: Params = None,
        lr: Scheduled = 1e-3,
        momentum: Scheduled = 0.0,
        *,
        weight_decay: Scheduled = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov
        )

    def slot_names(self, group: Group) -> Sequence[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def coefficients(self, group: Group, update: int) -> dict[str, float]:
        lr, momentum = self.now("lr", group["lr"]), self.now("momentum", group["momentum"])
        looks_ahead = group["nesterov"] or not group["momentum"]
        return {
            "decay": self.now("weight_decay", group["weight_decay"]),
            "momentum": momentum,
            "gradient_rate": lr if looks_ahead else 0.0,
            "velocity_rate": lr * momentum if looks_ahead else lr,
        }

    def update(self, weight: Tensor, gradient: Tensor, *slots: Tensor, **c: Tensor) -> list[Tensor]:
        gradient = gradient + c["decay"] * weight
        moved = weight - c["gradient_rate"] * gradient
        if not slots:
            return [moved]
        velocity = c["momentum"] * slots[0] + gradient
        return [moved - c["velocity_rate"] * velocity, velocity]


class AdamW(Optimizer):
    """Steps by the running mean of the gradient over its running root mean square.

    Weight decay is a separate step (Loshchilov and Hutter, 2019).
    """

    def __init__(
        self,
        params: Params = None,
        lr: Scheduled = 1e-3,
        betas: tuple[Scheduled, Scheduled] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: Scheduled = 1e-2,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def slot_names(self, group: Group) -> Sequence[str]:
        return ["exp_avg", "exp_avg_sq"]

    def coefficients(self, group: Group, update: int) -> dict[str, float]:
        lr = self.now("lr", group["lr"])
        beta1, beta2 = (self.now("betas", beta, below=1) for beta in group["betas"])
        # Both means start at 0, so the early ones are too small by these known factors.
        mean_bias, root_bias = 1 - beta1**update, math.sqrt(1 - beta2**update)
        return {
            "kept": 1 - lr * self.now("weight_decay", group["weight_decay"]),
            "mean_rate": 1 - beta1,
            "square_rate": 1 - beta2,
            "rate": lr * root_bias / mean_bias,
            "eps": self.now("eps", group["eps"]) * root_bias,
        }

    def update(self, weight: Tensor, gradient: Tensor, *slots: Tensor, **c: Tensor) -> list[Tensor]:
        mean, square = slots
        mean = mean + c["mean_rate"] * (gradient - mean)
        square = square + c["square_rate"] * (gradient * gradient - square)
        return [c["kept"] * weight - c["rate"] * mean / (square.sqrt() + c["eps"]), mean, square]


class Muon(SGD):
    """SGD whose step for a matrix or for filters is first made nearly orthogonal (Jordan et al.,
    2024). A few directions dominate a gradient, and this gives the others their turn.

    Vectors, and groups with `orthogonal=False`, get plain SGD. With `normalise`, filters are scaled
    back to a mean length of 1 before each step, in place of weight decay.
    """

    def __init__(
        self,
        params: Params = None,
        lr: Scheduled = 1e-3,
        weight_decay: Scheduled = 0.1,
        momentum: Scheduled = 0.95,
        nesterov: bool = True,
        *,
        ns_steps: int = 5,
        orthogonal: bool = True,
        normalise: bool = False,
    ) -> None:
        usual = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
        own = {"ns_steps": ns_steps, "orthogonal": orthogonal, "normalise": normalise}
        Optimizer.__init__(self, params, **usual, **own)

    def coefficients(self, group: Group, update: int) -> dict[str, float]:
        return super().coefficients(group, update) | {"lr": self.now("lr", group["lr"])}

    def rule(self, group: Group) -> Callable[..., list[Tensor]]:
        def update(weight: Tensor, gradient: Tensor, *slots: Tensor, **c: Tensor) -> list[Tensor]:
            if weight.ndim < 2 or not group["orthogonal"]:
                return self.update(weight, gradient, *slots, **c)
            velocities = [c["momentum"] * slot + gradient for slot in slots]
            step = velocities[0] if slots else gradient
            if slots and group["nesterov"]:
                step = gradient + c["momentum"] * step
            rows, columns = len(weight), math.prod(weight.shape[1:])
            step = _orthogonal(step, whole_number("ns_steps", group["ns_steps"], most=99))
            kept = 1 - c["lr"] * c["decay"]
            if group["normalise"]:
                kept = (rows / weight.square().sum()).sqrt()
            return [kept * weight - c["lr"] * math.sqrt(max(1, rows / columns)) * step, *velocities]

        return update


def _orthogonal(step: Tensor, rounds: int) -> Tensor:
    """Newton and Schulz's iteration: an odd polynomial that pulls every singular value near 1."""
    x = step.flatten(1)
    is_tall = x.shape[0] > x.shape[1]
    x = x.transpose(0, 1) if is_tall else x
    x = x / x.square().sum().sqrt().clamp(min=1e-7)
    for _ in range(rounds):
        gram = F.linear(x, x)
        x = 3.4445 * x + F.linear(2.0315 * F.linear(gram, gram) - 4.775 * gram, x.transpose(0, 1))
    return (x.transpose(0, 1) if is_tall else x).reshape(step.shape)
