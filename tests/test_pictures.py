"""Picture files, as cameras and phones write them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tatamu import Classifier, DataError, Preprocessing, nn
from tatamu.data.pictures import as_seen, open_picture
from tatamu.data.sources import Dataset

STEPS = Preprocessing((3, 12, 12), reduced_decoding=True)


def seen(path):
    return np.asarray(as_seen(open_picture(path)), float)


def on_every_path(path, steps=STEPS):
    """The pixels that training and evaluation read from a folder, which prediction gets too."""
    (folder := path.with_suffix("") / "class").mkdir(parents=True)
    (folder / path.name).write_bytes(path.read_bytes())
    (pixels,) = Dataset(folder.parent).read("train", steps).images[np.array([0])]
    predicted = Classifier(nn.Flatten(), "ab", steps).preprocessed(path)
    np.testing.assert_allclose(predicted * 255, pixels, atol=1e-3)
    return pixels


def test_thin_stripes_are_averaged_when_a_picture_shrinks(tmp_path):
    Image.fromarray(np.tile(np.uint8([255, 0, 0, 0]), (64, 16))).save(path := tmp_path / "a.png")
    assert np.abs(on_every_path(path, Preprocessing((1, 16, 16)))[0, 1:-1, 1:-1] - 64.0).max() <= 1


@pytest.mark.parametrize(("orientation", "top"), [(6, 0), (8, 2)])
def test_exif_orientation(orientation, top, tmp_path):
    picture, exif = Image.new("RGB", (48, 16), "blue"), Image.Exif()
    picture.paste("red", (0, 0, 24, 16))
    exif[0x0112] = orientation
    picture.save(path := tmp_path / "a.jpg", exif=exif)
    assert seen(path).shape == (48, 16, 3)
    for pixels in on_every_path(path), STEPS.pixels_of(Image.open(path)):
        assert (pixels[:, 1, 6].argmax(), pixels[:, -2, 6].argmax()) == (top, 2 - top)


def test_deep_cmyk_palette_and_transparent_pictures(tmp_path):
    palette = Image.new("P", (3, 1), 1)
    palette.putpalette([0, 0, 0, 10, 120, 250])
    for name, picture, want in [
        ("a.png", Image.fromarray(np.uint16([[0, 13107, 65535]])), [[0], [51], [255]]),
        ("b.jpg", Image.new("CMYK", (3, 1), (0, 255, 255, 0)), (255, 0, 0)),
        ("c.png", palette, (10, 120, 250)),
        ("d.png", Image.new("RGBA", (3, 1), (0, 200, 0, 0)), 255),
    ]:
        picture.save(tmp_path / name)
        assert seen(tmp_path / name).shape == (1, 3, 3)
        assert np.abs(seen(tmp_path / name) - want).max() <= 3
        pixels = on_every_path(tmp_path / name, Preprocessing((3, 1, 3)))
        assert (pixels.transpose(1, 2, 0) == seen(tmp_path / name)).all()


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tiff", "bmp", "gif", "heic", "avif"])
def test_every_format_and_no_crash_however_it_is_damaged(ending, tmp_path, rng):
    with pytest.raises(DataError):
        open_picture(path := tmp_path / f"a.{ending}")  # which also teaches Pillow HEIC
    Image.linear_gradient("L").resize((40, 64)).convert("RGB").save(path)
    assert np.abs(seen(path)[:, 20, 1] - np.linspace(2, 253, 64)).mean() < 3
    content = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(40):
        damaged = content.copy()
        damaged[rng.integers(0, min(len(content), 300), 3)] = rng.integers(0, 256, 3)
        path.write_bytes(damaged.tobytes())
        try:
            assert STEPS.pixels_of_file(path).shape == STEPS.shape
        except DataError as error:
            assert str(path) in str(error)


def test_nothing_is_cropped_away(tmp_path):
    picture = Image.new("RGB", (1200, 100))
    picture.paste("white", (0, 0, 100, 100))
    picture.save(tmp_path / "a.jpg")
    assert STEPS.pixels_of_file(tmp_path / "a.jpg")[:, :, 0].min() > 200


def test_a_phones_200_megapixels_are_read_and_past_the_limit_is_refused_at_once(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16320, 12240), 77).save(tmp_path / "phone.jpg")
    assert (STEPS.pixels_of_file(tmp_path / "phone.jpg") == 77).all()

    Image.new("L", (1, 1)).save(path := tmp_path / "vast.png")
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 0, 0, 0, 0)
    content = path.read_bytes()
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(
        DataError, match="30,000 by 30,000 pixels are past the limit of 500 million"
    ):
        open_picture(path)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.datasets
def test_the_sample_files(datasets):
    def difference(one, other):
        return np.abs(seen(datasets / "formats" / one) - seen(datasets / "formats" / other)).mean()

    for number in range(2, 9):
        assert difference(f"exif/Landscape_{number}.jpg", "exif/Landscape_1.jpg") < 5
    toys = "reference/blue-purple-pink.png"
    for name, reference, most in [
        ("jpeg/pil_sample_cmyk.jpg", "jpeg/pil_sample_rgb.jpg", 6),
        ("jpeg/blue-purple-pink.progressive.jpg", toys, 5),
        ("webp/blue-purple-pink.lossless.webp", toys, 0),
        ("webp/blue-purple-pink.lossy.webp", toys, 5),
        ("tiff/blue-purple-pink.lzwcompressed.tiff", toys, 0),
        ("webp/yellow_rose.lossy-with-alpha.webp", "reference/yellow_rose.png", 5),
        ("heic/RGB_8__128x128.heic", "reference/RGB_8__128x128.png", 2),
    ]:
        assert difference(name, reference) <= most, name


@pytest.mark.datasets
def test_pngsuite(datasets):
    folder = datasets / "formats/pngsuite"
    interlaced, keyed = list(folder.glob("???i*.png")), list(folder.glob("tb*.png"))
    assert (len(interlaced), len(keyed)) == (19, 9)
    for path in interlaced:
        assert (seen(path) == seen(folder / f"{path.name[:3]}n{path.name[4:]}")).all()
    assert seen(folder / "basn0g16.png").mean() == pytest.approx(144, abs=1)
    for path in keyed:
        on_black = np.asarray(as_seen(open_picture(path), "black"))
        assert 453 <= (seen(path) - on_black == 255).all(2).sum() <= 464, path.name
