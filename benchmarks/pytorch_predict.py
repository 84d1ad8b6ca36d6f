"""`tatamu predict resnet18 PHOTO` in PyTorch. It takes the weights, the names and a photo."""

import sys
from pathlib import Path

import cases  # noqa: F401 (it makes the twins importable)
import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch_networks import TWINS

weights, names, photo = sys.argv[1:]
with torch.device("meta"):
    net = TWINS["resnet18"](1000).eval()
net.load_state_dict(safetensors.torch.load_file(weights), assign=True)

picture = Image.open(photo).convert("RGB")
width, height = (int(235 * side / min(picture.size)) for side in picture.size)
left, top = round((width - 224) / 2), round((height - 224) / 2)
picture = picture.resize((width, height), Image.Resampling.BICUBIC).crop(
    (left, top, left + 224, top + 224)
)
pixels = (np.asarray(picture) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
with torch.no_grad():
    probabilities = net(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0].softmax(0)
classes = [line for line in Path(names).read_text().splitlines() if not line.startswith("#")]
print(f"{photo}: {classes[probabilities.argmax()]} ({probabilities.max():.1%})")
