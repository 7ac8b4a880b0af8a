"""Reads Parquet in batches. A struct's fields are named by path, and a vector's values by index."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import msgspec
import polars as pl

from streampca.core.errors import DataError
from streampca.files.ahead import ahead
from streampca.files.tables import Table
from streampca.pipeline.batch import Batch, Problems
from streampca.pipeline.selection import SAMPLE_RECORDS, Selection

BATCH_VALUES = 2**20


def read(path: str, selection: Selection, advance: Callable[[float], None]) -> Iterator[Batch]:
    import pyarrow
    import pyarrow.parquet

    try:
        with ExitStack() as stack:
            stream = stack.enter_context(pyarrow.OSFile(path))
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**13, pre_buffer=False)
            nested = [field.name for field in file.schema_arrow if field.type.num_fields]
            first = next(_parts(file, nested, 100), pl.DataFrame()) if nested else pl.DataFrame()
            lengths = _vector_lengths(_unnested(first))
            width = max(file.metadata.num_columns + sum(lengths.values()), 1)
            parts = ahead(_parts(file, None, max(BATCH_VALUES // width, SAMPLE_RECORDS)))
            table, done = None, 0
            for source in stack.enter_context(closing(parts)):
                frame, problems = _unnested(source), Problems()
                frame = _spread(frame, lengths, problems) if lengths else frame
                table = table or Table(frame, selection)
                batch = table.batch(frame, problems, partial(_record, source))
                batch.number_from(done + 1)
                done += frame.height
                advance(done / file.metadata.num_rows)
                yield batch
    except (pyarrow.ArrowException, pl.exceptions.PanicException, OSError, UnicodeError) as error:
        raise DataError(f"it is damaged, or not Parquet: {' '.join(str(error).split())}") from None


def _parts(file: Any, columns: list[str] | None, rows: int) -> Iterator[pl.DataFrame]:
    for part in file.iter_batches(rows, columns=columns):
        # polars takes it on trust that text is UTF-8, and metadata too, which may be any bytes.
        part.validate(full=True)
        yield pl.DataFrame(part.replace_schema_metadata())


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
            right = pl.select(pl.when(~wrong).then(column).alias(column.name)).to_series()
            column = right.list.to_array(length)
        columns.extend(
            column.arr.to_struct([f"{column.name}[{i}]" for i in range(length)]).struct.unnest()
        )
    return pl.DataFrame(columns)
