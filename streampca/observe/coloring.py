"""What the values of `--color` are: classes, numbers or dates."""

from collections import Counter
from typing import Any

import numpy as np

from streampca.core.rows import Array
from streampca.observe.sample import Sample
from streampca.pipeline.selection import Selection
from streampca.pipeline.times import seconds_of

# With no more values than this, even numbers and dates are classes.
FEW = 10
MOST = 0.9


def coloring(
    name: str, sample: Sample, selection: Selection, decimal: str | None
) -> dict[str, Any]:
    """`values` has an entry for each of the sample's rows: a number, seconds, or a class's index.

    It is None for a row that lacks the field.
    """

    def is_missing(text: str | None) -> bool:
        return text is None or text.strip().lower() in selection.missing_words

    texts = [None if is_missing(row.color) else row.color for row in sample.rows]
    counts = Counter(sample.classes or Counter(texts))
    classes = [(text, count) for text, count in counts.most_common() if not is_missing(text)]
    view = {"name": name, "texts": [row.color for row in sample.rows]}
    if len(classes) > FEW:
        kind, values = _figures(texts, name == selection.schema.time, selection, decimal)
        if np.count_nonzero(np.isfinite(values)) >= MOST * (len(texts) - texts.count(None)) > 0:
            return view | {"kind": kind, "values": values.tolist()}
    else:
        classes.sort(key=lambda pair: _natural(str(pair[0])))
    indices = {text: index for index, (text, _) in enumerate(classes)}
    return view | {
        "kind": "class",
        "classes": classes,
        "whole": bool(sample.classes),
        "values": [indices.get(text) for text in texts],
    }


def _natural(text: str) -> tuple[int, str]:
    """Puts 2 before 10."""
    return len(text) * text.isdigit(), text


def _figures(
    texts: list[str | None], is_time: bool, selection: Selection, decimal: str | None
) -> tuple[str, Array]:
    """The texts as numbers, read as a feature's cells would be, or else as dates."""
    import polars as pl

    from streampca.files import numbers

    if not is_time:
        cells = pl.Series(texts, dtype=pl.String)
        if unit := numbers.usual_unit(cells.drop_nulls()):
            cells = numbers.without_unit(cells, unit)
        mark = decimal or numbers.decimal_mark(cells.drop_nulls())
        values, bad = numbers.convert(cells, mark, selection.missing_words)
        if np.count_nonzero(bad) <= np.count_nonzero(~np.isnan(values)):
            return "number", np.where(np.isin(values, selection.missing_numbers), np.nan, values)
    written = seconds_of(texts, selection.schema.time_format)
    return "date", np.where(np.isnan(written), seconds_of(texts, None), written)
