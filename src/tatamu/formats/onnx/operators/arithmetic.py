"""Operators on single elements, and reductions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from tatamu.formats.onnx.operators.table import OPERATORS, onnx_operator
from tatamu.formats.onnx.shapes import Setting, integers
from tatamu.nn import Tensor
from tatamu.nn import functional as F
from tatamu.nn.tensor import Arithmetic, Result, apply
from tatamu.ops import (
    elementwise,
)

ELEMENTWISE: dict[str, Callable[..., Result]] = {
    "Abs": lambda x: abs(x),
    "Add": lambda a, b: a + b,
    "Div": lambda a, b: a / b,
    "Elu": lambda x, alpha=1.0: F.where(x > 0, x, alpha * (x.clamp(max=0).exp() - 1)),
    "Equal": lambda a, b: apply(elementwise.equal, a, b),
    "Erf": lambda x: x.erf(),
    "Exp": lambda x: x.exp(),
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate),
    "Greater": lambda a, b: a > b,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "HardSwish": lambda x: F.hardswish(x),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Less": lambda a, b: a < b,
    "Log": lambda x: x.log(),
    "Max": lambda *xs: functools.reduce(functools.partial(_pick, operator.lt), xs),
    "Min": lambda *xs: functools.reduce(functools.partial(_pick, operator.gt), xs),
    "Mish": lambda x: x * _softplus(x).tanh(),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Pow": lambda x, p: x**p,
    "PRelu": lambda x, slope: F.where(x > 0, x, x * slope),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: F.relu(x),
    "Sigmoid": lambda x: x.sigmoid(),
    "Sign": lambda x: (x > 0) - (x < 0),
    "Softplus": lambda x: _softplus(x),
    "Sqrt": lambda x: x.sqrt(),
    "Sub": lambda a, b: a - b,
    "Sum": lambda *xs: functools.reduce(operator.add, xs),
    "Tanh": lambda x: x.tanh(),
    "Where": lambda test, a, b: F.where(test, a, b),
}
OPERATORS.update(ELEMENTWISE)


def _pick(yields: Callable[[Any, Any], Any], a: Any, b: Any) -> Result:
    """b where a yields to it or where it is NaN; otherwise a."""
    return F.where(apply(elementwise.equal, b, b), F.where(yields(a, b), b, a), b)


def _softplus(x: Tensor) -> Result:
    """log(1 + exp(x)), in a form that cannot overflow."""
    small = F.where(x > 0, -x, x).exp()
    return F.relu(x) + (1 + small).log()


@onnx_operator
def Clip(x: Tensor, min: Any = None, max: Any = None) -> Result:
    if all(limit is None or isinstance(limit, np.ndarray) for limit in (min, max)):
        return x.clamp(*(limit if limit is None else limit.item() for limit in (min, max)))
    x = x if min is None else _pick(operator.lt, x, min)
    return x if max is None else _pick(operator.gt, x, max)


@onnx_operator
def Cast(x: Tensor, to: int, saturate: int = 1) -> Result:
    """To float32, or a truth value to bool. Both are floats here already."""
    return x if to == TensorProto.FLOAT else 1 - apply(elementwise.equal, x, 0)


def _reduction(function: Callable[..., Result]) -> Callable[..., Result]:
    def reduce(
        x: Tensor, axes: Setting = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Result:
        dims = integers(axes)
        return function(x, dims if dims or noop_with_empty_axes else None, bool(keepdims))

    return reduce


OPERATORS.update(
    ReduceL2=_reduction(lambda x, *over: x.square().sum(*over).sqrt()),
    ReduceMax=_reduction(Arithmetic.amax),
    ReduceMean=_reduction(Arithmetic.mean),
    ReduceSum=_reduction(Arithmetic.sum),
)
