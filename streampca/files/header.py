"""Finds the header among a file's first rows.

Each column has a usual form: a number, a number with a unit, a word. The data are the rows that
have those forms. The header is the row above the data that differs from them and names the most
columns. Whatever lies above it, be it a title, a logger's own line or a summary, is no data.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from streampca.files import numbers
from streampca.pipeline.census import names_rows
from streampca.pipeline.selection import as_number

# The forms of a cell. That of a number is NUMBER followed by its unit, if it has one.
HOLE, NUMBER, WORD, CODE, CAPTION = "", "number", "word", "code", "caption"
DIGIT = re.compile(r"\d")
ANNOTATIONS = {"#group", "#datatype", "#default"}  # InfluxDB's rows above its header
FAR = 10  # a number this many times a column's range away from it is none of its readings
SUMMARY_ROWS = 10  # the most rows of numbers that may stand above a header
MANY_COLUMNS = 8  # so many readings are seldom in order by chance


def _form(cell: str, missing: set[str]) -> str:
    if cell.lower() in missing:
        return HOLE
    if as_number(cell) is not None or numbers.looks_numeric(cell):
        return NUMBER
    if unit := numbers.unit_of(cell):
        return NUMBER + unit
    return CAPTION if cell.endswith(":") else CODE if DIGIT.search(cell) else WORD


class Row(NamedTuple):
    """A row's cells, and the form of each."""

    cells: list[str]
    end: int  # lines read once it has been
    forms: list[str]
    numeric: list[int]  # the columns in which it has a number

    @classmethod
    def of(cls, cells: list[str], end: int, missing: set[str]) -> "Row":
        cells = [cell.strip() for cell in cells]
        forms = [_form(cell, missing) for cell in cells]
        return cls(cells, end, forms, [c for c, f in enumerate(forms) if f.startswith(NUMBER)])


def usual_width(rows: list[Row]) -> int:
    """The width of most rows that hold a number."""
    held = Counter[int]()
    for row in rows:
        held[len(row.cells)] += bool(row.numeric)
    return max(held, key=lambda width: (held[width], width), default=0)


class Sample:
    """A file's first rows, of which at least one holds a number, and its columns' usual forms."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.width = usual_width(rows)
        self.body = [row for row in rows if len(row.cells) == self.width and row.numeric]
        # From the last row up, so that in a tie the data outvote the header.
        columns = zip(*(row.forms for row in reversed(self.body)), strict=True)
        counts = (Counter(filter(None, column)) for column in columns)
        self.forms = [max(count, key=count.__getitem__, default=HOLE) for count in counts]
        self.numeric = [c for c, form in enumerate(self.forms) if form.startswith(NUMBER)]

    def start(self) -> int:
        """The first row of a table that has no header."""
        first = self.rows.index(next(filter(self._is_data, self.body), self.body[0]))
        while first and self.rows[first - 1] in self.body:
            first -= 1
        return first

    def header(self, has_header: bool | None) -> int | None:
        """The row of names, if there is one. `has_header` is the user's word on that."""
        if has_header is False:
            return None
        is_data = list(map(self._is_data, self.rows))
        merits = {}
        blanks = 0
        above = 0  # rows so far that are just like the data
        for place, row in enumerate(self.rows):
            # A blank line parts a few rows of numbers, such as a summary, from the table proper.
            is_parted = place and not any(self.rows[place - 1].cells)
            is_on_top = not above or (is_parted and above < min(sum(is_data[place:]), SUMMARY_ROWS))
            if is_on_top and self._could_name(place, is_data):
                names = self.names(place)
                merits[place] = (
                    sum(map(bool, names[self.width > 1 : self.width])),  # the first may be blank
                    -above,
                    blanks,  # the last paragraph is the table's own
                    names_rows(names[0]),
                    0 <= len(row.cells) - self.width <= 1,
                    -len(row.numeric),
                )
            blanks += not any(row.cells)
            above += is_data[place] and not self._differences(row)
        # Of equals the first wins, since units and the like stand under the names.
        return max(merits, key=merits.__getitem__, default=self.start() if has_header else None)

    def names(self, place: int) -> list[str]:
        """A row's cells as the columns' names. There may be more of them than columns."""
        cells = list(self.rows[place].cells)
        cells[0] = cells[0].removeprefix("#").strip()
        while len(cells) > self.width and not (cells[-1] and cells[0]):
            cells.pop(0 if cells[-1] else -1)
        if len(cells) == self.width - 1 and any(row.cells[-1] for row in self.body):
            cells.insert(0, "")  # as R writes row names
        return cells + [""] * (self.width - len(cells))

    def _differences(self, row: Row) -> list[int]:
        """The columns in which a row has another form than the usual one."""
        pairs = enumerate(zip(row.forms, self.forms, strict=False))
        return [column for column, (form, usual) in pairs if form and form != usual]

    def _is_data(self, row: Row) -> bool:
        """Whether a row has the usual forms, and numbers in most of the columns that have them."""
        is_full = len(row.cells) == self.width and 2 * len(row.numeric) >= len(self.numeric)
        return is_full and set(self.numeric).isdisjoint(self._differences(row))

    def _could_name(self, place: int, is_data: list[bool]) -> bool:
        """Whether a row covers the columns of numbers, and differs from the data."""
        row = self.rows[place]
        if row.cells[:1] and row.cells[0] in ANNOTATIONS:
            return False
        needed = max(min(len(self.numeric), self.width - 1), 1)
        if sum(map(bool, row.cells)) < needed or len(row.cells) < max(self.numeric, default=0):
            return False
        below = [self.rows[p] for p in range(place + 1, len(self.rows)) if is_data[p]]
        differing = set(self._differences(row))
        filled = [c for c in self.numeric if c < len(row.forms) and row.forms[c]]
        named = [c for c in filled if c in differing and row.forms[c] != NUMBER]
        if named and (named[0] == 0 or 2 * len(named) >= len(filled)):
            return True
        if names_rows(row.cells[0]) and all(row.cells[0] != other.cells[0] for other in below):
            return True
        return self._is_a_scale(row, [c for c in filled if c not in named], below)

    def _is_a_scale(self, row: Row, columns: list[int], below: list[Row]) -> bool:
        """Whether a row's numbers are in order and unlike those below: years, or wavelengths."""
        if len(columns) < 2 or not below:
            return False
        scale = np.array([numbers.roughly(row.cells[column]) for column in columns])
        if not _is_ordered(scale):
            return False
        data = np.array([[numbers.roughly(r.cells[column]) for column in columns] for r in below])
        if scale.tolist() == list(range(len(scale))):  # as pandas names its columns
            return len(scale) > 2 or not row.cells[0] or bool((data % 1).any())
        if len(below) < 3:
            return False
        is_far = abs(scale - np.median(data, axis=0)) > FAR * np.ptp(data, axis=0)
        is_even = len(scale) > 2 and scale.min() >= 100 and not np.diff(scale, 2).any()
        is_rare = (is_even or len(scale) >= MANY_COLUMNS) and not _is_ordered(data).any()
        return bool(is_far.all() or is_rare)


def _is_ordered(values: np.ndarray) -> np.ndarray:
    """For each row, whether it only rises or only falls."""
    steps = np.diff(values)
    return np.asarray((steps > 0).all(axis=-1) | (steps < 0).all(axis=-1))
