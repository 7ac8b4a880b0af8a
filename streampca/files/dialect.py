"""Finds the table in a CSV file: its separator, its header and where its rows begin.

The guide is that the table is mostly numbers. A general sniffer lacks that, and on a small file
with a ragged row it drops the rows above, or reads decimal commas as separators.
"""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice, pairwise
from typing import Any, NamedTuple

from streampca.core.errors import DataError, SettingError
from streampca.files import numbers
from streampca.pipeline.selection import IDENTIFIERS, as_number, unnamed
from streampca.pipeline.settings import Settings

SEPARATORS = ",;\t| "
SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
SAMPLE_ROWS = 200
SAMPLE_BYTES = 2**16
FEWEST_ROWS = 40

csv.field_size_limit(2**26)


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    first_line: int  # how many lines lie above the rows
    title: list[str]  # those of them that are not blank and not the header
    has_header: bool
    used: int  # how many columns, less the unnamed, empty ones that a spreadsheet leaves at the end


class _Row(NamedTuple):
    cells: list[str]
    end: int  # lines read once it has been
    numeric: list[bool]

    @classmethod
    def of(cls, cells: list[str], end: int) -> "_Row":
        return cls([cell.strip() for cell in cells], end, list(map(numbers.looks_numeric, cells)))


def reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":  # columns aligned with runs of blanks
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(text: str, separator: str) -> list[_Row]:
    cells = reader(io.StringIO(text, newline="\n"), separator)
    try:
        return [_Row.of(row, cells.line_num) for row in islice(cells, SAMPLE_ROWS)]
    except csv.Error:
        return []


def _width(rows: list[_Row]) -> int:
    """That of the rows which hold most of the numbers."""
    held = Counter[int]()
    for row in rows:
        held[len(row.cells)] += any(row.numeric)
    return max(held, key=lambda width: (held[width], width), default=0)


def _merit(rows: list[_Row], separator: str) -> tuple[int, int, bool] | None:
    """Whether a header is cut as the rows are, then how much text is read as numbers."""
    width = _width(rows)
    table = [row for row in rows if len(row.cells) == width]
    # A separator counts with its number, so that cutting 1,5 in two gains nothing.
    read = sum(
        len(c) + 1 for row in table for c, n in zip(row.cells, row.numeric, strict=True) if n
    )
    if not read:
        return None
    headed = any(table[0].cells) and not any(table[0].numeric)
    # Names and text hold spaces, which makes their agreement weaker evidence.
    agreement = (1 if separator == " " else 2) if headed and width > 1 else 0
    return agreement, read, headed


def sniff(head: bytes, settings: Settings, missing: set[str]) -> Dialect | None:
    """None if these first lines hold no row of numbers yet."""
    first = head.split(b"\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    count = max(SAMPLE_BYTES // (max(map(len, first)) + 1), FEWEST_ROWS)
    lines = b"\n".join(first[:count])
    try:
        text = lines.decode()
    except UnicodeDecodeError as error:
        line = lines.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"line {line} is not UTF-8 text: give its encoding, such as --encoding cp1252"
        ) from None
    given = SPELLED.get(settings.separator or "", settings.separator)
    if given and len(given.encode()) != 1:
        raise SettingError(f"--separator must be one character or 'tab', not {given!r}")
    readings = {separator: _rows(text, separator) for separator in given or SEPARATORS}
    merits = {s: merit for s, rows in readings.items() if (merit := _merit(rows, s))}
    if not merits:
        return None
    separator = max(merits, key=merits.__getitem__)
    return _locate(readings[separator], separator, settings.header, missing)


def _locate(rows: list[_Row], separator: str, header: bool | None, missing: set[str]) -> Dialect:
    width = _width(rows)
    body = [row for row in rows if len(row.cells) == width and any(row.numeric)]

    def is_text(row: _Row, column: int) -> bool:
        cell = row.cells[column]
        return not row.numeric[column] and cell.lower() not in missing and as_number(cell) is None

    columns = [
        column
        for column in range(width)
        if sum(row.numeric[column] for row in body) > sum(is_text(row, column) for row in body[1:])
    ]
    # The table starts at the first row that is mostly numbers, and no text, where others have them.
    whole = [row for row in body if not any(is_text(row, column) for column in columns)]
    full = [
        row for row in whole if 2 * sum(row.numeric[column] for column in columns) >= len(columns)
    ]
    start = rows.index((full or body)[0])
    heading = _heading(rows[:start], width, columns, is_text) if header is not False else None
    if heading is None and (header or (header is None and _are_labels(rows[start], body, columns))):
        heading = rows[start]
    if heading is None:
        while start and rows[start - 1] in body:
            start -= 1
        first, names, above = rows[start - 1].end if start else 0, unnamed(width), rows[:start]
    else:
        first, above = heading.end, rows[: rows.index(heading)]
        names = _names(heading.cells, width, body)
    title = [separator.join(row.cells).strip(separator) for row in above if any(row.cells)]
    return Dialect(separator, names, first, title, heading is not None, _used(names, body))


def _used(names: list[str], body: list[_Row]) -> int:
    for column in range(len(names) - 1, 0, -1):
        if names[column] != f"x{column}" or any(any(row.cells[column:]) for row in body):
            return column + 1
    return 1


def _heading(
    above: list[_Row], width: int, columns: list[int], is_text: Callable[[_Row, int], bool]
) -> _Row | None:
    """Of the rows above the table, the first that names its columns, since the last blank one."""
    needed, found, broken = max(columns, default=0), None, False
    for row in above:
        named = [c for c in range(len(row.cells)) if row.cells[c]]
        covers = len(row.cells) >= needed and len(named) >= min(len(columns), width - 1 or 1)
        better = not found or broken or len(named) > sum(map(bool, found.cells))
        if covers and better and any(is_text(row, column) for column in named):
            found, broken = row, False
        broken = broken or not named
    return found


def _are_labels(first: _Row, body: list[_Row], columns: list[int]) -> bool:
    """Whether a first row of numbers is a header: 0, 1, 2..., years or wavelengths."""

    def values(row: _Row) -> list[float]:
        return [as_number(row.cells[column]) or 0.0 for column in columns if row.cells[column]]

    def rises(row: _Row) -> bool:
        return all(a < b for a, b in pairwise(values(row)))

    labels = [cell for cell in first.cells if cell]
    if labels == [str(number) for number in range(len(labels))] and len(labels) > 1:
        return len(labels) > 2 or not first.cells[0] or any("." in cell for cell in body[-1].cells)
    named = any(cell.lower() in IDENTIFIERS for cell in first.cells)
    return named or (
        len(columns) >= 8 and rises(first) and len(body) > 2 and not any(map(rises, body[1:]))
    )


def _names(cells: list[str], width: int, body: list[_Row]) -> list[str]:
    cells = [cells[0].removeprefix("#").strip(), *cells[1:]]
    while len(cells) > width and not (cells[-1] and cells[0]):
        cells.pop(0 if cells[-1] else -1)
    if len(cells) == width - 1 and any(row.cells[-1] for row in body):
        cells = ["", *cells]  # as R writes row names
    names, seen = [], set()
    for column, name in enumerate(cells + [""] * (width - len(cells))):
        name = name or (f"x{column}" if column else "rownames")
        while name in seen:
            name += f"_{column}"
        names.append(name)
        seen.add(name)
    return names
