"""The one way from any reader's numbers to a batch: times, keys, late fields, and the checks."""

from collections.abc import Callable

import numpy as np

from streampca.core.rows import NO_HOLES, Array, empty_rows, is_ordinary, refusal, too_large
from streampca.pipeline.batch import Batch, Inputs, Problems
from streampca.pipeline.carried import Carried
from streampca.pipeline.quality import bad_readings
from streampca.pipeline.schema import Schema
from streampca.pipeline.selection import Selection
from streampca.pipeline.times import since_midnight

NO_FEATURE = "no feature is present"


def screened(
    rows: Array,
    carried: Carried,
    problems: Problems,
    selection: Selection,
    record: Callable[[int], bytes],
) -> Batch:
    """A batch of the usable rows. `problems` gives those already known to be bad."""
    schema = selection.schema
    names = schema.fields
    if names and not schema.pinned and (late := carried.numbers(selection)):
        values = np.column_stack([late[name] for name in sorted(late)])
        rows = np.hstack([rows, np.where(too_large(values), np.nan, values)])
        names += tuple(sorted(late))
    # A series' lone reading may be a hole, which ends the holding of the value before it.
    is_one_cell = bool(schema.series and schema.bare)
    if schema.quality and (bad := bad_readings(carried.labels([schema.quality], ""))):
        if is_one_cell:
            rows = rows.astype(np.float64)
            rows[list(bad)] = np.nan
        else:
            problems = bad | problems
    for value in selection.missing_numbers:
        rows = np.where(rows == rows.dtype.type(value), np.nan, rows)
    complete = bool(names) and (not rows.size or is_ordinary(rows))
    if not complete:
        if not is_one_cell:
            problems = dict.fromkeys(_empty(rows), NO_FEATURE) | problems
        _refuse_values(rows, names, problems, selection.holes)
    places = np.arange(len(rows))
    return Batch(
        rows,
        names,
        Inputs(schema, carried, record, places),
        places,
        times=_times(carried, schema),
        keys=carried.labels(schema.key, "/") if schema.key else None,
        series=carried.labels(schema.series, ".") if schema.series else None,
        complete=complete,
    ).without(problems)


def _times(carried: Carried, schema: Schema) -> Array | None:
    if not schema.time:
        return None
    seconds = carried.times(schema.time, schema.time_format)
    if schema.time_of_day:
        hours = carried.labels([schema.time_of_day], "")
        seconds = seconds + np.array(list(map(since_midnight, hours.values)))[hours.codes]
    return seconds


def _empty(rows: Array) -> list[int]:
    places: list[int] = np.flatnonzero(empty_rows(rows)).tolist()
    return places


def _refuse_values(
    rows: Array, names: tuple[str, ...], problems: Problems, takes_holes: bool
) -> None:
    holes = np.isnan(rows)
    refused = too_large(rows) if takes_holes else too_large(rows) | holes
    for place in np.flatnonzero(refused.any(axis=1)).tolist():
        column = int(refused[place].argmax())
        cause = NO_HOLES if holes[place, column] else refusal(float(rows[place, column]))
        problems.setdefault(place, f"feature {names[column]!r}: {cause}")
