"""How both pages word times, counts and episodes. Their scripts only lay the sentences out."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from streampca.observe.ledger import Reading, Told, seconds

Tile: TypeAlias = tuple[str, str, str]  # a name, a figure and a remark

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YEARS = (-62_135_596_800, 253_402_300_800)  # 1 to 9999, in seconds
TITLES = {
    "anomaly": "Alarm",
    "stuck": "Stuck reading",
    "missing": "Missing readings",
    "silent": "Silence",
}


def moment(time: float | None) -> str | None:
    """In UTC, so that a record's time that has no zone reads as it was written."""
    if time is None or not YEARS[0] < time < YEARS[1]:
        return None
    return f"{EPOCH + timedelta(seconds=time):%Y-%m-%d %H:%M:%S} UTC"


def duration(time: float) -> str:
    """
    >>> [duration(time) for time in (75, 600, 9000, 400_000)]
    ['75 s', '10 min', '2.5 h', '4.6 days']
    """
    if time < 120:
        return f"{max(time, 0):.0f} s"
    if time < 7200:
        return f"{time / 60:.0f} min"
    return f"{time / 3600:.1f} h" if time < 172_800 else f"{time / 86_400:.1f} days"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 10) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def figure(value: float, beside: float | None = None) -> str:
    """With enough digits to tell it from the value that it is shown beside.

    >>> figure(95.123), figure(100_000.25, 100_000.5), figure(1234567.8)
    ('95.12', '100000.25', '1234568')
    """
    ratio = abs(value / (value - beside)) if beside is not None and beside != value else 1
    needed = math.ceil(math.log10(max(ratio, 1))) + 2
    whole = len(f"{abs(value):.0f}") if abs(value) < 1e15 else 0
    return f"{value:.{min(max(4, needed, whole), 15)}g}"


def reading(blamed: Reading, kind: str) -> str:
    value = blamed.value
    expected = blamed.expected
    if value is None:
        return "has no value"
    verb = "stayed at" if kind == "stuck" else "read"
    against = "" if expected is None else f", expected {figure(expected, value)}"
    unit = f" {blamed.unit}" if blamed.unit else ""
    return f"{verb} {figure(value, expected)}{unit}{against}"


def title(told: Told) -> str:
    return TITLES.get(told.kind, told.kind)


def ended(told: Told, changed_at: float | None) -> str:
    """By the records' time, or else by the clock's, or else in rows."""
    when = moment(seconds(told.end)) or moment(changed_at)
    return f"at {when}" if when else f"after {counted((told.end_row or 0) - told.row, 'row')}"


def began(told: Told, opened_at: float | None) -> str:
    """By the records' time, or else by place, with the clock's time if that is known."""
    seen = "" if opened_at is None else f" (seen at {moment(opened_at)})"
    return moment(seconds(told.start)) or f"{told.place or f'row {told.row:,}'}{seen}"


def episode(
    told: Told, while_open: str, opened_at: float | None = None, changed_at: float | None = None
) -> dict[str, Any]:
    """A line of the table of episodes."""
    fate = {
        "opened": while_open,
        "closed": f"ended {ended(told, changed_at)}",
        "accepted": f"accepted as normal {ended(told, changed_at)}",
    }
    return {
        "id": told.episode,
        "key": told.key,
        "owner": told.owner,
        "open": told.is_open,
        "title": title(told),
        "began": began(told, opened_at),
        "fate": fate[told.event],
        "readings": [{"name": r.name, "text": reading(r, told.kind)} for r in told.features],
    }
