"""`tatamu train FOLDER --epochs 2` on MNIST, as a PyTorch script with the same recipe."""

import gzip
import math
import sys
from pathlib import Path

import cases  # noqa: F401 (it makes the twins importable)
import numpy as np
import safetensors.torch
import torch
from torch_networks import lenet5


def read(split):
    def content(name, header):
        data = next(Path(sys.argv[1]).glob(f"{split}-{name}*")).read_bytes()
        data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    return content("images", 16).reshape(-1, 1, 28, 28), content("labels", 8).long()


def scaled(images):
    return (images / 255 - 0.1307) / 0.3081


@torch.no_grad()
def accuracy(images, labels):
    answers = torch.cat([net(scaled(part)).argmax(1) for part in images.split(500)])
    return (answers == labels).float().mean().item()


torch.manual_seed(0)
images, labels = read("train")
held, kept = torch.randperm(len(labels)).tensor_split([1000])
net = lenet5(10).to(memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(net.parameters(), betas=(0.9, 0.99), weight_decay=0.1, fused=True)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.015, 2 * math.ceil(len(kept) / 128))
for _ in range(2):
    for batch in kept[torch.randperm(len(kept))].split(128):
        optimizer.zero_grad()
        scores = net(scaled(images[batch]))
        torch.nn.functional.cross_entropy(scores, labels[batch], label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    print(f"Validation accuracy {accuracy(images[held], labels[held]):.2%}", file=sys.stderr)
safetensors.torch.save_file(
    {k: v.contiguous() for k, v in net.state_dict().items()}, "lenet5.safetensors"
)
print(f"Test accuracy {accuracy(*read('t10k')):.2%}")
