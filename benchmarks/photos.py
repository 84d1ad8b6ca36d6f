"""Training on folders of photos, and predicting over them."""

import collections
import csv
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import HERE, TATAMU, side_by_side, timed
from PIL import Image

FOLDS = 7  # which leaves as many to train on as a run on all 400 has
PEAK_MB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


def variations(flowers: Path, folder: Path, count: int, size, in_classes=False) -> Path:
    """Different parts of the flower photos, with a camera's grain."""
    if not folder.exists():
        sources, rng = sorted(flowers.glob("*/*.jpg")), np.random.default_rng(0)
        grain = Image.merge("RGB", [Image.effect_noise(size, 64)] * 3)
        for number in range(count):
            source = sources[number * 7 % len(sources)]
            picture = Image.open(source).convert("RGB")
            box = np.r_[rng.uniform(0, 0.35, 2), rng.uniform(0.65, 1, 2)] * (2 * picture.size)
            picture = Image.blend(picture.resize(size, box=tuple(box)), grain, 0.07)
            target = folder / (source.parent.name if in_classes else "") / f"{number:05}.jpg"
            target.parent.mkdir(parents=True, exist_ok=True)
            picture.save(target, quality=90)
    return folder


def whole_commands(flowers: Path, folder: Path, rounds: int):
    from tatamu.models import pretrained

    script = [sys.executable, HERE / "pytorch_fine_tune.py", pretrained.find("resnet18", True)[0]]
    (ours, _), (theirs, _) = side_by_side([*TATAMU, "train", flowers], [*script, flowers], 1)
    yield "`tatamu train` on 400 photos", ours, theirs

    shutil.rmtree(run := folder / "run", ignore_errors=True)
    timed([*TATAMU, "train", flowers, "--out", run])
    timed([*TATAMU, "export", run, run / "model.onnx"])
    for count, size in (1000, (500, 375)), (200, (4000, 3000)):
        photos = variations(flowers, folder / f"photos-{count}", count, size)
        script = [sys.executable, HERE / "onnx_runtime_predict.py", run / "model.onnx", photos]
        (ours, said), (theirs, they_said) = side_by_side(
            [*TATAMU, "predict", run, photos], script, rounds
        )
        labels, their_labels = (re.findall(r": (\w+) \(", text) for text in (said, they_said))
        assert len(labels) == count
        assert labels == their_labels
        yield f"`tatamu predict` on {count:,} photos of {size[0]} by {size[1]}", ours, theirs


def growth(flowers: Path, folder: Path):
    """At a small size and for one epoch, so that all but the network weighs the most."""
    for count in 4000, 40_000:
        photos = variations(flowers, folder / f"classes-{count}", count, (320, 240), True)
        train = [*TATAMU, "train", photos, "--size", "112", "--epochs", "1"]
        if count == 4000:
            timed(train)  # fills the kernel cache
        seconds, peak = timed([sys.executable, "-c", PEAK_MB, *train])
        yield count, 1e3 * seconds / count, float(peak)


def each_command(flowers: Path, folder: Path, counts):
    """Seconds for each count of photos. The second of two runs counts, for its warm cache."""
    run, seconds = folder / "small-run", collections.defaultdict(list)
    for count in counts:
        photos = variations(flowers, folder / f"wide-{count}", count, (411, 263), True)
        lines = {
            "train": [photos, "--size", "96", "--out", run],
            "evaluate": [run, photos],
            "predict": [run, photos],
            "explore": [run, "--data", photos],
            "quantize": [run, photos],
        }
        for _ in range(2):
            shutil.rmtree(run, ignore_errors=True)
            taken = {name: timed([*TATAMU, name, *rest])[0] for name, rest in lines.items()}
        for name in lines:
            seconds[name].append(taken[name])
    return seconds


def _test_accuracy(rows) -> float:
    import tatamu

    with tempfile.TemporaryDirectory() as folder:
        with (table := Path(folder, "photos.csv")).open("w") as file:
            csv.writer(file).writerows([("path", "label", "split"), *rows])
        return tatamu.fit(table, progress=False).evaluate(table).accuracy


def accuracy(data: Path, folder: Path):
    """With default settings, on photos that the run never saw."""
    from tatamu.data.pictures import as_picture
    from tatamu.data.sources import Dataset

    files = list(enumerate(sorted(data.glob("flowers/*/*.jpg"))))
    folds = [
        _test_accuracy(
            (f, f.parent.name, "val" if n % FOLDS == fold else "train") for n, f in files
        )
        for fold in range(FOLDS)
    ]
    yield "Flowers", len(files) - len(files) // FOLDS, len(files), np.mean(folds)

    for name, title in ("cifar10", "CIFAR-10"), ("fashion-mnist", "Fashion-MNIST"):
        (folder / name).mkdir(exist_ok=True)
        rows = []
        for split, count in ("train", 400), ("test", 2000):
            examples = Dataset(data / name).read(split)
            for number in range(count):
                as_picture(examples.images[number]).save(
                    path := folder / name / f"{split}{number}.png"
                )
                rows.append((path, examples.labels[number], split))
        yield title, 400, 2000, _test_accuracy(rows)
