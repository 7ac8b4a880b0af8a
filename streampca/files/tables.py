"""A polars frame to rows and carried fields, for CSV and Parquet alike."""

from collections.abc import Callable

import numpy as np
import polars as pl

from streampca.core.errors import DataError
from streampca.core.features import listed
from streampca.core.rows import Array, refusal
from streampca.files import numbers
from streampca.pipeline.batch import Batch, Problems, screened
from streampca.pipeline.selection import SAMPLE_RECORDS, Census, Selection

SAMPLE_CELLS = 200_000


class Table:
    """One file's columns. Settles the features on its first rows, or checks that it has them."""

    def __init__(
        self, first: pl.DataFrame, selection: Selection, by_position: bool = False
    ) -> None:
        self.selection = selection
        first = first.head(min(SAMPLE_RECORDS, max(SAMPLE_CELLS // first.width, 20)))
        self.features = self._match(_census(first, selection.missing_words), by_position)
        used = set(self.features)
        self.carried = [name for name in first.columns if name not in used]
        # Only features have a say: a time of 18.00 is no evidence of a decimal point.
        self.decimal = selection.settings.decimal or _decimal_mark(first[self.features])

    def _match(self, census: dict[str, Census], by_position: bool) -> list[str]:
        selection = self.selection
        if selection.names and by_position and not set(selection.names) <= set(census):
            numeric = [name for name, found in census.items() if found.numbers > found.others]
            if len(numeric) == len(selection.names):
                return numeric
        if absent := [name for name in selection.names if name not in census]:
            raise DataError(f"it lacks the model's features {listed(absent)}")
        selection.settle(census)
        if not selection.names:
            raise selection.no_features()
        return selection.names

    def batch(
        self, frame: pl.DataFrame, problems: Problems, record: Callable[[int], bytes]
    ) -> Batch:
        features = frame[self.features]
        kinds = set(features.dtypes)
        if pl.String in kinds:
            rows = self._from_text(features, problems)
        elif kinds in ({pl.Float64()}, {pl.Float32()}):
            rows = features.to_numpy()
        else:
            rows = _floats(features).to_numpy()
        fields = frame[self.carried] if self.carried else None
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


def _census(first: pl.DataFrame, missing: set[str]) -> dict[str, Census]:
    text, found = _text_columns(first), {}
    # Under a decimal comma every spelling of a number is read as one, which is all we need.
    converted = numbers.convert(_cells(first, text), ",", missing)
    values, bad = (part.reshape(len(text), first.height) for part in converted)
    for name, column, wrong in zip(text, values, bad, strict=True):
        example = first[name][int(wrong.argmax())] if wrong.any() else None
        found[name] = Census(int(np.count_nonzero(~np.isnan(column))), int(wrong.sum()), example)
    return {name: found.get(name) or _of_type(first[name]) for name in first.columns}


def _of_type(column: pl.Series) -> Census:
    """A typed column is numeric or not whatever its first rows hold."""
    if column.dtype.is_numeric():
        return Census(1, 0)
    present = column.drop_nulls()
    return Census(0, len(present), str(present[0]) if len(present) else None)
