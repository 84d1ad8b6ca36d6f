"""Optimisers and schedules, under the name that PyTorch's users know."""

import functools

from tatamu.nn import habits
from tatamu.nn.optimizers import SGD, AdamW, Muon, Optimizer
from tatamu.nn.schedules import cosine, one_cycle, step_decay

__all__ = ["SGD", "AdamW", "Muon", "Optimizer", "cosine", "one_cycle", "step_decay"]

__getattr__ = functools.partial(habits.missing, __name__, advice=habits.IN_OPTIM)
