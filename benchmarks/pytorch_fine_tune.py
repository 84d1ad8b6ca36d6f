"""The usual way to train on a folder of photos in PyTorch: all of ResNet-18, for five epochs.

It takes the weights and the folder. Photos are decoded once and kept, as tatamu keeps them.
"""

import sys
from pathlib import Path

import cases  # noqa: F401 (it makes the twins importable)
import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch_networks import TWINS

EPOCHS, BATCH = 5, 32
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

weights, folder = sys.argv[1:]
files = sorted(Path(folder).glob("*/*.jpg"))
classes, labels = np.unique([file.parent.name for file in files], return_inverse=True)
pixels = np.stack([Image.open(file).convert("RGB").resize((256, 256)) for file in files])
pixels, labels = torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(labels)
validation, training = torch.randperm(len(files)).tensor_split([len(files) * 15 // 100])

net = TWINS["resnet18"](1000)
net.load_state_dict(safetensors.torch.load_file(weights))
net.fc = torch.nn.Linear(512, len(classes))
net = net.to(memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(net.parameters(), fused=True)
steps = EPOCHS * -(-len(training) // BATCH)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps)


def batch(rows, top=16, left=16):
    x = pixels[rows, :, top : top + 224, left : left + 224] / 255
    return ((x - MEAN) / STD).contiguous(memory_format=torch.channels_last)


for _ in range(EPOCHS):
    net.train()
    for rows in training[torch.randperm(len(training))].split(BATCH):
        optimizer.zero_grad()
        scores = net(batch(rows, *np.random.randint(0, 33, 2)))
        torch.nn.functional.cross_entropy(scores, labels[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        answers = torch.cat([net.eval()(batch(rows)).argmax(1) for rows in validation.split(BATCH)])
    print(f"Validation accuracy {(answers == labels[validation]).float().mean():.2%}")
safetensors.torch.save_model(net.to(memory_format=torch.contiguous_format), "model.safetensors")
