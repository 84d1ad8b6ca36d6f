"""Making an ordinary picture of a digit look like one of MNIST's.

Those are light on black, fitted into 20 of 28 pixels, and centred on their centre of mass.
"""

import numpy as np
from PIL import Image, ImageFilter

from tatamu.data.pictures import as_seen
from tatamu.graph import Array

SIDE, BOX = 28, 20
WORKING_SIDE = 512
STROKE = 0.11  # a thinner stroke, as a share of the digit's size, is widened to this


def like_mnist(picture: Image.Image) -> Image.Image:
    ink = _ink(as_seen(picture))
    if not ink.any():
        ink = _ink(as_seen(picture, background="black"))  # white ink on a transparent sheet
    if not ink.any():
        return Image.new("L", (SIDE, SIDE))
    return _centred(_widened(ink[_extent(ink.sum(1)), _extent(ink.sum(0))]))


def _ink(picture: Image.Image) -> Array:
    """From 0 on the paper to 1 on a stroke, whichever of the two is darker."""
    picture = picture.convert("L")
    picture.thumbnail((WORKING_SIDE, WORKING_SIDE))
    grey = np.asarray(picture, np.float32)
    contrast = grey - _paper(grey)
    if np.square(contrast[contrast < 0]).sum() > np.square(contrast[contrast > 0]).sum():
        contrast = -contrast
    if contrast.max() < 4:
        return np.zeros_like(grey)
    stroke = np.percentile(contrast[contrast > contrast.max() / 2], 75)
    grain = min(5 * np.median(np.abs(contrast)), stroke / 2)
    floor = max(grain, stroke / 10)
    return ((contrast - floor) / (stroke - floor)).clip(0, 1)


def _paper(grey: Array) -> Array:
    """The brightness without ink. Light is seldom even, so it is a smooth surface.

    The first fit is to the border, where there is little ink. Later ones leave out what stands out.
    """
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in grey.shape), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], axis=-1)
    on_border = (np.abs(x) == 1) | (np.abs(y) == 1)
    paper = np.full(grey.shape, np.median(grey[on_border]))
    is_candidate, used = on_border, 3
    for _ in range(4):
        error = np.abs(grey - paper)
        is_paper = is_candidate & (error <= 3 * np.median(error[is_candidate]) + 2)
        if not is_paper.any():
            break
        sample = slice(None, None, 1 + int(is_paper.sum()) // 4000)
        fit = np.linalg.lstsq(terms[is_paper][sample, :used], grey[is_paper][sample])[0]
        paper = terms[..., :used] @ fit
        is_candidate, used = on_border | (np.abs(grey - paper) < np.ptp(grey) / 4), terms.shape[-1]
    return paper


def _extent(ink_per_line: Array) -> slice:
    """The lines that the digit covers. Specks of dirt apart from it do not count."""
    run = np.cumsum(ink_per_line == 0)
    is_part = np.bincount(run, ink_per_line)[run] > 0.03 * ink_per_line.sum()
    lines = np.flatnonzero(is_part & (ink_per_line > 0) if is_part.any() else ink_per_line)
    return slice(lines[0], lines[-1] + 1)


def _widened(ink: Array) -> Image.Image:
    framed = np.pad(ink, 1)
    outline = np.hypot(np.diff(framed, axis=0)[:, 1:], np.diff(framed, axis=1)[1:]).sum()
    width = 2 * ink.sum() / max(outline, 1)
    margin = max(0, int((STROKE * max(ink.shape) - width) / 2))
    picture = Image.fromarray((np.pad(ink, margin) * 255).astype(np.uint8))
    for _ in range(margin):
        picture = picture.filter(ImageFilter.MaxFilter(3))
    return picture


def _centred(digit: Image.Image) -> Image.Image:
    width, height = (max(1, round(side * BOX / max(digit.size))) for side in digit.size)
    small = digit.resize((width, height), Image.Resampling.LANCZOS)
    mass = np.asarray(small, np.float64) + 1e-9
    left, top = (
        int(np.clip(round(SIDE / 2 - np.average(range(n), weights=mass.sum(axis))), 0, SIDE - n))
        for axis, n in enumerate(small.size)
    )
    page = Image.new("L", (SIDE, SIDE))
    page.paste(small, (left, top))
    return page
