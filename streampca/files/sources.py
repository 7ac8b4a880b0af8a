"""Files and standard input as batches."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import numpy as np

from streampca.core.errors import DataError, SettingError
from streampca.files import npy, order
from streampca.files.ahead import ahead
from streampca.files.lines import UNPACKERS, Lines, LongLine
from streampca.pipeline import hints
from streampca.pipeline.batch import Batch
from streampca.pipeline.decode import RAW, Decoder
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.recognise import has_known_shape
from streampca.pipeline.selection import Selection
from streampca.pipeline.unwrap import is_line_protocol

log = logging.getLogger("streampca")

SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".parquet": "parquet", ".pq": "parquet", ".npy": "npy"}
SUFFIXES |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
MAGIC = {b"PAR1": "parquet", b"\x93NUM": "npy"}
JSON_LINE = re.compile(rb'\s*[\[{]|(?=.*":).*\}\s*$')  # a record, or the end of one
ONE_DOCUMENT = re.compile(rb"\s*(\[\s*[\[{]|[\[{][ \r]*\n\s)")
HEAD_BYTES = 2**16

Advance = Callable[[float], None]


def format_of(path: str) -> str | None:
    name = Path(path.lower())
    return SUFFIXES.get((name.with_suffix("") if name.suffix in UNPACKERS else name).suffix)


def _stored_format(path: str) -> str | None:
    """The binary format that a file's first bytes show. A folder is taken for Parquet."""
    if not os.path.isfile(path):
        return "parquet" if os.path.isdir(path) else None
    with open(path, "rb") as file:
        head = file.read(1024)
    return MAGIC.get(head[:4]) if b"\0" in head else None  # text may begin with PAR1 too


@contextmanager
def quietly() -> Iterator[None]:
    """For a pass over the input whose log would repeat that of another."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def read(
    paths: Sequence[str],
    selection: Selection,
    stop: threading.Event,
    progress: Advance = lambda _: None,
    replay: bool = False,
    label: str | None = None,
) -> Iterator[Batch | None]:
    """Batches, and None while a pipe is idle. `progress` is told the share of bytes read.

    Files are put in time order where no output is owed to each record: for series, and for a
    `replay`, which needs no carried field but its `label`.
    """
    must_sort = False
    if (replay or selection.schema.series) and (heads := _heads(paths, selection, stop)):
        paths, must_sort = order.plan(paths, heads)
    batches = _in_turn(paths, selection, stop, progress)
    yield from order.in_time_order(batches, label) if must_sort else batches


def _heads(paths: Sequence[str], selection: Selection, stop: threading.Event) -> list[Batch]:
    """Each file's first batch, if all can be read twice and have times."""
    if not all(path != "-" and (os.path.isfile(path) or os.path.isdir(path)) for path in paths):
        return []
    trial = selection.copy()
    heads = []
    with quietly(), suppress(DataError):  # the reading proper meets it again, and names the file
        for path in paths:
            head = next(filter(None, _read(path, trial, stop, lambda _: None)), None)
            if head and head.times is not None and not np.isnan(head.times).all():
                heads.append(head)
    return heads if len(heads) == len(paths) else []


def _in_turn(
    paths: Sequence[str], selection: Selection, stop: threading.Event, progress: Advance
) -> Iterator[Batch | None]:
    sizes = [0 if path == "-" else os.path.getsize(path) for path in paths]
    for index, path in enumerate(paths):

        def advance(share: float, index: int = index) -> None:
            progress((sum(sizes[:index]) + share * sizes[index]) / (sum(sizes) or 1))

        name = "standard input" if path == "-" else path
        try:
            for batch in _read(path, selection, stop, advance):
                if batch and sizes[index]:
                    _check_one_series(batch, selection)
                yield None if batch is None else batch.located(origin=name)
                if stop.is_set() and sizes[index]:
                    return
        except DataError as error:
            raise DataError(f"{name}: {error}") from None


def _check_one_series(batch: Batch, selection: Selection) -> None:
    """A file that is sorted by tag shows its second tag only after the first records."""
    for name, seen in selection.lone_series.items():
        seen.update(filter(None, batch.inputs.carried.labels([name], "").values))
        if len(seen) > 1:
            raise hints.one_number(selection.names[0], name, selection.schema)


def _read(
    path: str, selection: Selection, stop: threading.Event, advance: Advance
) -> Iterator[Batch | None]:
    kind = selection.settings.format or _stored_format(path) or format_of(path)
    if kind in RAW:
        raise SettingError(
            f"--format {kind} is for Kafka records; a file of vectors should be .npy"
        )
    if Path(path).suffix.lower() in WORKBOOKS:
        from streampca.files import csv, sheet

        return csv.read([sheet.as_csv(path)], selection, sheet.SEPARATOR)
    if kind in ("parquet", "npy") and not (os.path.isfile(path) or os.path.isdir(path)):
        raise DataError(f"{kind} must be read from a file, not a pipe")
    if kind == "parquet":
        from streampca.files import parquet

        return parquet.read(path, selection, advance)
    if kind == "npy":
        return npy.read(path, selection, advance)
    return _text(path, kind, selection, stop, advance)


def _text(
    path: str, kind: str | None, selection: Selection, stop: threading.Event, advance: Advance
) -> Iterator[Batch | None]:
    lines = Lines(path, selection.settings.encoding, stop)
    size, chunks = 0 if path == "-" else os.path.getsize(path), iter(lines)
    for first in chunks:
        if first:
            break
        yield None
    else:
        return
    head = first[:HEAD_BYTES]
    if kind in ("jsonl", "influx") or (
        kind is None and (_holds_json(head) or is_line_protocol([head]))
    ):
        batches = json_lines(chain([first], chunks), selection)
    else:
        from streampca.files import csv

        text = chain([first], chunks)
        batches = csv.read(text if selection.settings.encoding else csv.in_utf8(text), selection)
        if size:  # not from a pipe, where what was read ahead could not be read again
            batches = ahead(batches)
    for batch in batches:
        advance(lines.position / (size or 1))
        if batch:
            lines.suit(batch)
        yield batch


def _holds_json(head: bytes) -> bool:
    """Whether most of the first lines are JSON, as the very first may have been cut."""
    lines = [line for line in head.split(b"\n", 20)[:20] if line.strip()]
    records = sum(bool(JSON_LINE.match(line)) for line in lines)
    return 2 * records >= len(lines) or bool(ONE_DOCUMENT.match(head))


def _is_record(chunk: bytes) -> bool:
    """Whether the first line is a whole record of a known shape, as collectd's arrays are."""
    return has_known_shape(chunk.lstrip().partition(b"\n")[0])


def _lines_of(chunk: bytes) -> Sequence[bytes | None]:
    """A blank line is None."""
    lines = chunk.split(b"\n")
    lines.pop()
    if all(map(bytes.strip, lines)):
        return lines
    return [line if line.strip() else None for line in lines]


def json_lines(chunks: Iterable[bytes | None], selection: Selection) -> Iterator[Batch | None]:
    decoder, line = None, 0
    for chunk in chunks:
        if chunk is None:
            yield None
            continue
        if isinstance(chunk, LongLine):
            line += 1
            yield chunk.rejected(line, selection.schema)
            continue
        values = _lines_of(chunk)
        if not line and ONE_DOCUMENT.match(chunk) and not _is_record(chunk):
            raise DataError("it is one JSON document, not a record on each line: try jq -c '.[]'")
        if not (decoder and selection.names):  # until some record has shown its fields
            decoder = Decoder(selection)
            decoder.settle(values[:SAMPLE_RECORDS])
        yield decoder.decode(values).numbered(line + 1, "line")
        line += len(values)
