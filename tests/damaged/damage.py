"""A damaged file either works or is refused by its name, soon and in little memory.

TATAMU_DAMAGED_FILES is the number of copies to damage in each way.
"""

import json
import math
import os
import time
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tatamu
from tatamu import TatamuError

COUNT = int(os.environ.get("TATAMU_DAMAGED_FILES", 30))
MOST_SECONDS, MOST_BYTES, LONGEST_MESSAGE = 10, 2**30, 800
MODEL = Path(__file__).parents[1] / "fixtures" / "format-2.safetensors"


WHOLE = [0, 1, -1, 2, 3, -7, 255, 999, 8000, 2**15, 2**20, 2**31 - 1, 2**32, 2**62, -(2**63)]
REAL = [0.0, 0.5, -1.5, 2.0, 1e-45, 1e-320, 1e38, 1e300, math.inf, -math.inf, math.nan]
WORDS = ["", "x", "1", "same", "input", "weight", "__class__", "\0", "a." * 30_000 + "a"]
OTHER = [None, True, False, 10**400, "\ud800", [], [[]], [1, 2, 3], [1] * 100, {}, {"a": 1}]

# Damaged weights are still numbers, so they may overflow.
may_overflow = pytest.mark.filterwarnings(
    "ignore:::tatamu.training.calibration", "ignore:overflow encountered in cast"
)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def check_survives(path, originals, damage, use, named=None):
    """Every fault is listed at once, with the seed of a copy that shows it."""
    faults, refused = {}, 0
    for content in originals[:1]:
        path.write_bytes(content)
        use(path)
    for seed in range(COUNT):
        rng = np.random.default_rng(seed)
        content = pick(rng, originals)
        content = damage(content, rng)
        while rng.random() < 0.25:
            with suppress(Exception):  # it may be too broken already
                content = damage(content, rng)
        path.write_bytes(content)
        started = time.process_time()
        try:
            use(path)
        except Exception as error:
            refused += 1
            is_clear = str(named or path) in str(error) and len(str(error)) < LONGEST_MESSAGE
            if not (isinstance(error, TatamuError) and is_clear):
                place = traceback.extract_tb(error.__traceback__)[-1]
                faults[f"{place.filename}:{place.lineno}"] = seed, repr(error)[:200]
        if (seconds := time.process_time() - started) > MOST_SECONDS:
            faults[f"slow {seed}"] = seed, seconds
    assert not faults, "\n".join(map(str, faults.items()))
    assert refused


def damage_bytes(content, rng):
    """Half of the time near the start, where headers are."""
    at = int(rng.integers(min(len(content), pick(rng, [16, 3000, math.inf, math.inf]))))
    end = at + int(rng.integers(1, 9))
    middle, rest = pick(
        rng,
        [
            *[(bytes([content[at] ^ 1 << rng.integers(8)]), content[at + 1 :])] * 4,
            *((fill * (end - at), content[end:]) for fill in (b"\0", b"\xff", b"9")),
            (rng.bytes(end - at), content[at:]),
            (b"", content[end:]),
            (b"", b""),
        ],
    )
    return content[:at] + middle + rest


def places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


def damage_json(value, rng):
    """One entry is lost, or becomes junk or another's copy, or all of its numbers do."""
    found = list(places(value))
    (holder, key), (other, other_key) = pick(rng, found), pick(rng, found)
    junk = pick(rng, pick(rng, [WHOLE, WHOLE, REAL, WORDS, OTHER, [other[other_key]]]))
    junk = json.loads(json.dumps(junk))
    if (way := rng.random()) < 0.1:
        del holder[key]
    elif way < 0.5 and isinstance(holder[key], list):
        for inner, at in list(places(holder[key])):
            inner[at] = inner[at] if isinstance(inner[at], dict | list) else junk
    else:
        holder[key] = junk


def predict(path):
    classifier = tatamu.load(path, threads=1)
    steps = classifier.preprocessing
    is_for_pictures = steps.white and steps.shape[0] in (1, 3)
    picture = Image.radial_gradient("L").resize((30, 20)).point(lambda x: 255 * (x > 90))
    (answer,) = classifier.predict([picture if is_for_pictures else np.zeros(steps.shape)])
    assert answer.label in classifier.classes
