"""Which `strptime` patterns fit dates that are not written in ISO 8601."""

import re
from itertools import product

import numpy as np

from streampca.pipeline import times
from streampca.pipeline.census import MOST, Field

DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})([-/. ])(\d\d?|[a-z]{3,9}),?\2\d{1,4}(?!\d)", re.I)
ZONE = re.compile(r"( ?)(?:(UTC|GMT)|Z|[-+]\d\d:?\d\d)$")
MONTHS = "%m", "%b", "%B"
HOURS = "", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%f %p"


def patterns(found: Field) -> list[str]:
    """Those under which the most of a field's values are times. Two mean that it is ambiguous."""
    if found.counts_days:
        return [times.EXCEL]
    texts = [value.strip() for value in found.others.values() if isinstance(value, str)]
    typical = texts[len(texts) // 2] if texts and not (found.is_numeric or found.clock) else ""
    date = DATE.match(typical)
    if not date:
        return []
    mark = date[2]
    orders = [("%Y", month, "%d") for month in MONTHS]
    for month, year in product(MONTHS, ("%Y", "%y")):
        orders.append(("%d", month, year))
        if mark != ".":  # with full stops, the day always comes first
            orders.append((month, "%d" + "," * ("," in date[0]), year))
    clocks = _clocks(typical[date.end() :])
    tried = (mark.join(order) + clock for order, clock in product(orders, clocks))
    possible = [each for each in tried if not np.isnan(times.seconds_of([typical], each)[0])]
    unread = {each: np.isnan(times.seconds_of(texts, each)).mean() for each in possible}
    least = min(unread.values(), default=1.0)
    best = [each for each in possible if unread[each] == least <= 1 - MOST]
    best = [each for each in best if "%B" not in each or each.replace("%B", "%b") not in best]
    return [each for each in best if len(best) > 1 and _has_no_gap(texts, each)] or best


def _clocks(rest: str) -> list[str]:
    """The patterns for what follows a date, with the marks and the zone that this text has."""
    zone = ZONE.search(rest)
    ending = zone[1] + (zone[2] or "%z") if zone else ""
    gap = re.match(r"\D*", rest)
    assert gap
    fraction = "," if "," in rest[gap.end() :] else "."
    return [
        hours.replace(" ", gap[0].replace("%", "%%"), 1).replace(".", fraction) + ending
        for hours in HOURS
    ]


def _has_no_gap(texts: list[str], pattern: str) -> bool:
    """Records that run through midnight leap by a month if the day is taken for the month."""
    seconds = np.unique(times.seconds_of(texts, pattern))
    return not (np.diff(seconds) > times.DAY / 2).any()
