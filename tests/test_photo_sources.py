"""Folders and tables of photos, and how they are split."""

import csv
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from helpers import scene, write_photos
from PIL import Image, ImageEnhance, ImageOps

from tatamu import DataError, Preprocessing
from tatamu.data import duplicates, store
from tatamu.data.sources import Dataset
from tatamu.data.splitting import divide, hold_out

STEPS = Preprocessing((3, 32, 32), reduced_decoding=True)


def read(source, split="train"):
    return Dataset(source).read(split, STEPS, threads=2)


def listed(source):
    return [(e.path.as_posix(), e.label, e.split) for e in Dataset(source).listing.entries]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_unreadable_files_are_named_and_left_out(tmp_path, rng, caplog):
    write_photos(tmp_path, {"a": 9, "b": 9}, rng)
    read(tmp_path)  # which teaches Pillow HEIC
    scene(rng, "red").save(tmp_path / "a/A.JPG")
    scene(rng, "red").save(tmp_path / "a/really-heic.jpg", "HEIF")
    for name, source in ("cut.jpg", "a/0.jpg"), ("cut.heic", "a/really-heic.jpg"):
        content = (tmp_path / source).read_bytes()
        (tmp_path / "b" / name).write_bytes(content[: len(content) * 3 // 4])
    touch(tmp_path, "b/empty.png", "b/raw.CR2", "loose.jpg")

    examples = read(tmp_path)
    assert np.bincount(examples.labels).tolist() == [11, 9]
    for words in "cut.jpg is damaged", "cut.heic", "empty.png: it is empty", ".cr2", "loose.jpg":
        assert words in caplog.text


def test_clutter_is_passed_over_in_silence(tmp_path, rng, caplog):
    write_photos(tmp_path, {"fern": 4, "moss": 4}, rng)
    touch(tmp_path, ".ipynb_checkpoints/x.png", "fern/.ipynb_checkpoints/y.png", ".DS_Store")
    touch(tmp_path, "__MACOSX/fern/._a.jpg", "moss/._b.jpg", "moss/Thumbs.db", "README.txt")
    touch(tmp_path, "why/0.grad-cam.png", "runs/x/model.safetensors", "runs/x/report.html")
    (tmp_path / "fern/loop").symlink_to(tmp_path)
    examples = read(tmp_path)
    assert (examples.classes, len(examples), caplog.text) == (("fern", "moss"), 8, "")


@pytest.mark.parametrize(
    "want",
    [
        [("a/1.jpg", "a", "train"), ("b/2020/1.jpg", "b", "train")],
        [("zip/a/1.jpg", "a", "train"), ("zip/b/1.jpg", "b", "train")],
        [("bus/1.jpg", "bus", "train"), ("train/1.jpg", "train", "train")],
        [("train/a/1.jpg", "a", "train"), ("train/b/1.jpg", "b", "train")],
        [("x/Test/a/1.jpg", "a", "test"), ("x/Train/a/1.jpg", "a", "train")],
        [("train/a/1.jpg", "a", "train"), ("valid/a/1.jpg", "a", "validation")],
    ],
)
def test_layouts(want, tmp_path):
    assert listed(touch(tmp_path, *(name for name, _, _ in want))) == want


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "holds no data set"),
        (["1.jpg", "2.jpg"], "have no classes"),
        (["train/1.jpg", "test/2.jpg"], "have no classes"),
        (["train/a/1.jpg", "train/b/1.jpg", "extra/a/1.jpg"], "extra, which may be a class or a"),
        (["a/1.jpg", "a/2.jpg"], "only one class, a"),
        (["train/a/1.jpg", "train/b/1.jpg", "test/yew/1.jpg"], "'yew', which is unknown"),
        (["a/1.jpg", "b/1.jpg"], "no picture that can be read.*it is empty"),
    ],
)
def test_folders_that_cannot_be_trained_on(names, message, tmp_path):
    with pytest.raises(DataError, match=message):
        Dataset(touch(tmp_path, *names)).check_classes()
        read(tmp_path)


def test_photos_past_the_memory_limit_stream_from_disk(tmp_path, rng, monkeypatch):
    photos, rows = write_photos(tmp_path / "photos", {"a": 5, "b": 5}, rng), np.array([7, 0, 7, 3])
    want = read(photos).images[rows]
    monkeypatch.setattr(store, "IN_MEMORY", 100)
    monkeypatch.setenv("TATAMU_CACHE", str(tmp_path / "cache"))
    assert (read(photos).images[rows] == want).all()
    assert (want[1] == STEPS.pixels_of_file(photos / "a/0.jpg")).all()
    assert list((tmp_path / "cache").iterdir()) == []
    monkeypatch.setenv("TATAMU_CACHE", str(photos / "a/0.jpg"))
    with pytest.raises(DataError, match=r"Cannot keep the decoded photos.*TATAMU_CACHE"):
        read(photos)


CLEAN = "path,label\npics/a b.jpg,café\npics/c.PNG,dog\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").replace(",", ";").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace(",", " ,\xa0").encode(),
        unicodedata.normalize("NFD", CLEAN).encode(),
        CLEAN.partition("\n")[2].encode(),
        ("sep=,\nMy photos,,\n,,\n" + CLEAN + ",,\npics/c.PNG,dog\n").encode(),
        'No;Class;File name;Notes\n1;café;"pics/a b.jpg";"a, b\nc"\n2;dog;./pics/c.PNG;\n'.encode(),
        "ファイル名,ラベル,備考\npics/a b.jpg,café,a\npics/c.PNG,dog,b\n".encode(),
    ],
)
def test_tables_as_spreadsheets_save_them(content, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    want = [("pics/a b.jpg", "café", "train"), ("pics/c.PNG", "dog", "train")]
    assert listed(tmp_path / "labels.csv") == want


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no row with a picture's path"),
        (CLEAN.encode("cp1252"), "not a table in Unicode.*CSV UTF-8"),
        (b"file,colour,kind\na.jpg,red,cat\n", "label column is 'colour' or 'kind'"),
        (b"before,after,label\na.jpg,b.jpg,cat\n", "path column is 'before' or 'after'"),
        (b"path,label\na.jpg,cat\na.jpg,dog\n", "line 3 disagrees with line 2"),
        (b"path,label\na.jpg,cat\nb.jpg,Cat\n", r"'cat' \(line 2\) and 'Cat' \(line 3\)"),
        (b"path,label\na.jpg,cat\nb.jpg,cat.\n", "'cat' .* and 'cat.'"),
        (b"path,label\na.jpg,1\nb.jpg,1.0\n", "'1' .* and '1.0'"),
        (b"path,label\na.jpg,cat, tabby\n", "line 2 has more cells"),
        (b"path,label,split\na.jpg,cat,later\n", "'later' is not train, val or test"),
        (b'path,label\na.jpg,"cat\nb.jpg,dog\nc.jpg,dog\n', "line 4.*quote"),
    ],
)
def test_ambiguous_tables(content, message, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        Dataset(tmp_path / "labels.csv")


def test_a_table_finds_files_in_either_spelling_and_names_what_it_lacks(tmp_path, rng, caplog):
    whole, pieces = (unicodedata.normalize(form, "ぶどう") for form in ("NFC", "NFD"))
    write_photos(tmp_path, {f"a/{whole}": 1, f"b/{pieces}": 1}, rng)
    rows = [("path", "label", "split"), (f"a/{pieces}/0.jpg", whole, "train")]
    rows += [(f"b/{whole}/0.jpg", pieces, "val"), ("lost.jpg", "x", "train"), ("new.jpg", "", "")]
    with (tmp_path / "labels.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    examples = read(tmp_path / "labels.csv")
    assert (examples.classes, examples.photos.is_for_validation.tolist()) == ((whole,), [0, 1])
    assert "lost.jpg: No such file" in caplog.text
    assert "new.jpg, which has no label" in caplog.text


def test_an_archive_and_a_table_in_the_wrong_folder(tmp_path):
    with pytest.raises(DataError, match="is an archive"):
        Dataset(touch(tmp_path, "photos.ZIP") / "photos.ZIP")
    (tmp_path / "labels.csv").write_text(CLEAN, "utf-8")
    with pytest.raises(DataError, match=r"No such file.*paths start from its own folder"):
        read(tmp_path / "labels.csv")


def near_copies(picture):
    width, height = picture.size
    yield picture
    yield picture.resize((width // 2, height // 2))
    yield ImageOps.mirror(picture)
    yield ImageEnhance.Brightness(picture).enhance(0.85)
    yield picture.crop((width * 0.03, 0, width, height * 0.97))


def test_copies_stay_on_one_side(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(duplicates, "BLOCK", 37)
    write_photos(tmp_path, {"a": 40, "b": 40}, rng)
    for number in range(8):
        for kind, copy in enumerate(near_copies(Image.open(tmp_path / f"a/{number}.jpg"))):
            copy.save(tmp_path / f"a/{number}.{kind}.jpg", quality=70)
    examples = read(tmp_path)
    originals = np.array([name.partition(".")[0] for name in examples.photos.names])
    for seed in range(10):
        division = divide(examples, 0.3, seed)
        groups = division.groups
        assert ((groups == groups[:, None]) == (originals == originals[:, None])).all()
        assert not {*originals[division.training]} & {*originals[division.validation]}
        assert (np.bincount(examples.labels[division.validation]) >= [18, 12]).all()


def test_a_given_validation_photo_that_copies_a_training_photo_is_not_scored(tmp_path, rng):
    write_photos(tmp_path, {"train/a": 9, "train/b": 9, "val/a": 2}, rng)
    (tmp_path / "val/a/copy.jpg").write_bytes((tmp_path / "train/a/3.jpg").read_bytes())
    division = divide(examples := read(tmp_path), 0.3, 0)
    assert len(division.training) == 18
    assert [Path(examples.photos.names[row]).stem for row in division.validation] == ["0", "1"]


def test_each_class_gives_its_share_and_a_rare_one_is_not_forgotten(rng):
    for counts, want in ([100, 20, 0, 3], [10, 2]), ([99_900, 100], [999, 10]):
        labels = np.repeat(range(len(counts)), counts)
        is_held = hold_out(labels, np.arange(len(labels)), 0.1, rng)
        assert np.bincount(labels[is_held]).tolist() == want


@pytest.mark.datasets
def test_real_photos_and_lookalike_products_are_not_taken_for_copies(datasets, tmp_path):
    groups = divide(read(datasets / "flowers"), 0.15, 0).groups
    assert len(set(groups)) >= 390
    clothes = Dataset(datasets / "fashion-mnist").read("train").images[:3000]
    thumbnails = clothes.reshape(-1, 1, 14, 2, 14, 2).mean((3, 5))
    assert len(set(duplicates.duplicate_groups(thumbnails))) >= 2850
