"""Preparing pictures on every core. Pillow and NumPy let go of the GIL while they work."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Leftovers join the last batch, since a small one would need a program of its own."""
    rest = iter(items)
    batch = list(itertools.islice(rest, size))
    while len(following := list(itertools.islice(rest, size))) == size:
        yield batch
        batch = following
    if batch:
        yield batch + following


def map_batches(
    function: Callable[[Item], Result], batches: Iterable[Sequence[Item]], threads: int
) -> Iterator[list[Result]]:
    """One batch at a time, which bounds the memory and leaves the cores to the network between."""
    with ThreadPoolExecutor(threads) as pool:
        for batch in batches:
            size = max(1, len(batch) // (8 * threads))  # handing over costs as much as a tiny image
            parts = [batch[start : start + size] for start in range(0, len(batch), size)]
            run = pool.map if threads > 1 and len(parts) > 1 else map
            yield [x for done in run(lambda part: [*map(function, part)], parts) for x in done]
