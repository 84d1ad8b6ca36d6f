"""`tatamu train cifar10` in PyTorch. It takes the folder, epochs, precision and device."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

BATCH = 500
folder, epochs, (precision, device) = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
if device != "cpu":
    torch.set_default_device(device)
torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
autocast = torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16")


def read(pattern):
    files = sorted(folder.glob(pattern))
    records = torch.from_numpy(np.concatenate([np.fromfile(f, np.uint8) for f in files]))
    records = records.view(-1, 3073).to(device)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0].long()


(images, labels), (test_images, test_labels) = read("data_batch_*.bin"), read("test_batch.bin")
std, mean = torch.std_mean(images[::50].float(), (0, 2, 3), keepdim=True)


def standardised(x):
    return ((x - mean) / std).contiguous(memory_format=torch.channels_last)


def stage(inputs, outputs):
    convolutions = [nn.Conv2d(n, outputs, 3, padding=1, bias=False) for n in (inputs, outputs)]
    norms = [nn.BatchNorm2d(outputs, momentum=0.4) for _ in range(2)]
    for convolution, norm in zip(convolutions, norms, strict=True):
        nn.init.dirac_(convolution.weight.data[: convolution.in_channels])
        norm.weight.requires_grad = False
    first = convolutions[0], nn.MaxPool2d(2), norms[0], nn.GELU()
    return [*first, convolutions[1], norms[1], nn.GELU()]


whiten, head = nn.Conv2d(3, 24, 2), nn.Linear(256, 10, bias=False)
rows = F.unfold(standardised(images[::40]), 2).transpose(1, 2).reshape(-1, 12)
variances, directions = torch.linalg.eigh(rows.T @ rows / len(rows))
filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
whiten.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
nn.init.normal_(head.weight)
stages = *stage(24, 64), *stage(64, 256), *stage(256, 256)
net = nn.Sequential(whiten, nn.GELU(), *stages, nn.MaxPool2d(3), nn.Flatten(), head)
net = net.to(memory_format=torch.channels_last)

free = {n: [p for p in net.parameters() if p.requires_grad and p.ndim == n] for n in (1, 2, 4)}
rates = {1: 0.053, 2: 0.67}
groups = [{"params": free[n], "weight_decay": 2e-6 / rate} for n, rate in rates.items()]
sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)
velocities = [torch.zeros_like(weight) for weight in free[4]]


@torch.no_grad()
def muon(lr):
    for weight, velocity in zip(free[4], velocities, strict=True):
        x = weight.grad.add(velocity.mul_(0.6).add_(weight.grad), alpha=0.6).flatten(1)
        x /= x.norm()
        for _ in range(3):
            gram = x @ x.T
            x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
        weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(x.view_as(weight), alpha=lr)


@torch.no_grad()
def accuracy(x, want, views):
    net.eval()
    answers = []
    for batch in x.split(BATCH):
        framed = F.pad(batch, (1, 1, 1, 1), "reflect")
        seen = [framed[..., n : n + 32, n : n + 32] for n in (1, 0, 2)]
        seen += [view.flip(3) for view in seen]
        with autocast:
            answers.append(sum(net(standardised(view)).float() for view in seen[:views]).argmax(1))
    return (torch.cat(answers) == want).float().mean()


training, done, mirrors = len(images) - 1000, 0, torch.randint(2, (len(images),))
for epoch in range(epochs):
    net.train()
    for batch in torch.randperm(training).split(BATCH):
        x = images[batch]
        x = torch.where((mirrors[batch] + epoch).view(-1, 1, 1, 1) % 2 == 1, x.flip(3), x)
        crops = F.pad(x, (2, 2, 2, 2), "reflect").unfold(2, 32, 1).unfold(3, 32, 1)
        x = crops[range(len(x)), :, *torch.randint(5, (2, len(x)))]
        with autocast:
            loss = F.cross_entropy(net(standardised(x)) / 256, labels[batch], label_smoothing=0.2)
        net.zero_grad()
        loss.backward()
        share, done = 1 - done / (epochs * training / BATCH), done + 1
        for group, rate in zip(sgd.param_groups, rates.values(), strict=True):
            group["lr"] = rate * BATCH * share
        sgd.step()
        muon(0.12 * share)
    accuracy(images[training:], labels[training:], 6 if epoch == epochs - 1 else 1)
print(f"Test accuracy {accuracy(test_images, test_labels, 6):.2%}")
