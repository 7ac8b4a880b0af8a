"""Times as people write them, turned into seconds since 1970. A time with no zone is in UTC."""

import math
import re
from array import array
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from streampca.core.rows import Array

# An epoch past this many seconds, the year 5138, counts in a finer unit.
MOST_SECONDS = 1e11
DAY = 86_400
# In place of a pattern, this stands for a spreadsheet's count of days.
EXCEL = "excel"
EXCEL_1970 = 25_569
TIME_OF_DAY = re.compile(
    r"([01]?\d|2[0-4])(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([ap]m)?", re.I
)


def from_epochs(numbers: Array) -> Array:
    """Each may count seconds, or thousandths, millionths or billionths of one."""
    sizes = np.abs(numbers)
    finer = sum((sizes >= MOST_SECONDS * 1000**step).view(np.int8) for step in range(3))
    seconds: Array = numbers / np.array([1, 1e3, 1e6, 1e9])[finer]
    seconds[~(np.abs(seconds) < MOST_SECONDS)] = math.nan
    return seconds


def since_midnight(text: object) -> float:
    """The seconds in `18:30`, `18.30.00` or `6:30:00 PM`; NaN for anything else."""
    found = TIME_OF_DAY.fullmatch(str(text).strip())
    if not found:
        return math.nan
    hours = int(found[1])
    if found[4]:
        hours = hours % 12 + 12 * (found[4].lower() == "pm")
    return 3600 * hours + 60 * int(found[2]) + float(found[3] or 0)


def _from_excel(days: object) -> float:
    """Days are written to few decimals, so a time close to a whole second is that second."""
    seconds = (float(str(days).replace(",", ".")) - EXCEL_1970) * DAY
    return round(seconds) if abs(seconds - round(seconds)) < 0.05 else round(seconds, 3)


def _number(value: Any, pattern: str | None) -> float:
    """A value's seconds or its epoch; NaN if it is no time."""
    try:
        if pattern == EXCEL:
            return _from_excel(value)
        if isinstance(value, str):
            if pattern:
                value = datetime.strptime(value.strip(), pattern)
            elif "-" in value[1:] or ":" in value:
                value = datetime.fromisoformat(value.strip())
        elif isinstance(value, date) and not isinstance(value, datetime):
            value = datetime(value.year, value.month, value.day)
        if isinstance(value, datetime):
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
        return math.nan if isinstance(value, bool) else float(value)
    except (ValueError, TypeError, OverflowError):
        return math.nan


def seconds_of(values: Sequence[Any], pattern: str | None) -> Array:
    """NaN for a value that is no time. `pattern` is for `strptime`; None reads ISO 8601."""
    kinds = set(map(type, values))
    if pattern and int in kinds:  # such as 20270104
        values = [str(value) if type(value) is int else value for value in values]
        kinds = set(map(type, values))
    if kinds <= {int, float} and pattern != EXCEL:
        try:
            return from_epochs(np.array(array("d", values)))  # quicker than numpy alone
        except OverflowError:
            pass
    if kinds <= {str}:  # the records of one instant repeat its text
        known = {text: _number(text, pattern) for text in set(values)}
        return from_epochs(np.fromiter(map(known.__getitem__, values), np.float64, len(values)))
    return from_epochs(np.array([_number(value, pattern) for value in values]))


def iso(seconds: Array) -> list[str]:
    """ISO 8601 in UTC, with milliseconds only where there are any."""
    stamps = np.rint(seconds * 1000).astype("datetime64[ms]")
    texts: list[str] = np.datetime_as_string(stamps, timezone="UTC").tolist()
    return [text.replace(".000Z", "Z") for text in texts]
