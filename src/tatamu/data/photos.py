"""From a listing of files to examples. Each photo is decoded once, at the size that is needed."""

import os
import statistics
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from tatamu.cluster import Cluster
from tatamu.data import duplicates
from tatamu.data.examples import Examples, Photos, from_names
from tatamu.data.listing import Entry, Listing
from tatamu.data.pictures import as_picture, as_pixels, open_picture
from tatamu.data.preprocessing import Preprocessing
from tatamu.data.shared_store import SharedStore
from tatamu.data.store import PixelStore
from tatamu.data.workers import in_batches, map_batches
from tatamu.errors import DataError
from tatamu.graph import Array
from tatamu.progress import Reporter


def typical_side(listing: Listing, most: int) -> int:
    """The median shorter side of a few of the training photos, or `most` if that is less."""
    entries, sides = listing.of("train"), []
    for entry in entries[:: len(entries) // 9 + 1]:
        with suppress(DataError):
            sides.append(min(most, *open_picture(listing.folder / entry.path, most).size))
    return statistics.median_high(sides or [most])


def read_photos(
    listing: Listing,
    entries: Sequence[Entry],
    preprocessing: Preprocessing,
    threads: int,
    reporter: Reporter,
    cluster: Cluster,
) -> Examples:
    """Those that cannot be read are named, and left out. The ranks take the files in turn."""
    preprocessing.check_takes_pictures()
    cluster.agree("photos or labels", lambda: entries)
    own = range(cluster.rank, len(entries), cluster.size)
    paths = {number: listing.folder / entries[number].path for number in own}
    decoded = _decode(paths, preprocessing, threads, reporter)

    failures = sorted(each for part in cluster.gather_json(decoded.failures) for each in part)
    notes = listing.notes + [f"Left out: {cause}" for _, cause in failures]
    numbers, thumbnails, checksums = (
        cluster.joined(np.array(each))
        for each in (decoded.numbers, decoded.thumbnails, decoded.checksums)
    )
    if not len(numbers):
        first = f" {notes[-1].removeprefix('Left out: ')}" if notes else ""
        is_table = Path(listing.source).is_file()
        hint = " Its paths start from its own folder." if is_table else ""
        raise DataError(f"{listing.source} has no picture that can be read.{first}{hint}")
    for note in notes:
        reporter.warn(note)

    order = numbers.argsort()
    kept = [entries[number] for number in numbers[order].tolist()]
    photos = Photos(
        [str(entry.path) for entry in kept],
        thumbnails[order],
        checksums[order],
        np.array([entry.split == "validation" for entry in kept]),
        [note.replace(f" {listing.folder}{os.sep}", " ") for note in notes],  # reports get shared
    )
    shared = SharedStore(decoded.store, numbers[order] % cluster.size, cluster)
    images = shared if cluster.size > 1 else decoded.store
    return Examples(listing.source, images, *from_names([x.label for x in kept]), photos=photos)


@dataclass
class _Decoded:
    store: PixelStore
    numbers: list[int] = field(default_factory=list)
    thumbnails: list[Array] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    failures: list[tuple[int, str]] = field(default_factory=list)


def _decode(
    paths: Mapping[int, Path], preprocessing: Preprocessing, threads: int, reporter: Reporter
) -> _Decoded:
    def decode(number: int) -> tuple[int, tuple[Array, Array, int] | DataError]:
        try:
            pixels = preprocessing.pixels_of_file(paths[number])
        except DataError as error:
            return number, error
        thumbnail = as_picture(pixels).resize((duplicates.SIDE,) * 2, Image.Resampling.BOX)
        checksum = zlib.crc32(np.ascontiguousarray(pixels.transpose(1, 2, 0)).data)
        return number, (pixels, as_pixels(thumbnail), checksum)

    decoded = _Decoded(PixelStore(preprocessing.shape, len(paths)))
    with reporter.bar("Reading photos") as show_progress:
        for results in map_batches(decode, in_batches(paths, 32 * threads), threads):
            for number, result in results:
                if isinstance(result, DataError):
                    decoded.failures.append((number, str(result)))
                    continue
                decoded.numbers.append(number)
                decoded.store.append(result[0])
                decoded.thumbnails.append(result[1])
                decoded.checksums.append(result[2])
            show_progress(len(decoded.numbers), len(paths))
    return decoded
