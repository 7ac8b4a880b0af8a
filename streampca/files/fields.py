"""A table's carried columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streampca.core.rows import Array
from streampca.files.numbers import convert
from streampca.pipeline.carried import as_text
from streampca.pipeline.census import ISO_8601
from streampca.pipeline.labels import Labels
from streampca.pipeline.selection import Selection
from streampca.pipeline.times import from_epochs, seconds_of


@dataclass(frozen=True)
class TableFields:
    """The `Carried` fields of CSV and Parquet. A frame without columns has no length of its own."""

    frame: pl.DataFrame
    count: int
    decimal: str | None

    def take(self, places: Array) -> "TableFields":
        if len(places) == self.count:
            return self
        frame = self.frame[places] if self.frame.width else self.frame
        return replace(self, frame=frame, count=len(places))

    def _series(self, name: str) -> pl.Series:
        if name in self.frame.columns:
            return self.frame[name]
        return pl.repeat(None, self.count, dtype=pl.String, eager=True)

    def column(self, name: str) -> list[Any]:
        return self._series(name).to_list()

    def times(self, name: str, pattern: str | None) -> Array:
        """polars reads the usual spellings, and leaves any other to the general reader."""
        column = self._series(name)
        if pattern:
            labels = _labels(column)
            seconds: Array = seconds_of(labels.values, pattern)[labels.codes]
            return seconds
        quick = column
        if column.dtype == pl.String:
            if ISO_8601.fullmatch(str(column.drop_nulls().first())):
                with suppress(pl.exceptions.PolarsError):
                    quick = column.str.to_datetime(time_unit="us", time_zone="UTC", strict=False)
            else:
                quick = column.cast(pl.Float64, strict=False)
        if quick.dtype in (pl.Datetime, pl.Date):
            quick = quick.dt.epoch("us").cast(pl.Float64) / 1e6
        if not quick.dtype.is_numeric():
            return seconds_of(column.to_list(), None)
        seconds = from_epochs(quick.cast(pl.Float64).to_numpy())
        if quick.null_count() > column.null_count():
            unread = quick.is_null().arg_true()
            seconds[unread.to_numpy()] = seconds_of(column.gather(unread).to_list(), None)
        return seconds

    def labels(self, names: Sequence[str], separator: str) -> Labels:
        return Labels.joined([_labels(self._series(name)) for name in names], separator)

    def numbers(self, selection: Selection) -> dict[str, Array]:
        found = {}
        for column in self.frame:
            if not (selection.may_join(column.name) and column.count()):
                continue
            if column.dtype == pl.String:
                found[column.name] = convert(column, self.decimal, selection.missing_words)[0]
            elif column.dtype.is_numeric():
                found[column.name] = column.cast(pl.Float64).to_numpy()
        return {name: values for name, values in found.items() if not np.isnan(values).all()}

    def as_json(self) -> list[Any] | None:
        if not self.frame.width:
            return None
        if "Binary" in str(self.frame.schema):  # which polars cannot write as JSON
            return list(self.frame.to_dicts())
        return list(map(msgspec.Raw, self.frame.write_ndjson().encode().split(b"\n")[:-1]))

    def as_table(self, known: Sequence[str] | None) -> pl.DataFrame:
        return self.frame


def _labels(column: pl.Series) -> Labels:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        return Labels.of([as_text(value) for value in column.to_list()])
    text = column.cast(pl.String).fill_null("")
    values = text.unique(maintain_order=True)
    codes = text.cast(pl.Enum(values)).to_physical().to_numpy().astype(np.intp)
    return Labels(codes, values.to_list()).mapped(str.strip)
