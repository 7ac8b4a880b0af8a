"""How the input is read: which field is what. It never changes; a change makes a new one."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from streampca.core.errors import SettingError

# Why a field is not a feature yet. One that was passed over for any other reason stays so.
EMPTY = "empty in the first records"
RARE = "in too few of the first records"
NEW = "not in the records that chose the features; it joins if it keeps coming"
WAITING = (EMPTY, RARE, NEW)

# `wrappers` describes each of these.
Shape = Literal[
    "telegraf", "influx", "collectd", "connect", "debezium", "connect-debezium", "array"
]


def is_under(name: str, parents: Iterable[str]) -> bool:
    """A name also stands for the fields under it: `a` for `a.b` and `a[0]`."""
    return any(name == p or name.startswith((f"{p}.", f"{p}[")) for p in parents)


def is_meant(name: str, given: Iterable[str]) -> bool:
    """As `is_under`, and a field's own name stands for it under any parent or series."""
    return any(is_under(name, [one]) or name.endswith(f".{one}") for one in given)


class Schema(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model file and a Kafka group store it, under these names."""

    fields: tuple[str, ...] = ()  # the numeric fields that become a batch's columns
    passed_over: dict[str, str] = {}  # the other fields of the first records, each with the reason
    records: int = 0  # how many records it was chosen from
    pinned: bool = True  # whether a field that starts later is kept out
    ignored: tuple[str, ...] = ()
    time: str | None = None
    time_format: str | None = None
    time_of_day: str | None = None  # the field with the hour, where `time` has only the date
    quality: str | None = None  # the field that says whether a record's only number is good
    key: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    every: float | None = None  # seconds between assembled rows; None is each key's own cadence
    bare: str | None = None  # a record's only number, whose features are named by series alone
    wanted: tuple[str, ...] = ()  # the only series that are features, if any are named
    shape: Shape | None = None  # what the records come wrapped in
    only_series: str | None = None  # of metrics read as wide records; any other prefixes its fields
    hints: tuple[str, ...] = ()  # flags that the first records seem to call for, as sentences

    def ignoring(self, names: tuple[str, ...]) -> "Schema":
        fields = tuple(name for name in self.fields if not is_under(name, names))
        if self.fields and not fields:
            raise SettingError("--ignore leaves no feature")
        ignored = tuple(dict.fromkeys(self.ignored + names))
        return msgspec.structs.replace(self, fields=fields, ignored=ignored)

    def keeps(self, feature: str) -> bool:
        """Whether an assembled column may be a feature."""
        return not is_meant(feature, self.ignored) and (
            not self.wanted or is_meant(feature, self.wanted)
        )
