"""How to train: by default with AdamW, and with the learning rate rising and falling once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from tatamu import optim
from tatamu.errors import SettingError, whole_number
from tatamu.formats.model import logits
from tatamu.graph import Array
from tatamu.nn import Module, Tensor
from tatamu.nn import functional as F
from tatamu.nn.optimizers import Group
from tatamu.nn.schedules import Schedule
from tatamu.nn.step import Loss
from tatamu.nn.tensor import Result


@dataclass(frozen=True)
class Recipe:
    """The defaults are for arrays and data sets, from random weights."""

    epochs: int = 10
    batch_size: int = 128
    lr: float = 0.003  # at its peak
    seed: int = 0
    weight_decay: float = 0.1
    label_smoothing: float = 0.1
    validation_share: float = 0.1
    balance: bool = False  # a rare class counts as much as a common one
    crop: bool = False  # each step sees a random part of each image
    shift: int = 0  # or each image moved by up to this many pixels
    mirror: bool = False  # and half of them mirrored
    averaged: bool = False  # the finished model averages its scores over shifts and mirrors
    muon: bool = False
    fine_tune: bool = False  # early layers and stored statistics stay as they are
    new_head: bool = False  # the last layer is solved for, before the epochs and after them

    def __post_init__(self) -> None:
        whole_number("epochs", self.epochs)
        whole_number("batch_size", self.batch_size)
        whole_number("seed", self.seed, least=0, most=2**64)
        if not 0 < self.lr < math.inf:
            raise SettingError(f"lr must be a number above 0, not {self.lr}.")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})

    def optimizer(self, network: Module, steps: int) -> optim.Optimizer:
        if self.muon:
            return self._muon(network, steps)
        momentum = optim.one_cycle(0.85, steps, start=0.95, end=0.95)  # low while the rate is high
        lr = optim.one_cycle(self.lr, steps)
        return optim.AdamW(lr=lr, betas=(momentum, 0.99), weight_decay=self.weight_decay)

    def _muon(self, network: Module, steps: int) -> optim.Optimizer:
        """Muon for the filters, and SGD for the rest. Every rate falls in a straight line to 0."""

        def falling(lr: float) -> Schedule:
            return lambda step: lr * (1 - step / steps)

        def plain(dimensions: int, rate_per_image: float) -> Group:
            lr = rate_per_image * self.batch_size * self.lr / QUICK["lr"]
            chosen = [p for p in network.parameters() if len(p.shape) == dimensions]
            settings = {"momentum": 0.85, "weight_decay": 2e-6 / rate_per_image}
            return {"params": chosen, "lr": falling(lr), "orthogonal": False, **settings}

        (width,) = (p.shape[1] for p in network.parameters() if len(p.shape) == 2)
        groups = [plain(1, 0.053), plain(2, 0.67 / width**2), {}]
        return optim.Muon(groups, falling(self.lr), momentum=0.6, ns_steps=3, normalise=True)

    def loss(self, counts: Array) -> Loss:
        """To balance, each score gets its class's frequency for free during training. The network
        then need not learn it, and does not favour common classes (Menon et al., 2021)."""
        head_start = np.log(np.maximum(counts, 1) / counts.max())

        def loss(output: Tensor, labels: Tensor) -> Result:
            scores = logits(output) + head_start if self.balance else logits(output)
            return F.cross_entropy(scores, labels, label_smoothing=self.label_smoothing)

        return loss


PHOTOS = {"validation_share": 0.15, "label_smoothing": 0.0, "balance": True, "crop": True}
FROM_SCRATCH = {"epochs": 30, "batch_size": 32}
QUICK: dict[str, Any] = {"batch_size": 500, "lr": 0.12, "label_smoothing": 0.2}
QUICK |= {"shift": 2, "averaged": True, "muon": True}
FINE_TUNING = {"epochs": 2, "batch_size": 20, "weight_decay": 0.01, "fine_tune": True}


def fine_tuning_rate(network: Module) -> float:
    """AdamW's steps have the size of the rate, and the size of trained filters varies tenfold."""
    sizes = [p.data.std() for p in network.parameters() if len(p.shape) > 1]
    return float(f"{0.001 * np.median(sizes or [0]) or Recipe.lr:.2g}")
