"""From a listing of files to examples. Each photo is decoded once, at the size that is needed."""

import os
import statistics
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from tatamu.data import duplicates
from tatamu.data.examples import Examples, Photos, from_names
from tatamu.data.listing import Entry, Listing
from tatamu.data.pictures import as_picture, as_pixels, open_picture
from tatamu.data.preprocessing import Preprocessing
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
) -> Examples:
    """Those that cannot be read are named, and left out."""
    preprocessing.check_takes_pictures()

    def decode(entry: Entry) -> tuple[Entry, Array, Array] | DataError:
        try:
            pixels = preprocessing.pixels_of_file(listing.folder / entry.path)
        except DataError as error:
            return error
        thumbnail = as_picture(pixels).resize((duplicates.SIDE,) * 2, Image.Resampling.BOX)
        return entry, pixels, as_pixels(thumbnail)

    store, notes = PixelStore(preprocessing.shape, len(entries)), list(listing.notes)
    kept, thumbnails = [], []
    with reporter.bar("Reading photos") as show_progress:
        for results in map_batches(decode, in_batches(entries, 32 * threads), threads):
            for result in results:
                if isinstance(result, DataError):
                    notes.append(f"Left out: {result}")
                    continue
                kept.append(result[0])
                store.append(result[1])
                thumbnails.append(result[2])
            show_progress(len(kept), len(entries))
    if not kept:
        first = f" {notes[-1].removeprefix('Left out: ')}" if notes else ""
        raise DataError(f"{listing.source} has no picture that can be read.{first}")
    for note in notes:
        reporter.warn(note)

    photos = Photos(
        [str(entry.path) for entry in kept],
        np.stack(thumbnails),
        np.array([entry.split == "validation" for entry in kept]),
        [note.replace(f" {listing.folder}{os.sep}", " ") for note in notes],  # reports get shared
    )
    return Examples(
        listing.source, store, *from_names([entry.label for entry in kept]), photos=photos
    )
