"""Finds the table in a CSV file: its separator, its names and where its rows begin.

The guide is that the table is mostly numbers. A general sniffer lacks that, and on a small file
with a ragged row it drops the rows above, or reads decimal commas as separators.
"""

import csv
import io
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from streampca.core.errors import SettingError
from streampca.files.header import Row, Sample, usual_width
from streampca.pipeline.selection import unnamed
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
    required: int  # how many cells a row must have, as the last names may have none under them


def reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":  # columns aligned with runs of blanks
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def first_lines(head: bytes) -> bytes:
    """The lines from which the dialect is found."""
    first = head.split(b"\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    return b"\n".join(first[: max(SAMPLE_BYTES // (max(map(len, first)) + 1), FEWEST_ROWS)])


def sniff(head: bytes, settings: Settings, missing: set[str]) -> Dialect | None:
    """None if these first lines hold no row of numbers yet."""
    given = SPELLED.get(settings.separator or "", settings.separator)
    if given and len(given.encode()) != 1:
        raise SettingError(f"--separator must be one character or 'tab', not {given!r}")
    text = first_lines(head).decode(errors="replace")
    readings = {separator: _rows(text, separator, missing) for separator in given or SEPARATORS}
    merits = {s: merit for s, rows in readings.items() if (merit := _merit(rows, s))}
    if not merits:
        return None
    separator = max(merits, key=merits.__getitem__)
    return _dialect(Sample(readings[separator]), separator, settings.header)


def _rows(text: str, separator: str, missing: set[str]) -> list[Row]:
    cells = reader(io.StringIO(text, newline="\n"), separator)
    try:
        return [Row.of(row, cells.line_num, missing) for row in islice(cells, SAMPLE_ROWS)]
    except csv.Error:
        return []


def _merit(rows: list[Row], separator: str) -> tuple[int, int, bool] | None:
    """Whether a header is cut as the rows are, then how much text is read as numbers."""
    width = usual_width(rows)
    table = [row for row in rows if len(row.cells) == width]
    # A separator counts with its number, so that cutting 1,5 in two gains nothing.
    read = sum(len(row.cells[column]) + 1 for row in table for column in row.numeric)
    if not read:
        return None
    headed = any(table[0].cells) and not table[0].numeric
    # Names and text hold spaces, which makes their agreement weaker evidence.
    agreement = (1 if separator == " " else 2) if headed and width > 1 else 0
    return agreement, read, headed


def _dialect(sample: Sample, separator: str, has_header: bool | None) -> Dialect:
    header = sample.header(has_header)
    above = sample.rows[: sample.start() if header is None else header]
    title = [separator.join(row.cells).strip(separator) for row in above if any(row.cells)]
    if header is None:
        names = unnamed(sample.width)
        first_line = above[-1].end if above else 0
    else:
        names = _unique(sample.names(header))
        first_line = sample.rows[header].end
    used = _used(names, sample.body)
    required = min(used, sample.width)
    return Dialect(separator, names, first_line, title, header is not None, used, required)


def _used(names: list[str], body: list[Row]) -> int:
    for column in range(len(names) - 1, 0, -1):
        if names[column] != f"x{column}" or any(any(row.cells[column:]) for row in body):
            return column + 1
    return 1


def _unique(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for column, name in enumerate(cells):
        name = name or (f"x{column}" if column else "rownames")
        while name in names:
            name += f"_{column}"
        names[name] = None
    return list(names)
