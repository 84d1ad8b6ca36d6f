"""`tatamu predict MODEL FOLDER` with Pillow and ONNX Runtime, as docs/onnx.md shows."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

model, folder = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
metadata = session.get_modelmeta().custom_metadata_map
classes, steps = json.loads(metadata["classes"]), json.loads(metadata["preprocessing"])
size, (mean, std) = steps["shape"][:0:-1], np.float32([steps["mean"], steps["std"]]) * 255

for path in sorted(Path(folder).glob("*.jpg")):
    picture = Image.open(path)
    picture.draft(None, size)
    picture = ImageOps.exif_transpose(picture).convert("RGB")
    pixels = np.asarray(picture.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    x = (pixels.astype(np.float32, order="C") - mean[:, None, None]) / std[:, None, None]
    scores = session.run(None, {"input": x[None]})[0][0]
    print(f"{path}: {classes[scores.argmax()]} ({1 / np.exp(scores - scores.max()).sum():.1%})")
