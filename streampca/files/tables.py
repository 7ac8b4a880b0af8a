"""A polars frame to rows and carried fields, for CSV and Parquet alike."""

from collections.abc import Callable

import numpy as np
import polars as pl

from streampca.core.errors import DataError
from streampca.core.features import listed
from streampca.core.rows import Array, refusal
from streampca.files import numbers
from streampca.files.fields import TableFields
from streampca.pipeline.batch import Batch, Problems
from streampca.pipeline.census import Census, Field, objections
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.screen import screened
from streampca.pipeline.selection import Selection

SAMPLE_CELLS = 200_000


class Table:
    """One file's columns. Settles the features on its first rows, or checks that it has them."""

    def __init__(
        self, first: pl.DataFrame, selection: Selection, by_position: bool = False
    ) -> None:
        self.selection = selection
        self.columns = first.columns
        rows = min(SAMPLE_RECORDS, max(SAMPLE_CELLS // first.width, 20))
        census = _census(first, rows, selection)
        self.features = self._match(census, first.height, by_position)
        self.units = {n: selection.units[n] for n in self.features if n in selection.units}
        used = set(self.features)
        self.carried = [name for name in first.columns if name not in used]
        # Only features have a say: a time of 18.00 is no evidence of a decimal point.
        self.decimal = selection.settings.decimal or _decimal_mark(
            _without_units(first[self.features].head(rows), self.units)
        )

    def _match(self, census: Census, records: int, by_position: bool) -> list[str]:
        selection = self.selection
        if selection.names and by_position and not set(selection.names) <= set(census):
            numeric = [name for name, found in census.items() if found.is_numeric]
            passed_over = objections(census)
            for names in (numeric, [name for name in numeric if name not in passed_over]):
                if len(names) == len(selection.names):
                    return names
        if absent := [name for name in selection.names if name not in census]:
            raise DataError(f"it lacks the model's features {listed(absent)}")
        selection.settle(census, records)
        if not selection.names:
            raise selection.no_features()
        return list(selection.names)

    def batch(
        self, frame: pl.DataFrame, problems: Problems, record: Callable[[int], bytes]
    ) -> Batch:
        features = frame[self.features]
        kinds = set(features.dtypes)
        if pl.String in kinds:
            rows = self._from_text(_without_units(features, self.units), problems)
        elif kinds in ({pl.Float64()}, {pl.Float32()}):
            rows = features.to_numpy()
        else:
            rows = _floats(features).to_numpy()
        carried = frame[self.carried] if self.carried else pl.DataFrame()
        fields = TableFields(carried, frame.height, self.decimal)
        return screened(rows, fields, problems, self.selection, record)

    def _from_text(self, features: pl.DataFrame, problems: Problems) -> Array:
        is_text = np.array([kind == pl.String for kind in features.dtypes])
        text = _text_columns(features)
        cells, missing = _cells(features, text), self.selection.missing_words
        if not self.decimal:  # a first decimal may come after thousands of whole numbers
            self.decimal = numbers.decimal_mark(
                cells.filter(cells.str.contains(",", literal=True)).head(1000)
            )
        values, bad = numbers.convert(cells, self.decimal, missing)
        rows = np.empty(features.shape, order="F")
        rows[:, is_text] = values.reshape(len(text), -1).T
        if not is_text.all():
            rows[:, ~is_text] = _floats(features.drop(text)).to_numpy()
        for place in np.flatnonzero(bad).tolist():
            (column, row), cell = divmod(place, features.height), cells[place]
            why = f"{cell!r} {numbers.AMBIGUOUS}" if numbers.is_ambiguous(cell) else refusal(cell)
            problems.setdefault(row, f"feature {text[column]!r}: {why}")
        return rows


def _floats(frame: pl.DataFrame) -> pl.DataFrame:
    try:
        return frame.cast(pl.Float64)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"a feature is not numeric: {str(error).splitlines()[0]}") from None


def _cells(frame: pl.DataFrame, names: list[str]) -> pl.Series:
    """The text of these columns, one after another, so that a wide table costs no more."""
    return pl.concat(
        [frame[name].alias("") for name in names] or [pl.Series(dtype=pl.String)], rechunk=True
    )


def _text_columns(frame: pl.DataFrame) -> list[str]:
    return [name for name, kind in frame.schema.items() if kind == pl.String]


def _decimal_mark(features: pl.DataFrame) -> str | None:
    cells = _cells(features, _text_columns(features)).drop_nulls()
    with_comma = cells.filter(cells.str.contains(",", literal=True))
    mark = numbers.decimal_mark(cells.gather_every(len(cells) // 5000 + 1))
    mark = mark or numbers.decimal_mark(with_comma)
    if not mark and (cell := next(filter(numbers.is_ambiguous, with_comma), None)):
        raise DataError(f"{cell!r} {numbers.AMBIGUOUS}")
    return mark


def _without_units(frame: pl.DataFrame, units: dict[str, str]) -> pl.DataFrame:
    text = [name for name in _text_columns(frame) if name in units] if units else []
    bare = [numbers.without_unit(frame[name], units[name]) for name in text]
    return frame.with_columns(bare) if bare else frame


def _census(first: pl.DataFrame, rows: int, selection: Selection) -> Census:
    """Describes the first `rows` rows. A column's unit, once seen, holds for later files too."""
    sample = first.head(rows)
    fields = _text_fields(sample, selection.missing_words)
    units = {}
    for name, found in fields.items():
        if not found.is_numeric and found.others:
            cells = sample[name].gather(list(found.others))
            if unit := numbers.usual_unit(cells):
                units[name] = selection.units.setdefault(name, unit)
    if units:
        fields |= _text_fields(_without_units(sample[list(units)], units), selection.missing_words)
    fields |= _numeric_fields(first, rows)
    return {n: fields.get(n) or Field(n, others=_present(sample[n])) for n in first.columns}


def _text_fields(sample: pl.DataFrame, missing: set[str]) -> dict[str, Field]:
    text = _text_columns(sample)
    if not text:
        return {}
    cells = _cells(sample, text)
    # Either mark reads every spelling of a number as one, so a guess here loses no column.
    mark = numbers.decimal_mark(cells.drop_nulls().gather_every(len(cells) // 500 + 1)) or "."
    converted = numbers.convert(cells, mark, missing)
    values, bad = (part.reshape(len(text), sample.height) for part in converted)
    fields = {}
    for name, column, wrong in zip(text, values, bad, strict=True):
        places = np.flatnonzero(~np.isnan(column))
        odd = np.flatnonzero(wrong).tolist()
        others = dict(zip(odd, sample[name].gather(odd), strict=True)) if odd else {}
        fields[name] = Field(name, column[places], places, others, len(places) / (len(column) or 1))
    return fields


def _numeric_fields(first: pl.DataFrame, rows: int) -> dict[str, Field]:
    """A column of a numeric type is numeric whatever its first rows hold."""
    columns = [column for column in first if column.dtype.is_numeric()]
    sample = pl.DataFrame(columns).head(rows).to_numpy().astype(float, copy=False)
    fields = {}
    for column, values in zip(columns, sample.T, strict=True):
        name = column.name
        places = np.flatnonzero(~np.isnan(values))
        share = 1 - column.null_count() / len(column) or 1.0  # an empty one may yet begin
        in_vector = name.endswith("]")
        fields[name] = Field(
            name, values[places], places, {}, share, typed=True, in_vector=in_vector
        )
    return fields


def _present(column: pl.Series) -> dict[int, object]:
    """A column's values by row. numpy gives timestamps in UTC, and bears those past year 9999."""
    if column.dtype in (pl.Datetime, pl.Date):
        values = column.to_numpy().astype("datetime64[us]").tolist()
    else:
        values = (column.head(1) if column.dtype.is_nested() else column).to_list()
    return {row: value for row, value in enumerate(values) if value is not None}
