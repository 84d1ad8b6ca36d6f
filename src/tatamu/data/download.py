"""Fetching a public data set into the cache, once."""

import gzip
import hashlib
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from tatamu.data.catalogue import PUBLIC_SETS
from tatamu.errors import DataError
from tatamu.files import cache_folder, write_whole
from tatamu.progress import Reporter

LARGEST_FILE = 2**26  # unpacked; what is longer cannot be the right file


def fetch(name: str, reporter: Reporter) -> Path:
    """The folder with the set's files, each of them checked."""
    checksums, folder = PUBLIC_SETS[name].checksums, cache_folder() / "data" / name
    missing = [
        file
        for file, checksum in checksums.items()
        if not ((folder / file).is_file() and _matches((folder / file).read_bytes(), checksum))
    ]
    failures = []
    for mirror in PUBLIC_SETS[name].mirrors:
        if not missing:
            break
        reporter.say(f"Downloading {name} from {mirror}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for file, content in _unpacked(mirror, list(missing), reporter):
                if _matches(content, checksums[file]):
                    write_whole(folder / file, content)
                    missing.remove(file)
            failures.append(f"{mirror} sent a file with the wrong checksum")
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            failures.append(f"{mirror} failed ({_cause(error)})")
    if missing:
        raise DataError(
            f"Cannot download {missing[0]} of {name}: {'; '.join(failures)}. Check the network and"
            " try again, or put the set's files in a folder and pass that instead of its name."
        )
    return folder


def _cause(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code}"
    return getattr(error, "strerror", None) or type(error).__name__


def _matches(content: bytes, checksum: str) -> bool:
    algorithm, _, digest = checksum.partition(":")
    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == digest


def _unpacked(mirror: str, files: Sequence[str], reporter: Reporter) -> Iterator[tuple[str, bytes]]:
    if mirror.endswith("/"):
        for file in files:
            packed = _download(f"{mirror}{file}.gz", reporter)
            yield file, gzip.GzipFile(fileobj=packed).read(LARGEST_FILE)
        return
    with tarfile.open(fileobj=_download(mirror, reporter)) as archive:
        for member in archive:  # read, never extracted, so its paths cannot matter
            name = PurePosixPath(member.name).name
            if name in files and member.isfile() and (content := archive.extractfile(member)):
                yield name, content.read(LARGEST_FILE)


def _download(url: str, reporter: Reporter) -> io.BytesIO:
    import pooch

    content = io.BytesIO()
    with reporter.bar(url.rpartition("/")[2]) as show:
        download = pooch.HTTPDownloader(progressbar=_Bar(show), chunk_size=2**16, timeout=30)
        download(url, content, None)
    content.seek(0)
    return content


class _Bar:
    """A progress bar as pooch expects one."""

    def __init__(self, show: Callable[[int, int], None]) -> None:
        self._show, self._done, self.total = show, 0, 0

    def update(self, count: int) -> None:
        self._done += count
        self._show(self._done, self.total)

    def reset(self) -> None:
        self._done = 0

    close = reset
