"""Each operator of the layer graph, in PyTorch."""

import math

import torch
import torch.nn.functional as T


def padded(x, padding, spans, stride, value=0.0):
    if isinstance(padding, str):
        sides = zip(x.shape[2:], spans, stride, strict=True)
        needs = [max(0, (math.ceil(n / s) - 1) * s + span - n) for n, span, s in sides]
        padding = [(need // 2, need - need // 2) for need in needs]
    return T.pad(x, [*padding[1], *padding[0]], value=value)


def conv2d(x, w, bias=None, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[2:], dilation, strict=True)]
    return T.conv2d(padded(x, padding, spans, stride), w, bias, stride, 0, dilation, groups)


def pooling(function):
    def twin(x, padding=((0, 0), (0, 0)), **attrs):
        return function(x, padding=[before for before, _ in padding], **attrs)

    return twin


def reducing(function):
    return lambda x, dim, keepdim: function(x, dim or tuple(range(x.ndim)), keepdim)


def cross_entropy(logits, labels, weight=None, **attrs):
    labels = labels.long() if labels.ndim == 1 else labels
    return T.cross_entropy(logits, labels, weight, **attrs)


TWINS = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "neg": torch.neg,
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "relu": torch.relu,
    "greater": lambda a, b: (a > b).double(),
    "equal": lambda a, b: (a == b).double(),
    "where": lambda test, a, b: torch.where(test != 0, a, b),
    "reshape": lambda x, shape: x.reshape([side or x.shape[i] for i, side in enumerate(shape)]),
    "flatten": torch.flatten,
    "total": reducing(torch.sum),
    "mean": reducing(torch.mean),
    "amax": reducing(torch.amax),
    "conv2d": conv2d,
    "linear": T.linear,
    "avg_pool2d": pooling(T.avg_pool2d),
    "max_pool2d": pooling(T.max_pool2d),
    "softmax": T.softmax,
    "log_softmax": T.log_softmax,
    "cross_entropy": cross_entropy,
}
