"""Finding pictures in folders, and their classes in the folders' names."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tatamu.data.listing import SUFFIXES, Entry, Listing, split_named
from tatamu.errors import DataError

# What systems and programs leave among a user's files.
CLUTTER = (".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
HEAT = ".grad-cam.png"  # ends the names of the pictures that tatamu itself writes


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def picture_files(path: Path) -> Iterator[Path]:
    """The file itself, or the pictures in and below a folder."""
    return filter(is_picture, _files(path)) if path.is_dir() else iter([path])


def _files(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    seen = set()  # a link may lead back to a folder above it
    for folder, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(CLUTTER))
        for name in sorted(names):
            if not (name.startswith(CLUTTER) or name.endswith(HEAT)):
                yield Path(folder, name)


def list_folder(top: Path) -> Listing:
    """A folder for each class, perhaps within train, val and test folders."""
    files = [path.relative_to(top) for path in _files(top)]
    pictures = [path.parts for path in files if is_picture(path)]
    if not pictures:
        raise DataError(
            f"{top} holds no data set. Expected a folder of pictures for each class, IDX files such"
            " as train-images-idx3-ubyte.gz, or CIFAR-10's binary files such as data_batch_1.bin."
        )
    # Unpacking an archive often wraps it in one more folder.
    depth = 0
    while all(len(p) > depth + 2 and p[depth] == pictures[0][depth] for p in pictures):
        if split_named(pictures[0][depth]):
            break
        depth += 1
    has_splits = _has_splits(top, [parts[depth:] for parts in pictures])
    level = depth + has_splits

    entries = [
        Entry(Path(*parts), parts[level], (has_splits and split_named(parts[depth])) or "train")
        for parts in pictures
        if len(parts) > level + 1
    ]
    if not entries:
        raise DataError(
            f"The pictures in {top} have no classes. Put each class in a folder of its own, or pass"
            " a CSV file with each picture's path and label."
        )
    notes = []
    if loose := [parts for parts in pictures if len(parts) <= level + 1]:
        first = top.joinpath(*loose[0])
        notes.append(f"Left out {len(loose):,} in no class's folder, such as {first}.")
    runs = {path.parent for path in files if path.suffix == ".safetensors"}  # from `tatamu train .`
    if others := Counter(
        path.suffix.lower() or "no ending"
        for path in files
        if len(path.parts) > level + 1 and not is_picture(path) and path.parent not in runs
    ):
        kinds = ", ".join(f"{count:,} with {ending}" for ending, count in others.most_common(8))
        notes.append(f"Left out files that are not pictures that tatamu reads: {kinds}.")
    return Listing(str(top), top, entries, notes)


def _has_splits(top: Path, pictures: list[tuple[str, ...]]) -> bool:
    """A class may be called "train" too, but then it holds pictures and not more folders."""
    folders = {parts[0] for parts in pictures if len(parts) > 1}
    others = sorted(name for name in folders if not split_named(name))
    if folders and not others:
        return True
    if any(split_named(parts[0]) == "train" and len(parts) > 2 for parts in pictures):
        raise DataError(
            f"{top} has a training folder, but also {others[0]}, which may be a class or a split."
            " Call the splits train, val and test, or pass the folder that holds the classes."
        )
    return False
