"""Picture files, decoded as their viewers show them."""

import functools
import struct
import threading
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from tatamu.errors import DataError
from tatamu.graph import Array

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF")
MOST_PIXELS = 500_000_000  # the largest cameras make 400 million, from several exposures

_huge = threading.Lock()


def open_picture(path: Path, least_side: int | None = None) -> Image.Image:
    """Upright. A JPEG is decoded at 1/2, 1/4 or 1/8 of its size if that leaves `least_side`."""
    _set_up_pillow()
    try:
        if path.exists() and not path.is_file():
            raise DataError(f"Cannot read {path}: it is not a file.")
        try:
            return _decode(path, least_side)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            return _decode_huge(path, least_side)
    except DataError:
        raise
    except UnidentifiedImageError:
        cause = "it is empty" if not path.stat().st_size else "it is not in a known picture format"
        raise DataError(f"Cannot read {path}: {cause}. Save it as PNG or JPEG.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(f"Cannot read {path}: {reason}.") from None
        raise DataError(
            f"{path} is damaged ({str(error).strip()}). Copy or save it again."
        ) from None


def _decode(path: Path, least_side: int | None) -> Image.Image:
    with Image.open(path, formats=FORMATS) as picture:
        if picture.width * picture.height > MOST_PIXELS:
            raise DataError(
                f"Cannot read {path}: its {picture.width:,} by {picture.height:,} pixels are past"
                f" the limit of {MOST_PIXELS // 10**6} million. Make it smaller."
            )
        if least_side:
            picture.draft(None, (least_side, least_side))
        _rescale_transparent_colour(picture)
        picture.load()
        return _upright(picture)


def _rescale_transparent_colour(picture: ImageFile.ImageFile) -> None:
    """Pillow brings a 16-bit RGB PNG to 8 bits, but not the colour that it marks as transparent."""
    colour = picture.info.get("transparency")
    if picture.format == "PNG" and colour and picture.tile[0].args == "RGB;16B":
        picture.info["transparency"] = tuple(level >> 8 for level in colour)


def _decode_huge(path: Path, least_side: int | None) -> Image.Image:
    """Pillow's own limit is below a phone's 200 million pixels. It holds for the whole process, so
    it is lifted only for the moment, and for one picture at a time."""
    with _huge:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 2**62
        try:
            return _decode(path, least_side)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@functools.cache
def _set_up_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()
    # Its remarks on odd metadata name no file. `catch_warnings` cannot serve several threads.
    warnings.filterwarnings("ignore", module=r"PIL\.", append=True)


def _upright(picture: Image.Image) -> Image.Image:
    if picture.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        return picture
    return ImageOps.exif_transpose(picture)


def as_seen(picture: Image.Image, background: str = "white") -> Image.Image:
    """Upright, opaque, and in 8-bit RGB."""
    picture = _upright(picture)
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
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def as_pixels(picture: Image.Image) -> Array:
    """Bytes as (C, H, W)."""
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def as_picture(pixels: Array) -> Image.Image:
    """From bytes as (C, H, W), with one channel or three."""
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
