"""Reads CSV: by polars where a chunk is regular, and record by record where it is not."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import polars as pl

from streampca.core.errors import DataError
from streampca.files import dialect as dialects
from streampca.files.lines import LongLine
from streampca.files.numbers import looks_numeric
from streampca.files.tables import Table
from streampca.pipeline.batch import Batch, Problems
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.selection import Selection

log = logging.getLogger("streampca")

# A quote that is still open after this many lines was never meant to be one.
MAX_RECORD_LINES = 1000
MAX_HEAD_BYTES = 2**26
SUMMARY = re.compile(
    r"\s*(?:(grand total|totals?|sum|mean|average|avg|median|deviation|std\.? ?(?:dev\.?)?"
    r"|standard deviation|minimum|maximum)|min|max|count)\s*:?\s*",
    re.IGNORECASE,
)
UNFINISHED = "a quote is never closed"


def in_utf8(chunks: Iterable[bytes | None]) -> Iterator[bytes | None]:
    """The chunks as UTF-8. A file whose first lines are not UTF-8 is in Windows' code page."""
    is_utf8 = None
    for chunk in chunks:
        if chunk and not isinstance(chunk, LongLine):
            if is_utf8 is None:
                is_utf8 = _is_text([dialects.first_lines(chunk).decode(errors="surrogateescape")])
                if not is_utf8:
                    log.warning("the text is read as cp1252: if it is not, give --encoding")
            if not is_utf8:
                chunk = chunk.decode("cp1252", "surrogateescape").encode(errors="surrogateescape")
        yield chunk


def read(
    chunks: Iterable[bytes | None], selection: Selection, separator: str | None = None
) -> Iterator[Batch | None]:
    settings = replace(selection.settings, separator=separator or selection.settings.separator)
    parser, waiting = None, b""
    for chunk in chunks:
        if chunk is None:
            yield None
            continue
        if isinstance(chunk, LongLine):
            lines_before = (parser.line if parser else 0) + waiting.count(b"\n")
            yield chunk.rejected(lines_before + 1, selection.schema)
            if parser and not waiting:
                parser.line += 1
                continue
            chunk = b"\n"  # which keeps the count of lines
        waiting += chunk
        if parser is None:
            dialect = dialects.sniff(waiting, settings, selection.missing_words)
            if dialect is None:
                if waiting.count(b"\n") > dialects.SAMPLE_ROWS or len(waiting) > MAX_HEAD_BYTES:
                    break
                continue
            waiting = waiting.split(b"\n", dialect.first_line)[-1]
            parser = _Parser(dialect, waiting, selection)
        batch, waiting = parser.parse(waiting, last=False)
        yield batch
    if parser is None and waiting.strip():
        raise DataError(
            "no row of numbers was found: if there is one, give --separator or --format"
        )
    if parser and waiting:
        yield parser.parse(waiting, last=True)[0]


class _Parsed(NamedTuple):
    frame: pl.DataFrame
    problems: Problems
    starts: Sequence[int]  # each row's first line in the chunk, and then the last one's end


class _Parser:
    def __init__(self, dialect: dialects.Dialect, first: bytes, selection: Selection) -> None:
        self.dialect, self.line = dialect, dialect.first_line
        self.text: dict[str, pl.DataType] = dict.fromkeys(dialect.names, pl.String())
        sample = first[: len(first) - len(first.split(b"\n", SAMPLE_RECORDS)[-1])]
        frame = self._regular(sample, self.text)
        if frame is None:
            frame = self._by_record(sample, last=True).frame
        self.table = Table(frame[:, : dialect.used], selection, by_position=not dialect.has_header)
        self.typed = self.text | dict.fromkeys(self.table.features, pl.Float64())
        if title := dialect.title:
            log.info(f"passed over {len(title)} line(s) above the table: {title[0][:60]}")
        if dialect.has_header and all(map(looks_numeric, dialect.names)):
            log.info("the first row's numbers are taken as names (--no-header learns them)")
        if not dialect.has_header:
            log.info("no header: the columns are x0, x1... (--header takes the first row as one)")

    def parse(self, chunk: bytes, last: bool) -> tuple[Batch, bytes]:
        """A batch whose rejects carry line numbers, and the start of any unfinished record."""
        regular = self._whole_chunk(chunk) or self._mended(chunk)
        frame, problems, starts = regular or self._by_record(chunk, last)
        for row in self._summary_rows(frame, problems):
            problems[row] = "it is labelled as a total or another summary of the table"
        lines = cache(lambda: chunk.split(b"\n"))

        def record(row: int) -> bytes:
            return b"\n".join(lines()[starts[row] : starts[row + 1]]).removesuffix(b"\r")

        batch = self.table.batch(frame, problems, record)
        firsts = np.arange(frame.height) if regular else np.array(starts[:-1], np.intp)
        batch = batch.located(positions=self.line + firsts + 1, unit="line")
        self.line += starts[-1]
        return batch, b"" if regular else b"\n".join(lines()[starts[-1] :])

    def _whole_chunk(self, chunk: bytes) -> _Parsed | None:
        """With its features as numbers if they all plainly are, and otherwise as text."""
        comma = self.table.decimal == ","
        frame = None if comma and b"." in chunk else self._regular(chunk, self.typed, comma)
        if frame is None and (frame := self._regular(chunk, self.text)) is None:
            return None
        problems: Problems = {}
        if frame.height and frame[:, 0].has_nulls():
            blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
            problems = dict.fromkeys(blank.arg_true().to_list())
        return _Parsed(frame, problems, range(frame.height + 1))

    def _mended(self, chunk: bytes) -> _Parsed | None:
        """A few lines of the wrong width are read apart, so that they do not slow the rest."""
        separator = self.dialect.separator
        if b'"' in chunk or separator == " ":
            return None
        lines = chunk.split(b"\n")[:-1]
        counts = np.array([line.count(separator.encode()) for line in lines])
        odd = np.flatnonzero(counts != len(self.text) - 1).tolist()
        if not 0 < len(odd) <= len(lines) / 2:
            return None
        apart = self._by_record(b"".join(lines[line] + b"\n" for line in odd), last=True)
        for line, cells in zip(odd, apart.frame.fill_null("").iter_rows(), strict=True):
            lines[line] = separator.join(cells).encode()
        if parsed := self._whole_chunk(b"\n".join([*lines, b""])):
            parsed.problems.update({odd[row]: why for row, why in apart.problems.items()})
        return parsed

    def _summary_rows(self, frame: pl.DataFrame, problems: Problems) -> Iterator[int]:
        """The rows at either end that are the only ones with a label such as Total or Mean."""
        rows = range(frame.height)
        for name, order in product(self.table.carried[:3], (rows, rows[::-1])):
            labels = frame[name]
            found: dict[int, str | None] = {}
            for row in (row for row in order if row not in problems):
                match = SUMMARY.fullmatch(labels[row] or "")
                if not match or (labels == labels[row]).sum() > 1:
                    # A lone Max may be a person.
                    yield from found if len(found) > 1 or any(found.values()) else ()
                    break
                found[row] = match[1]

    def _regular(
        self, chunk: bytes, schema: dict[str, pl.DataType], comma: bool = False
    ) -> pl.DataFrame | None:
        """One row for each line, if all are of full width or all lack the last names; or None."""
        frame = self._of_width(chunk, schema, comma)
        if frame is None and self.dialect.required < self.dialect.used:
            names = list(schema)
            filled = {name: schema[name] for name in names[: self.dialect.required]}
            if (frame := self._of_width(chunk, filled, comma)) is not None:
                empty = (pl.lit(None, schema[name]).alias(name) for name in names[len(filled) :])
                return frame.with_columns(empty)
        return frame

    def _of_width(
        self, chunk: bytes, schema: dict[str, pl.DataType], comma: bool
    ) -> pl.DataFrame | None:
        separator, quoted = self.dialect.separator, b'"' in chunk
        if separator == " " and (single := _single_spaced(chunk)) != chunk:
            if quoted:
                return None
            chunk = single
        if not chunk or (quoted and f'{separator} "'.encode() in chunk):
            return None
        codes = np.frombuffer(chunk, np.uint8)
        try:
            frame = pl.read_csv(
                chunk,
                has_header=False,
                separator=separator,
                schema=schema,
                decimal_comma=comma,
                quote_char='"' if quoted else None,
            )
        except pl.exceptions.PolarsError:
            return None
        if quoted and frame.height != np.count_nonzero(codes == ord("\n")):
            return None
        if frame[:, -1].has_nulls():  # polars pads a short row, which may be one cut off
            found = np.count_nonzero(codes == ord(separator))
            if quoted:
                inside = pl.selectors.string().str.count_matches(separator, literal=True).sum()
                found -= sum(frame.select(inside, pl.lit(0).alias("\0")).row(0))
            if found != frame.height * (frame.width - 1):
                return None
        return frame

    def _by_record(self, chunk: bytes, last: bool) -> _Parsed:
        """Every cell as text."""
        lines = list(io.StringIO(chunk.decode(errors="surrogateescape"), newline="\n"))
        width, plain = len(self.text), chunk.isascii()
        rows: list[list[str]] = []
        problems: Problems = {}
        starts = [0]
        while (start := starts[-1]) < len(lines):
            cells, length, problem = self._record(lines, start)
            if problem is UNFINISHED and not last and len(lines) - start < MAX_RECORD_LINES:
                break
            blank = not any(map(str.strip, cells))
            ragged = len(cells) < self.dialect.required or any(map(str.strip, cells[width:]))
            if ragged and not (problem or blank):
                problem = f"it has {len(cells)} fields, not {self.dialect.required}"
            if not problem and not plain and not _is_text(cells):
                problem = "it is not UTF-8 text: if the file has another encoding, give --encoding"
            if problem or blank:
                problems[len(rows)], cells = problem, []
            rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
            starts.append(start + (1 if problem else length))
        columns = zip(self.text, zip(*rows, strict=True) if rows else [()] * width, strict=True)
        frame = pl.DataFrame(
            [pl.Series(name, cells, pl.String).replace("", None) for name, cells in columns]
        )
        return _Parsed(frame, problems, starts)

    def _record(self, lines: list[str], start: int) -> tuple[list[str], int, str | None]:
        """The cells of the record that starts at a line, its number of lines, and any problem."""
        stop = min(start + MAX_RECORD_LINES, len(lines))
        following = map(lines.__getitem__, range(start, stop))
        cells = dialects.reader(chain(following, ["\n"]), self.dialect.separator)
        try:
            found = next(cells)
        except csv.Error as error:
            return [], 1, f"not CSV: {error}"
        return found, cells.line_num, UNFINISHED if cells.line_num > stop - start else None


def _single_spaced(chunk: bytes) -> bytes:
    """Columns aligned with blanks, with one blank between them and none at a line's ends."""
    codes = np.frombuffer(b"\n" + chunk, np.uint8)
    blank = codes == ord(" ")
    padding = blank[1:] & (blank | (codes == ord("\n")))[:-1]
    return bytes(codes[1:][~padding]).replace(b" \r\n", b"\r\n").replace(b" \n", b"\n")


def _is_text(cells: list[str]) -> bool:
    with suppress(UnicodeError):
        "".join(cells).encode()
        return True
    return False
