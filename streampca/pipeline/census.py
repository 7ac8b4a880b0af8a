"""What each field held in the first records, and what that makes it: a reading, a clock, an id.

JSON records and tables are both described by a `Census`, so one set of rules judges them. A name
is only a hint: a field is passed over when its values bear the hint out.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from streampca.core.rows import Array
from streampca.pipeline.schema import EMPTY, RARE

# A field that fewer records have, as a share of those with the fullest feature, is a stray.
FAIR_SHARE = 0.05
# What must hold for a field's values need hold only for this share, as a few may be wild.
MOST = 0.9
# Under a name that gives no hint, it takes this many even steps to show a counter or a clock.
FEWEST_STEPS = 20

ID = "an id"
QUALITY = "a quality code"

Clock: TypeAlias = Literal["iso", "timestamp", "s", "ms", "us", "ns"]
TICKS_A_SECOND: dict[Clock, float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
EPOCH_SECONDS = 6.3e8, 4.1e9  # from 1990 to 2100
EXCEL_DAYS = 32_874, 73_051  # the same years, as a spreadsheet counts them
OPC_GOOD = 192
ISO_8601 = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)? ?(Z|[-+]\d\d(:?\d\d)?)?)?")
NEARLY_A_NUMBER = re.compile(r"\W{1,2}[\d.,]{1,9}|[\d.,]{1,9}( \w{1,4}| ?\W{1,2}\w?)")  # $5, 12 kg

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+")
ROW_NAMES = {"", "rownames", "row.names", "unnamed: 0", "__index_level_0__"}
# Whole names, which say what a field is.
TIME_NAMES = {"time", "timestamp", "ts", "date", "datetime"}
COUNTER_NAME = re.compile(
    r"(index|idx|offset|seq|sequence|record|row|line|sample|frame|serial|step|table|no|nr|lsn)"
    r"(no|nr|num|number|index)?"
)
TARGET_NAMES = {"target", "anomaly", "isanomaly", "outlier", "fault", "cluster"}
# Words within a name.
TIME_WORDS = TIME_NAMES | {"t", "at", "when", "epoch", "unix", "unixtime", "utc", "stamp", "clock"}
TIME_WORDS |= {"created", "updated", "modified", "elapsed", "uptime", "seconds", "millis"}
ID_WORDS = {"id", "uid", "uuid", "pid", "tagid", "pointid", "sensorid", "deviceid"}
QUALITY_WORDS = {"quality", "opcquality", "dataquality", "qualitydetail", "dataintegrity"}
LABEL_WORDS = {"label", "labels", "class", "category"}


def _words(name: str) -> list[str]:
    """The words of a path's last part, in lower case: `a.deviceId` has `device` and `id`."""
    return [word.lower() for word in WORD.findall(name.rstrip(".").rpartition(".")[2])]


def names_rows(name: str) -> bool:
    """Whether this is a usual name for the column that tells a table's rows apart."""
    joined = "".join(_words(name))
    return joined in TIME_NAMES | ID_WORDS or bool(COUNTER_NAME.fullmatch(joined))


def is_no_reading(name: str) -> bool:
    """Whether the name alone rules a field out, for one that the first records did not show."""
    last = _words(name)[-1:]
    hints = ID_WORDS | LABEL_WORDS | {"at", "timestamp", "epoch"}
    return names_rows(name) or name.lower() in ROW_NAMES or not hints.isdisjoint(last)


def _mostly(holds: Array | Sequence[bool]) -> bool:
    return bool(len(holds) and np.count_nonzero(holds) >= MOST * len(holds))


@dataclass(frozen=True)
class Field:
    """One field's values in the sampled records, in their order. Holes are left out."""

    name: str
    numbers: Array = field(default_factory=lambda: np.empty(0))
    places: Array = field(default_factory=lambda: np.empty(0))  # each number's record
    others: Mapping[int, object] = field(default_factory=dict)  # all else, by record
    share: float = 1.0  # of the records, those that have a number here
    typed: bool = False  # whether the format declares it a number
    in_vector: bool = False  # whether it is one value of a vector, which has no name of its own

    @property
    def is_numeric(self) -> bool:
        return self.typed or len(self.numbers) > len(self.others)

    @cached_property
    def steps(self) -> Array:
        """The changes from one record to the next."""
        with np.errstate(all="ignore"):
            steps: Array = np.diff(self.numbers)[np.diff(self.places) == 1]
        return steps[np.isfinite(steps)]

    @cached_property
    def clock(self) -> Clock | None:
        """How the field tells the date and time: as text, as a timestamp, or in an epoch's unit."""
        if not self.is_numeric:
            values = list(self.others.values())
            if _mostly([isinstance(value, date) for value in values]):
                return "timestamp"
            is_iso = [isinstance(v, str) and bool(ISO_8601.fullmatch(v.strip())) for v in values]
            return "iso" if _mostly(is_iso) else None
        if TIME_WORDS.isdisjoint(self._words):
            return None
        # A duration of a second, in `wait_time_ns`, is no epoch in seconds.
        stated = [word for word in self._words if word in TICKS_A_SECOND]
        return self._epoch_unit if stated in ([], [self._epoch_unit]) else None

    @cached_property
    def counts_days(self) -> bool:
        """Whether it is a spreadsheet's dates, and not the seconds of some other clock."""
        first, last = EXCEL_DAYS
        days = self.numbers
        if "".join(self._words) not in TIME_NAMES or not _mostly((first < days) & (days < last)):
            return False
        with np.errstate(all="ignore"):
            on_seconds = abs(days * 86_400 - np.rint(days * 86_400)) < 0.05
            is_round = abs(days - days.round(3)) < 1e-9
        is_named = "date" in "".join(self._words)
        return self._is_orderly and (is_named or (_mostly(on_seconds) and not _mostly(is_round)))

    @cached_property
    def tells_quality(self) -> bool:
        """Whether it marks good readings as OPC does, by the word or by its code."""
        if QUALITY_WORDS.isdisjoint(self._words):
            return False
        words = [str(value).strip().lower().startswith("good") for value in self.others.values()]
        goods = sum(words) + np.count_nonzero(self.numbers == OPC_GOOD)
        return bool(2 * goods > len(words) + len(self.numbers))

    @cached_property
    def objection(self) -> str:
        """Why the field is not a feature by default, or an empty string if it may be one."""
        if self.name.lower() in ROW_NAMES:
            return "row names"
        if self.clock:
            return "a clock"
        if self.tells_quality:
            return QUALITY
        if not self.is_numeric:
            return self._not_numbers() if self.others else EMPTY
        if self.in_vector:
            return ""
        if self._is_id():
            return ID
        if self._is_label():
            return "a label"
        if self._counts_rows():
            return "a row counter"
        return "a time" if self._counts_time() else ""

    def _not_numbers(self) -> str:
        # Other text may be a secret, and this goes to the log.
        example = next(iter(self.others.values()))
        shown = f", such as {example!r}" if NEARLY_A_NUMBER.fullmatch(str(example)) else ""
        return f"{'mostly ' if len(self.numbers) else ''}not numbers{shown}"

    def _is_id(self) -> bool:
        return not ID_WORDS.isdisjoint(self._words[-1:]) and self._are_integers

    def _is_label(self) -> bool:
        if "".join(self._words) in TARGET_NAMES:  # classes count from 0 or 1; a set-point does not
            return self._are_integers and bool((self.numbers <= 1).any())
        return not LABEL_WORDS.isdisjoint(self._words[-1:]) and self._are_integers

    def _counts_rows(self) -> bool:
        if not self._are_integers:
            return False
        if COUNTER_NAME.fullmatch("".join(self._words)):
            return self._is_orderly or self._is_a_numbering
        # A counter may start again, but not as often as a short sawtooth does.
        return any(
            _mostly(steps == 1) and len(steps) >= FEWEST_STEPS * max(int(np.sum(steps < 0)), 1)
            for steps in (self.steps, -self.steps)
        )

    def _counts_time(self) -> bool:
        """Whether it is a time that gives no date, such as the seconds since a start."""
        if "".join(self._words) in TIME_NAMES:
            return self._is_orderly
        is_hinted = TIME_WORDS.intersection(self._words) or self._epoch_unit
        return bool(is_hinted) and self._steps_evenly

    @cached_property
    def _words(self) -> list[str]:
        return _words(self.name)

    @cached_property
    def _are_integers(self) -> bool:
        return bool((self.numbers == np.rint(self.numbers)).all())

    @property
    def _is_orderly(self) -> bool:
        """Whether it goes one way but for a few resets. Noise falls as often as it rises."""
        rises = np.count_nonzero(self.steps > 0)
        falls = np.count_nonzero(self.steps < 0)
        return bool(4 * min(rises, falls) <= max(rises, falls))

    @property
    def _is_a_numbering(self) -> bool:
        """Whether it numbers rows that were shuffled or merged: close numbers that never repeat."""
        with np.errstate(all="ignore"):
            gaps = np.diff(np.sort(self.numbers))
            chance_repeats = len(gaps) ** 2 / (2 * gaps.sum())  # as among birthdays
        return _mostly(gaps == 1) or bool(gaps.all() and chance_repeats > 10)

    @property
    def _steps_evenly(self) -> bool:
        if len(self.steps) < FEWEST_STEPS:
            return False
        usual = np.partition(self.steps, len(self.steps) // 2)[len(self.steps) // 2]
        with np.errstate(all="ignore"):
            return _mostly(abs(self.steps - usual) < 0.01 * abs(usual))

    @cached_property
    def _epoch_unit(self) -> Clock | None:
        first, last = EPOCH_SECONDS
        if self.numbers.max(initial=0) < first:
            return None
        for unit, ticks in TICKS_A_SECOND.items():
            if _mostly((first * ticks < self.numbers) & (self.numbers < last * ticks)):
                return unit
        return None


Census: TypeAlias = Mapping[str, Field]


def of_vector(names: Sequence[str]) -> Census:
    """The census of an array, whose every column is a number."""
    return {name: Field(name, typed=True, in_vector=True) for name in names}


def _historians_extras(census: Census) -> dict[str, str]:
    """What may stand beside OPC's quality: a quality of the historian's own, and a second value."""
    found = {}
    value = next((entry for name, entry in census.items() if name.lower() == "value"), None)
    for name, entry in census.items():
        is_mostly_zero = 2 * np.count_nonzero(entry.numbers) < len(entry.numbers)
        is_second = entry is not value and name.lower().endswith("value")
        if is_mostly_zero and not QUALITY_WORDS.isdisjoint(_words(name)):
            found[name] = QUALITY
        elif value and is_second and np.array_equal(entry.numbers, value.numbers):
            found[name] = f"a copy of {value.name}"
    return found


def objections(census: Census) -> dict[str, str]:
    """The fields that are not features by default, each with the reason."""
    found = {name: entry.objection for name, entry in census.items() if entry.objection}
    if QUALITY in found.values():
        found = _historians_extras(census) | found
    shares = {name: entry.share for name, entry in census.items() if name not in found}
    least = FAIR_SHARE * max(shares.values(), default=0)
    strays = (name for name, share in shares.items() if share < least)
    return found | dict.fromkeys(strays, RARE)
