"""Chooses the schema, from the settings, any saved model and the first records."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from streampca.core.errors import DataError, SettingError
from streampca.core.features import listed
from streampca.pipeline import dates, hints, times
from streampca.pipeline.census import MOST, Census, Field, is_no_reading, objections
from streampca.pipeline.schema import NEW, RARE, WAITING, Schema, is_meant, is_under
from streampca.pipeline.settings import Settings
from streampca.pipeline.wrappers import WRAPPERS, WRAPPING, Wrapper

log = logging.getLogger("streampca")

SPREADSHEET_ERRORS = {"#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!"}
MISSING = {"", "?", "-", "--", ".", "\u2013", "\u2014", "\\n", *SPREADSHEET_ERRORS}
MISSING |= {"na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none", "nil", "missing"}
# What a historian writes in place of a reading. Anywhere else, such a word means what it says.
STATUSES = {"bad", "bad input", "bad quality", "bad total", "no data", "nodata", "no sample"}
STATUSES |= {"i/o timeout", "comm fail", "not connect", "intf shut", "shutdown", "scan off"}
STATUSES |= {"pt created", "configure", "calc failed", "out of serv", "over range", "under range"}


def unnamed(width: int) -> list[str]:
    return [f"x{column}" for column in range(width)]


def as_number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


class Selection:
    """Holds the schema, which `settle` replaces, and the values that mean "missing".

    Args:
        schema: A saved model's or a group's. Its fields stay, whatever the first records hold.
        width: The number of a saved model's features, if they have no names.
        holes: Whether the model takes them.
        color: The field that colours a report, and so is no feature.
    """

    def __init__(
        self,
        settings: Settings,
        schema: Schema | None = None,
        width: int | None = None,
        holes: bool = True,
        color: str | None = None,
    ) -> None:
        self.settings = settings
        self.holes = holes
        self.units: dict[str, str] = {}  # of the features whose cells carry one
        # The fields that would name a series, with the only value that each has had.
        self.lone_series: dict[str, set[str]] = {}
        given = [value.strip() for value in settings.missing_value]
        numbers = (as_number(value.replace(",", ".")) for value in given)
        self.missing_numbers = [n for n in numbers if n is not None and not math.isnan(n)]
        self.missing_words = MISSING | {value.lower() for value in given}
        self.may_join = lru_cache(4096)(self._may_join)
        self._schema = as_set(settings, schema or Schema(pinned=not holes))
        self._width = width
        self._color = color

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def names(self) -> tuple[str, ...]:
        return self._schema.fields

    @property
    def _wrapper(self) -> Wrapper:
        return WRAPPERS[self._schema.shape]

    def copy(self) -> "Selection":
        """One that can look at an input and leave this as it is."""
        return Selection(self.settings, self._schema, self._width, self.holes, self._color)

    def adopt(self, shaped: Schema) -> None:
        """Takes the schema with an input's shape, before the records inside settle it."""
        self._schema = shaped
        self.may_join.cache_clear()

    def settle(self, census: Census, records: int, complete: bool = True) -> None:
        """Takes the first records of an input. Only the first input's choose the fields.

        Unlike a table's header, the first records of a stream are not a `complete` list.
        """
        if complete:  # a table comes in no wrapping, whatever a saved model's input did
            self._schema = msgspec.structs.replace(self._schema, shape=None)
        pattern = self.settings.time_format or self._time_format(census)
        schema = self._schema = msgspec.structs.replace(self._schema, time_format=pattern)
        if self.settings.every and census and not schema.series:
            raise SettingError("--every needs --series")
        time = self._time_field(census)
        time_of_day = _time_of_day(census, time, pattern)
        reasons = objections(census)
        if self._wrapper.host and schema.series:  # each kind of metric has fields of its own
            reasons = {name: reason for name, reason in reasons.items() if reason != RARE}
        reasons |= {name: WRAPPING for name in census if self._wrapper.owns(name)}
        roles = {
            "it colours the report": [self._color],
            "the time": [time],
            "the time of day, which is added to the date": [time_of_day],
            "the key": schema.key,
            "the series": schema.series,
        }
        reasons |= {name: role for role, names in roles.items() for name in census if name in names}
        for flag, names in (("--key", schema.key), ("--series", schema.series)):
            _expand(names, census, flag, complete or records >= 100)
        reasons |= {name: "ignored" for name in census if is_under(name, schema.ignored)}
        if self._color:  # nor does it join when the model runs on a stream
            schema = msgspec.structs.replace(schema, ignored=(*schema.ignored, self._color))
        is_first = not schema.fields
        if is_first:
            schema = self._choose(census, reasons, complete)
        other = "not chosen" if schema.pinned else NEW
        features = set(schema.fields)
        unused = [name for name in census if name not in features]
        passed_over = schema.passed_over | {name: reasons.get(name, other) for name in unused}
        quality = _quality_field(census, schema)
        self._schema = msgspec.structs.replace(
            schema,
            time=time,
            time_of_day=time_of_day,
            quality=quality,
            passed_over=passed_over,
            records=max(schema.records, records),
        )
        self.may_join.cache_clear()
        given = {"ignored", WRAPPING, *roles}
        others = [name for name in unused if passed_over[name] not in given]
        self._advise(census, others, is_first)
        if complete and schema.series and not time:  # a table has no other source of times
            doubt = hints.date_hint(census, others)
            raise SettingError(
                f"--series needs times, but {doubt or 'no column has any: see --time'}"
            )

    def _advise(self, census: Census, others: list[str], is_first: bool) -> None:
        """Stops at an ambiguous input, and notes the flags that the `others` seem to call for."""
        schema = self._schema
        settings = self.settings
        is_told = schema.series or schema.only_series or settings.features or settings.per_key
        if is_first and not (is_told or self._width):
            lone = hints.check_one_number(census, schema, others)
            self.lone_series = {name: set() for name in lone}
        found = [
            None if schema.key or settings.per_key else hints.key_hint(census, schema, others),
            None if schema.time or settings.untimed else hints.date_hint(census, others),
            hints.order_hint(census, schema),
        ]
        self._schema = msgspec.structs.replace(schema, hints=tuple(filter(None, found)))

    def _time_format(self, census: Census) -> str | None:
        """An earlier input's, while it fits. Otherwise the only one that fits a field of dates."""
        given = self.settings.time and self._wrapper.field(self.settings.time)
        fields = [found for name, found in census.items() if name == given or not given]
        earlier = self._schema.time_format
        if earlier == times.EXCEL and not given:  # any number would read as days
            earlier = earlier if not fields or any(f.counts_days for f in fields) else None
        if not fields or (earlier and any(_has_times(found, earlier) for found in fields)):
            return earlier
        if self.settings.untimed or any(found.clock for found in fields):
            return None
        return next((fit[0] for fit in map(dates.patterns, fields) if len(fit) == 1), None)

    def _time_field(self, census: Census) -> str | None:
        """The field that was named, or else the clock that moves most often."""
        wrapper = self._wrapper
        given = self.settings.time and wrapper.field(self.settings.time)
        pattern = self._schema.time_format
        if self.settings.untimed:
            return None
        if given:
            if given not in census:
                raise _absent("--time", given, census)
            if not _reads_as_time(census[given], pattern):
                raise SettingError(
                    f"--time names {given!r}, which holds no ISO 8601 time or epoch: say how it "
                    "is written, as in --time-format '%d/%m/%Y %H:%M'"
                )
            return given
        written = [n for n, f in census.items() if pattern and _reads_as_time(f, pattern, True)]
        clocks = written or [name for name, found in census.items() if found.clock]
        clocks = [name for name in clocks if not wrapper.owns(name)]
        stamps = [n for n in wrapper.clocks if n in census and _has_times(census[n], pattern)]
        if stamps:  # a metric's stamp is its time, and an event's gives way to its row's own
            clocks = [n for n in clocks if not wrapper.host and _advances(census[n], pattern)]
        return max(clocks or stamps, key=lambda n: _orderliness(census[n], pattern), default=None)

    def _choose(self, census: Census, reasons: Mapping[str, str], complete: bool) -> Schema:
        """A named field is a feature whatever it holds. A parent stands for its features."""
        schema = self._schema
        given = tuple(map(self._wrapper.field, self.settings.features))
        series: tuple[str, ...] = ()
        if schema.series:  # a name that is no field's is that of a series
            series = tuple(n for n in given if not any(is_under(field, [n]) for field in census))
            given = tuple(name for name in given if name not in series)
        else:
            ignored = list(map(self._wrapper.field, self.settings.ignore))
            _expand(ignored, census, "--ignore", complete)
            for flag, meant in (
                ("--counter", self.settings.counter),
                ("--gauge", self.settings.gauge),
            ):
                unknown = [n for n in meant if not any(is_meant(field, [n]) for field in census)]
                _expand(unknown, census, flag, complete)
        wanted = _expand(given, census, "--features", complete)
        if wanted and census.keys().isdisjoint(wanted):
            raise _absent("--features", wanted[0], census)
        named = {name for name in given if reasons.get(name) != "ignored"}
        names = tuple(name for name in wanted or census if name in named or name not in reasons)
        if self._width and len(names) != self._width:
            raise DataError(
                f"the model has {self._width} unnamed features and the input has {len(names)}: "
                "give --features or --ignore"
            )
        if not schema.series:
            return msgspec.structs.replace(schema, fields=names)
        if not self.holes:
            raise SettingError("--gamma cannot go with series, whose rows may have holes")
        bare = schema.bare or (names[0] if len(names) == 1 and not self._wrapper.host else None)
        return msgspec.structs.replace(
            schema, fields=names, bare=bare, wanted=series or schema.wanted, pinned=bool(given)
        )

    def _may_join(self, name: str) -> bool:
        """Whether a carried field, or something within it, may yet become a feature."""
        schema = self._schema
        barred = [*schema.ignored, *schema.key, *schema.series, *self._wrapper.own]
        if name in schema.fields or is_under(name, barred):
            return False
        known = [why for field, why in schema.passed_over.items() if is_under(field, [name])]
        return (not known or any(why in WAITING for why in known)) and not is_no_reading(name)

    def require(self, name: str | None, flag: str) -> None:
        known = [*self._schema.passed_over, *self.names]
        if name is not None and name not in known:
            raise _absent(flag, name, known)

    def no_features(self) -> DataError:
        passed_over = list(self._schema.passed_over.items())
        reasons = "; ".join(f"{name!r}: {why}" for name, why in passed_over[:5])
        return DataError("no numeric field was found" + (f" ({reasons})" if reasons else ""))


def as_set(settings: Settings, schema: Schema) -> Schema:
    """A flag that is given replaces what was saved, and what the shape implies."""
    wrapper = WRAPPERS[schema.shape]
    return msgspec.structs.replace(
        schema,
        pinned=schema.pinned or (bool(settings.features) and not schema.series),
        ignored=tuple(dict.fromkeys([*schema.ignored, *map(wrapper.field, settings.ignore)])),
        time_format=settings.time_format or schema.time_format,
        key=tuple(map(wrapper.label, settings.key)) or schema.key,
        series=tuple(map(wrapper.label, settings.series)) or schema.series,
        every=settings.every or schema.every,
    )


def _seconds(field: Field, pattern: str | None, most: int | None = 200) -> np.ndarray:
    """A field's first values as times, which is enough to judge it by."""
    if not field.is_numeric:
        return times.seconds_of(list(field.others.values())[:most], pattern)
    numbers = field.numbers[:most].tolist()
    as_digits = pattern and pattern != times.EXCEL
    return times.seconds_of([f"{n:.0f}" for n in numbers] if as_digits else numbers, pattern)


def _quality_field(census: Census, schema: Schema) -> str | None:
    """The field that judges a record's only number. A saved model's holds if it starts bad."""
    if len(schema.fields) != 1:
        return None
    names = [schema.quality, *(name for name, found in census.items() if found.tells_quality)]
    taken = [*schema.ignored, *schema.fields]
    return next((n for n in names if n and n in census and not is_under(n, taken)), None)


def _time_of_day(census: Census, time: str | None, pattern: str | None) -> str | None:
    """The field with the hour, if the `time` holds only dates."""
    if not time or (_seconds(census[time], pattern) % times.DAY > 0).any():
        return None
    for name, found in census.items():
        hours = np.array(list(map(times.since_midnight, found.others.values())))
        if len(hours) > len(found.numbers) and np.isfinite(hours).mean() >= MOST:
            return name
    return None


def _reads_as_time(field: Field, pattern: str | None, as_text: bool = False) -> bool:
    seconds = _seconds(field, pattern)
    if as_text and not field.counts_days and (field.is_numeric or not len(seconds)):
        return False
    return bool(np.count_nonzero(~np.isnan(seconds)) >= MOST * len(seconds))


def _has_times(field: Field, pattern: str | None) -> bool:
    return bool(len(field.numbers) or field.others) and _reads_as_time(field, pattern)


def _advances(field: Field, pattern: str | None) -> bool:
    """Whether later records have later times, unlike the date on which a row was created."""
    seconds = _seconds(field, pattern, None)
    seconds = seconds[~np.isnan(seconds)]
    if len(seconds) < 4:
        return True
    earlier, later = np.array_split(seconds, 2)
    return bool(np.median(later) > np.quantile(earlier, MOST))


def _orderliness(field: Field, pattern: str | None) -> int:
    """A record's own time goes forward more often than a date of birth or of installation does."""
    steps = np.diff(_seconds(field, pattern))
    return int(np.count_nonzero(steps > 0) - np.count_nonzero(steps < 0))


def _absent(flag: str, name: str, known: Iterable[str]) -> SettingError:
    return SettingError(f"{flag} names {name!r}, which is not among {listed(known)}")


def _expand(wanted: Sequence[str], census: Census, flag: str, complete: bool) -> list[str]:
    """The fields that these names stand for."""
    names = []
    for name in wanted:
        found = [name] if name in census else [other for other in census if is_under(other, [name])]
        if not found and complete:
            raise _absent(flag, name, census)
        if not found:
            log.warning(f"{flag} names {name!r}, which none of the first records has")
        names += found or [name]
    return list(dict.fromkeys(names))
