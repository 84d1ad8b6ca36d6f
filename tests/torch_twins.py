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


def narrow(x, dim, start, stop, step=1):
    return x.index_select(dim, torch.tensor(range(x.shape[dim])[start:stop:step]))


def pad(x, pads, mode="constant", value=None):
    amounts = [amount for pair in reversed(pads) for amount in pair]
    return T.pad(x, amounts if mode == "constant" else amounts[:4], mode, value)


def lp_pool2d(x, p, **window):
    return pooling(T.avg_pool2d)(x.abs() ** p, **window, divisor_override=1) ** (1 / p)


def weighted_avg_pool2d(x, kernel_size, stride, padding, sigma):
    down, along = (torch.signal.windows.gaussian(n, std=sigma, dtype=x.dtype) for n in kernel_size)
    bell = torch.outer(down / down.sum(), along / along.sum())
    return conv2d(x, bell.expand(x.shape[1], 1, -1, -1), None, stride, padding, groups=x.shape[1])


def im2col(x, **window):
    return pooling(T.unfold)(x, **window).transpose(1, 2).flatten(0, 1)


def col2im(matrix, image_shape, **window):
    columns = matrix.unflatten(0, (image_shape[0], -1)).transpose(1, 2)
    return pooling(T.fold)(columns, output_size=image_shape[2:], **window)


TWINS = {
    "quantise": lambda x, scale, zero: (x.detach() / scale).round().add(zero).clamp(0, 255),
    "dequantise": lambda x, scale, zero: (x - zero) * scale,
    "dequantise_weights": lambda w, s: (
        w.detach().round().clamp(-128, 127).movedim(0, -1) * s
    ).movedim(-1, 0),
    "absolute": torch.abs,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "erf": torch.erf,
    "power": torch.pow,
    "detach": torch.detach,
    "clamp": lambda x, low, high: x.clamp(low, high),
    "relu6": T.relu6,
    "leaky_relu": T.leaky_relu,
    "silu": T.silu,
    "hardsigmoid": lambda x: T.relu6(x + 3) / 6,  # PyTorch's own rounds 1/6 to float32
    "hardswish": T.hardswish,
    "gelu": T.gelu,
    "permute": torch.permute,
    "squeeze": torch.squeeze,
    "unsqueeze": torch.unsqueeze,
    "narrow": narrow,
    "cat": lambda *parts, dim: torch.cat(parts, dim),
    "pad": pad,
    "im2col": im2col,
    "col2im": col2im,
    "lp_pool2d": lp_pool2d,
    "weighted_avg_pool2d": weighted_avg_pool2d,
    "adaptive_avg_pool2d": T.adaptive_avg_pool2d,
    "adaptive_max_pool2d": T.adaptive_max_pool2d,
    "batch_norm": lambda *inputs, use_batch, **attrs: T.batch_norm(*inputs, use_batch, **attrs),
    "local_response_norm": lambda x, before, **attrs: T.local_response_norm(x, **attrs),
    "dropout": lambda x, p: T.dropout(x, p, training=False),
    "aux_loss": lambda x, scores, weight: x,
    "mse_loss": T.mse_loss,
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
