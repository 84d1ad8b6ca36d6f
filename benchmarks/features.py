"""Single calls on arrays, from tiny to large. `features.py ENGINE` times one side."""

import json
import statistics
import sys
import time

import numpy as np

SIZES = {"tiny": (1, 3, 9, 11), "usual": (5, 24, 45, 61), "large": (21, 48, 91, 101)}
CALLS = {
    "conv2d, 3x3": lambda F, x, w, **_: F.conv2d(x, w, padding=1),
    "conv2d, 1x1": lambda F, x, w1, **_: F.conv2d(x, w1),
    "linear": lambda F, rows, matrix, **_: F.linear(rows, matrix),
    "max_pool2d": lambda F, x, **_: F.max_pool2d(x, 3, 2),
    "avg_pool2d": lambda F, x, **_: F.avg_pool2d(x, 3, 1, 1),
    "adaptive_avg_pool2d": lambda F, x, **_: F.adaptive_avg_pool2d(x, (4, 5)),
    "batch_norm": lambda F, x, **_: F.batch_norm(x, None, None, training=True),
    "local_response_norm": lambda F, x, **_: F.local_response_norm(x, 5),
    "relu": lambda F, x, **_: F.relu(x),
    "gelu": lambda F, x, **_: F.gelu(x),
    "softmax": lambda F, x, **_: F.softmax(x, 1),
    "cross_entropy": lambda F, rows, labels, **_: F.cross_entropy(rows, labels),
    "pad, reflecting": lambda F, x, **_: F.pad(x, (2, 2, 2, 2), "reflect"),
    "cat": lambda cat, x, **_: cat([x, x], 1),
    "grad of a convolution and pooling": lambda slopes, x, **_: slopes(x),
}


def arrays_for(shape):
    rng, (n, c, h, w) = np.random.default_rng(0), shape
    shapes = {"x": shape, "w": (c + 16, c, 3, 3), "w1": (c + 16, c, 1, 1)}
    shapes |= {"rows": (n * c, h * w), "matrix": (8 * c, h * w)}
    arrays = {name: rng.standard_normal(sides, np.float32) for name, sides in shapes.items()}
    return arrays | {"labels": rng.integers(0, h * w, n * c)}


def in_tatamu(arrays):
    import tatamu
    from tatamu.nn import functional as F

    slopes = tatamu.grad(lambda x: F.avg_pool2d(F.conv2d(x, arrays["w"]).tanh(), 2).sum())
    return arrays | {"F": F, "cat": F.cat, "slopes": slopes}


def in_pytorch(arrays):
    import torch
    from torch.nn import functional as F

    def slopes(x):
        y = F.conv2d(x := x.detach().requires_grad_(), tensors["w"])
        return torch.autograd.grad(F.avg_pool2d(y.tanh(), 2).sum(), x)[0]

    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return tensors | {"F": F, "cat": torch.cat, "slopes": slopes}


def measure(call, given):
    """Milliseconds, and the length of the result, by which the two sides are compared."""
    length, times = np.linalg.norm(np.asarray(call(**given), np.float64)), []
    stop = time.perf_counter() + 0.25
    while (start := time.perf_counter()) < stop:
        call(**given)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times), length


if __name__ == "__main__":
    side = {"tatamu": in_tatamu, "PyTorch": in_pytorch}[sys.argv[1]]
    columns = [side(arrays_for(shape)) for shape in SIZES.values()]
    print(json.dumps([[measure(call, given) for given in columns] for call in CALLS.values()]))
