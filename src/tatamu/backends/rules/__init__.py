"""How a kernel computes one element of an operator's result, written once for all back ends.

A back end supplies a `Point`, and its own rules for sums and for whatever it can do faster.
"""

from tatamu.backends.rules import generated, movement, windows
from tatamu.backends.rules.point import Number, Point, Rule

__all__ = ["RULES", "Number", "Point", "Rule"]

RULES: dict[str, Rule] = {
    "constant": generated.constant,
    "positions": generated.positions,
    "length": generated.length,
    "noise": generated.noise,
    "permute": movement.permute,
    "stretch": movement.stretch,
    "view": movement.view,
    "extract": movement.extract,
    "embed": movement.embed,
    "unfold": windows.unfold,
    "fold": windows.add_patches,
    "sum_pool": windows.sum_pool,
    "max_pool_winners": windows.max_pool_winners,
    "sum_pool_grad": windows.pool_grad,
    "max_pool_grad": windows.pool_grad,
    "narrow_conv": windows.narrow_conv,
    "narrow_conv_input_grad": windows.narrow_conv_input_grad,
}
