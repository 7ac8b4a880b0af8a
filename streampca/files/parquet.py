"""Reads Parquet in batches. A struct's fields are named by path, and a vector's values by index."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import msgspec
import polars as pl

from streampca.core.errors import DataError
from streampca.files.tables import Table
from streampca.pipeline.batch import Batch, Problems
from streampca.pipeline.selection import Selection

BATCH_VALUES = 2**20


def read(path: str, selection: Selection, advance: Callable[[float], None]) -> Iterator[Batch]:
    import pyarrow
    import pyarrow.parquet

    try:
        with ExitStack() as stack:
            stream = stack.enter_context(pyarrow.OSFile(path))
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**18, pre_buffer=False)
            first = next(file.iter_batches(100), None)
            if first is None:
                return
            lengths = _vector_lengths(_unnested(pl.DataFrame(first)))
            size = max(BATCH_VALUES // (first.num_columns + sum(lengths.values())), 2000)
            table, done = None, 0
            for part in stack.enter_context(closing(_ahead(file.iter_batches(size)))):
                source, problems = pl.DataFrame(part), Problems()
                frame = _spread(_unnested(source), lengths, problems)
                table = table or Table(frame, selection)
                batch = table.batch(frame, problems, partial(_record, source))
                batch.number_from(done + 1)
                done += frame.height
                advance(done / file.metadata.num_rows)
                yield batch
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"it is damaged, or not Parquet: {' '.join(str(error).split())}") from None


def _ahead(parts: Iterator[Any]) -> Generator[Any, None, None]:
    """Decodes the next part on another thread while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, parts, None)
        while (part := pending.result()) is not None:
            pending = pool.submit(next, parts, None)
            yield part


def _record(frame: pl.DataFrame, row: int) -> bytes:
    return msgspec.json.encode(frame.row(row, named=True), enc_hook=str)


def _unnested(frame: pl.DataFrame) -> pl.DataFrame:
    while structs := [name for name, kind in frame.schema.items() if kind == pl.Struct]:
        frame = frame.unnest(structs, separator=".")
    return frame


def _vector_lengths(frame: pl.DataFrame) -> dict[str, int]:
    """The usual length of each column that holds lists of numbers."""
    lengths = {}
    for name, kind in frame.schema.items():
        if isinstance(kind, pl.List | pl.Array) and kind.inner.is_numeric():
            usual = frame[name].cast(pl.List(kind.inner)).list.len().drop_nulls().mode().max()
            lengths[name] = usual if isinstance(usual, int) else 0
    return {name: length for name, length in lengths.items() if length}


def _spread(frame: pl.DataFrame, lengths: dict[str, int], problems: Problems) -> pl.DataFrame:
    columns = []
    for column in frame:
        if not (length := lengths.get(column.name)):
            columns.append(column)
            continue
        if column.dtype == pl.List:
            found = column.list.len()
            for row in (wrong := found != length).arg_true():
                problems[row] = f"field {column.name!r} has {found[row]} values, not {length}"
            column = (
                pl.select(pl.when(~wrong).then(column).alias(column.name))
                .to_series()
                .list.to_array(length)
            )
        columns.extend(
            column.arr.to_struct([f"{column.name}[{i}]" for i in range(length)]).struct.unnest()
        )
    return pl.DataFrame(columns)
