"""Outputs as a table: CSV, TSV or Parquet."""

import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, Self

import polars as pl

from streampca.core.errors import DataError
from streampca.files.numbers import COMMA, POINT
from streampca.pipeline.carried import as_text
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.times import iso

log = logging.getLogger("streampca")

FIGURES = ("model", "t2", "spe", "anomaly", "alarm", "warming_up")
FORMULA = r"^[=+\-@\t\r]"


def defused(text: pl.Series) -> pl.Series:
    """Text that a spreadsheet would run as a formula gets an apostrophe. A number stays one."""
    risky = text.str.contains(FORMULA) & ~text.str.contains(f"^({POINT}|{COMMA}|-)$")
    return text.zip_with(~risky.fill_null(False), "'" + text) if risky.any() else text


class TableWriter:
    """The columns are fixed by the first rows written."""

    def __init__(self, file: IO[bytes], kind: str) -> None:
        self.file = file
        self.kind = kind
        self.begun = False
        self.carried: pl.Schema | None = None
        self.dropped: set[str] = set()
        self.parquet: Any = None

    def write(self, outputs: Outputs) -> None:
        columns = self._carried(outputs)
        taken = {column.name for column in columns}
        for column in self._outputs(outputs):
            name = column.name
            while name in taken:
                name = f"streampca_{name}"
            columns.append(column.alias(name))
        self._write(pl.DataFrame(columns))

    def _outputs(self, outputs: Outputs) -> Iterator[pl.Series]:
        if outputs.keys:
            yield pl.Series("key", outputs.keys.values, pl.String).gather(outputs.keys.codes)
        if outputs.assembled_times is not None:
            yield pl.Series("time", iso(outputs.assembled_times))
        for index, scores in enumerate(outputs.scores.scores.T):
            yield pl.Series(f"pca{index}", scores)
        for name in FIGURES:
            yield pl.Series(name, getattr(outputs.scores, name))
        blame = {row: ", ".join(names) for row, names in outputs.blame.items()}
        for name, texts in (("blame", blame), ("episode", outputs.episodes)):
            column = pl.Series(name, dtype=pl.String).extend_constant(None, len(outputs))
            yield column.scatter(list(texts), list(texts.values())) if texts else column
        if outputs.keys:
            marks = [False] * len(outputs) if outputs.overflow is None else outputs.overflow
            yield pl.Series("overflow", marks, pl.Boolean)
        if records := outputs.envelopes:
            yield pl.Series("partition", records.partitions)
            yield pl.Series("offset", records.offsets)

    def _carried(self, outputs: Outputs) -> list[pl.Series]:
        frame = pl.DataFrame()
        if outputs.places is not None:
            frame = outputs.carried.as_table(None if self.carried is None else list(self.carried))
        if self.carried is None:
            self.carried = frame.schema
        if extra := set(frame.columns) - set(self.carried) - self.dropped:
            self.dropped |= extra
            names = ", ".join(sorted(extra))
            log.warning(f"{outputs.inputs.origin} has columns that the output has not: {names}")
        return [_as(frame, name, kind, outputs) for name, kind in self.carried.items()]

    def _write(self, frame: pl.DataFrame) -> None:
        (self._write_parquet if self.kind == "parquet" else self._write_text)(frame)
        self.begun = True
        self.file.flush()

    def _write_parquet(self, frame: pl.DataFrame) -> None:
        import pyarrow.parquet

        table = frame.to_arrow()
        if not self.parquet:  # measured floats neither repeat nor compress
            rest = [name for name, kind in frame.schema.items() if not kind.is_float()]
            packing = {name: "snappy" if name in rest else "none" for name in frame.columns}
            self.parquet = pyarrow.parquet.ParquetWriter(
                self.file, table.schema, use_dictionary=rest, compression=packing
            )
        self.parquet.write_table(table)

    def _write_text(self, frame: pl.DataFrame) -> None:
        columns = []
        for name, column in zip(defused(pl.Series(frame.columns)), frame, strict=True):
            if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
                column = pl.Series([as_text(value) for value in column.to_list()], dtype=pl.String)
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column = defused(column.cast(pl.String))
            columns.append(column.alias(name))
        text, separator = io.BytesIO(), "\t" if self.kind == "tsv" else ","
        pl.DataFrame(columns).write_csv(text, separator=separator, include_header=not self.begun)
        self.file.write(text.getbuffer())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not (self.begun or failure):
            self._write(pl.DataFrame(schema={"anomaly": pl.Float64}))
        if self.parquet:
            self.parquet.close()


def _as(frame: pl.DataFrame, name: str, kind: pl.DataType, outputs: Outputs) -> pl.Series:
    """A carried column in the type that the first file gave it, with no value changed."""
    if name not in frame.columns:
        return pl.Series(name, dtype=kind).extend_constant(None, len(outputs))
    column = frame[name]
    if column.dtype == kind:
        return column
    with suppress(pl.exceptions.PolarsError):
        if (cast := column.cast(kind)).cast(column.dtype).equals(column):
            return cast
    raise DataError(
        f"{outputs.inputs.origin}: column {name!r} is {column.dtype}, and does not fit the {kind} "
        "of the first file: write JSON lines, or score the files one by one"
    )
