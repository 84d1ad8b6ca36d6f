"""Optimisers and schedules, under the name that PyTorch's users know."""

from tatamu.nn.optimizers import SGD, AdamW, Muon, Optimizer
from tatamu.nn.schedules import cosine, one_cycle, step_decay

__all__ = ["SGD", "AdamW", "Muon", "Optimizer", "cosine", "one_cycle", "step_decay"]
