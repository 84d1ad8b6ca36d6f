"""Picture files, decoded as their viewers show them."""

import functools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tatamu.errors import DataError

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "HEIF")
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".heic", ".heif"),
}


def picture_files(path: Path) -> Iterator[Path]:
    """The file itself, or the pictures in and below a folder, without hidden ones."""
    if not path.is_dir():
        yield path
        return
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES:
                yield Path(folder, name)


def open_picture(path: Path) -> Image.Image:
    _teach_pillow_heif()
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as picture:
            picture.load()
            return picture
    except UnidentifiedImageError:
        cause = "it is empty" if not path.stat().st_size else "it is not in a known picture format"
        raise DataError(f"Cannot read {path}: {cause}. Save it as PNG or JPEG.") from None
    except Image.DecompressionBombError as error:
        raise DataError(f"Cannot read {path}: {error} Make it smaller.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(f"Cannot read {path}: {reason}.") from None
        raise DataError(
            f"{path} is damaged ({str(error).strip()}). Copy or save it again."
        ) from None


@functools.cache
def _teach_pillow_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def as_seen(picture: Image.Image, background: str = "white") -> Image.Image:
    """Upright, opaque, and in 8-bit RGB."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them
        levels = np.asarray(picture)
        opacity = 255 * (levels != picture.info.get("transparency", -1))
        grey_and_opacity = np.dstack([(levels / 257).round().clip(0, 255), opacity])
        picture = Image.fromarray(grey_and_opacity.astype(np.uint8))
    elif picture.mode == "F" and np.asarray(picture).max() <= 1:
        picture = picture.point(lambda level: level * 255)
    if picture.has_transparency_data:
        backdrop = Image.new("RGBA", picture.size, background)
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
    return picture.convert("RGB")
