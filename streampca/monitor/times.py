"""The times that users pass to a monitor, as seconds."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array

# No time in seconds is this large before the year 5000, but one in milliseconds is after 1973.
MOST_SECONDS = 1e11


def seconds_of(times: Any, count: int) -> Array | None:
    """Takes seconds, datetimes or durations, one for each of `count` rows. A missing one is NaN.

    A datetime without a zone is taken to be in UTC.

    >>> seconds_of([datetime(1970, 1, 2), None, np.datetime64("1970-01-01T00:01")], 3).tolist()
    [86400.0, nan, 60.0]
    """
    if times is None:
        return None
    try:
        values = np.asarray(times)
        if values.shape != (count,):
            raise DataError(f"times has shape {values.shape}, for {count} rows")
        seconds = _seconds(values)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise DataError(f"times must be seconds or datetimes: {error}") from None
    if len(odd := np.flatnonzero(np.isinf(seconds))):
        raise DataError(f"row {odd[0]}: the time {seconds[odd[0]]} is not finite")
    if 2 * np.count_nonzero(np.abs(seconds) > MOST_SECONDS) > count:
        raise DataError("times are too large to be seconds: divide them, or pass datetimes")
    return seconds


def _seconds(values: Array) -> Array:
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        return np.divide(values, np.timedelta64(1, "s"))
    if values.dtype.kind == "O":
        return np.array([second_of(value) for value in values])
    return values.astype(np.float64)


def second_of(time: Any) -> float:
    if time is None or time != time:
        return np.nan
    if isinstance(time, datetime):
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if isinstance(time, timedelta):
        return time.total_seconds()
    if isinstance(time, date | np.datetime64):
        return float(_seconds(np.array([time], "datetime64[us]"))[0])
    return float(time)
