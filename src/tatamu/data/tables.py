"""A CSV file of paths and labels, as spreadsheets save it."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tatamu.data.listing import SUFFIXES, Entry, Listing, split_named
from tatamu.errors import DataError

MOST_BYTES = 2**28
HEADINGS = {
    "path": r"(image|img|photo|picture|file)?(file)?(path|name)?|パス|ファイル名?|画像",
    "label": r"(label|class|category|target|species)s?(name)?|ラベル|クラス|分類",
    "split": r"split|set|subset",
}


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def names_a_picture(self) -> bool:
        return sum(map(bool, self.cells)) > 1 and any(map(_is_picture, self.cells))


def list_table(file: Path) -> Listing:
    """Titles and notes around the table are passed over. Paths start from the table's folder."""
    rows = _rows(file)
    first = next((number for number, row in enumerate(rows) if row.names_a_picture), None)
    if first is None:
        raise DataError(f"{file} has no row with a picture's path, such as cat/1.jpg, and a label.")
    above = (row for row in reversed(rows[:first]) if sum(map(bool, row.cells)) > 1)
    header = next(above, Row(0, []))
    body = [row for row in rows if row.line > header.line and any(map(_is_picture, row.cells))]
    path, label, split = _columns(file, header, body)
    width = max(len(header.cells), label + 1, path + 1)

    entries: dict[Path, tuple[Entry, Row]] = {}
    notes = [
        f"Left out line {row.line} of {file}: {row[path]!r} is not a picture's name."
        for row in rows[first:]
        if row[label] and not _is_picture(row[path]) and row.cells != header.cells
    ]
    for row in (row for row in body if _is_picture(row[path])):
        where = f"{file}, line {row.line}"
        if header.cells and any(row.cells[width:]):
            raise DataError(f"{where} has more cells than the header. Check its quotes.")
        if any("\n" in row[column] for column in (path, label)):
            raise DataError(f"{where}: a path or label spans lines. Is a quote left open?")
        if not row[label]:
            notes.append(f"Left out {row[path]}, which has no label in {where}.")
            continue
        if (part := "train" if split is None else split_named(row[split])) is None:
            raise DataError(f"{where}: the split {row[split or 0]!r} is not train, val or test.")
        entry = Entry(_locate(file.parent, row[path]), row[label], part)
        earlier, its_row = entries.setdefault(entry.path, (entry, row))
        if earlier != entry:
            raise DataError(f"{where} disagrees with line {its_row.line} about {row[path]}.")
    _check_spellings(file, {entry.label: row for entry, row in entries.values()})
    return Listing(str(file), file.parent, sorted(entry for entry, _ in entries.values()), notes)


def _rows(file: Path) -> list[Row]:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise DataError(f"{file} is past the limit of {MOST_BYTES >> 20} MiB for a table.")
        content = file.read_bytes()
        text = content.decode(json.detect_encoding(content))
        readings = [_split(text, delimiter) for delimiter in "\t;,|"]
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    except (UnicodeError, csv.Error) as error:
        raise DataError(
            f'{file} is not a table in Unicode text ({error}). Save it as "CSV UTF-8".'
        ) from None
    return max(readings, key=lambda rows: sum(row.names_a_picture for row in rows))


def _split(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    return [Row(reader.line_num, [_tidy(cell) for cell in cells]) for cells in reader]


def _tidy(cell: str) -> str:
    """Without stray space, or the apostrophe that keeps a cell from being a formula."""
    return re.sub(r"^'(?=[=+@-])", "", unicodedata.normalize("NFC", cell).strip())


def _is_picture(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _columns(file: Path, header: Row, body: Sequence[Row]) -> tuple[int, int, int | None]:
    """Those of the path, the label and, if there is one, the split."""
    columns = range(max(len(row.cells) for row in body))

    def headed(role: str, among: Sequence[int]) -> list[int]:
        words = {c: re.sub(r"[\W_]", "", header[c].lower()) for c in among}
        return [c for c in among if words[c] and re.fullmatch(HEADINGS[role], words[c])]

    def only(role: str, candidates: list[int]) -> int:
        exact = [c for c in candidates if header[c].lower() == role]
        if len(chosen := exact or headed(role, candidates) or candidates) != 1:
            names = " or ".join(repr(header[c] or body[0][c]) for c in chosen) or "missing"
            raise DataError(f'{file}: the {role} column is {names}. Head the right one "{role}".')
        return chosen[0]

    paths = [c for c in columns if 2 * sum(_is_picture(row[c]) for row in body) >= len(body)]
    rest = [c for c in columns if c not in paths and any(row[c] for row in body)]
    split = next(iter(headed("split", rest)), None)
    return only("path", paths), only("label", [c for c in rest if c != split]), split


def _locate(folder: Path, written: str) -> Path:
    """Windows writes backslashes, and macOS stores accented letters in pieces."""
    if (folder / written).exists():
        return Path(written)
    found = Path()
    for part in Path(written.replace("\\", "/")).parts:
        spellings = (unicodedata.normalize(form, part) for form in ("NFC", "NFD"))
        found /= next((name for name in spellings if (folder / found / name).exists()), part)
    return found


def _check_spellings(file: Path, labels: dict[str, Row]) -> None:
    """Labels are typed, so "Cat" and "cat" may or may not be one class."""
    seen: dict[str, str] = {}
    for label, row in labels.items():
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        other = seen.setdefault(re.sub(r"^(\d+)[.,]0+$", r"\1", plain), label)
        if other != label:
            raise DataError(
                f"{file} has the labels {other!r} (line {labels[other].line}) and {label!r} (line"
                f" {row.line}). Spell them alike if they are one class, or further apart if not."
            )
