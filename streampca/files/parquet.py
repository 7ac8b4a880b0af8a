"""Reads Parquet in batches. A struct's fields are named by path, and a vector's values by index."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import polars as pl
import pyarrow
import pyarrow.parquet

from streampca.core.errors import DataError
from streampca.files.ahead import ahead
from streampca.files.tables import Table
from streampca.pipeline.batch import Batch, Problems
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.selection import Selection

BATCH_VALUES = 2**20


def read(path: str, selection: Selection, advance: Callable[[float], None]) -> Iterator[Batch]:
    """Reads a file, or a folder of them as one table."""
    paths = _files(Path(path))
    table = None
    done = 0
    with _naming_damage("it"):
        lengths = _vector_lengths(paths)
    for index, part in enumerate(paths):
        partition = _partition(part.relative_to(path))
        subject = "it" if part == Path(path) else str(part.relative_to(path))
        with _naming_damage(subject), _opened(part) as file:
            width = max(file.metadata.num_columns + sum(lengths.values()), 1)
            rows = max(BATCH_VALUES // width, SAMPLE_RECORDS)
            start = done
            with closing(ahead(_frames(file, None, rows))) as frames:
                for source in frames:
                    problems = Problems()
                    frame = _unnested(source)
                    frame = _spread(frame, lengths, problems) if lengths else frame
                    frame = (
                        frame.with_columns(
                            pl.lit(value, pl.Categorical).alias(name)
                            for name, value in partition.items()
                            if name not in frame.columns
                        )
                        if partition
                        else frame
                    )
                    if not table or (done == start and frame.columns != table.columns):
                        table = Table(frame, selection)
                    batch = table.batch(frame, problems, partial(_record, source))
                    batch = batch.numbered(done + 1, "record")
                    done += frame.height
                    advance((index + (done - start) / file.metadata.num_rows) / len(paths))
                    yield batch


def _files(path: Path) -> list[Path]:
    """A folder's files, with day=2 before day=10. Names such as _SUCCESS and .crc hold no rows."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file()
        and file.suffix.lower() in (".parquet", ".pq", ".parq", "")
        and not any(part[0] in "._" for part in file.relative_to(path).parts)
    ]
    if not files:
        raise DataError("the folder holds no Parquet file: name the files to read")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _partition(file: Path) -> dict[str, str]:
    """The columns that a file's folders stand for, as in site=north/day=2."""
    pairs = (folder.partition("=") for folder in file.parts[:-1])
    return {unquote(name): unquote(value) for name, equals, value in pairs if equals}


@contextmanager
def _naming_damage(subject: str) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, pl.exceptions.PanicException, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split())
        raise DataError(f"{subject} is damaged, or not Parquet: {cause}") from None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with pyarrow.OSFile(str(path)) as stream:
        yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**13, pre_buffer=False)


def _frames(file: Any, columns: list[str] | None, rows: int) -> Iterator[pl.DataFrame]:
    has_wide_decimals = "decimal256" in str(file.schema_arrow.types)
    for part in file.iter_batches(rows, columns=columns):
        # polars takes it on trust that text is UTF-8, and metadata too, which may be any bytes.
        part.validate(full=True)
        if has_wide_decimals:
            part = part.cast(pyarrow.schema(map(_narrowed, part.schema)))
        yield pl.DataFrame(part.replace_schema_metadata())


def _narrowed(field: Any) -> Any:
    """The field with no 256-bit decimal in it, since polars has none."""
    kind = field.type
    if pyarrow.types.is_decimal256(kind):
        fits = kind.precision <= 38
        kind = pyarrow.decimal128(kind.precision, kind.scale) if fits else pyarrow.float64()
    elif pyarrow.types.is_struct(kind):
        kind = pyarrow.struct(map(_narrowed, kind))
    elif pyarrow.types.is_map(kind):
        kind = pyarrow.map_(_narrowed(kind.key_field), _narrowed(kind.item_field))
    elif kind.num_fields:
        kind = pyarrow.large_list(_narrowed(kind.value_field))
    return field.with_type(kind)


def _record(frame: pl.DataFrame, row: int) -> bytes:
    return msgspec.json.encode(frame.row(row, named=True), enc_hook=str)


def _unnested(frame: pl.DataFrame) -> pl.DataFrame:
    while structs := [name for name, kind in frame.schema.items() if kind == pl.Struct]:
        frame = frame.unnest(structs, separator=".")
    return frame


def _vector_lengths(paths: list[Path]) -> dict[str, int]:
    """The usual length of each column that holds lists of numbers, where it first has any."""
    lengths: dict[str, int] = {}
    for path in paths:
        with _opened(path) as file:
            nested = [field.name for field in file.schema_arrow if field.type.num_fields]
            if not nested:
                break
            for frame in map(_unnested, _frames(file, nested, 100)):
                vectors = [column for column in frame if _is_vector(column)]
                for column in vectors:
                    found = column.cast(pl.List(pl.Float64)).list.len()
                    if isinstance(usual := found.filter(found > 0).mode().max(), int):
                        lengths.setdefault(column.name, usual)
                if all(column.name in lengths for column in vectors):
                    return lengths
    return lengths


def _is_vector(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric()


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
