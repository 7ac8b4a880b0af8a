"""The fields of records that are not features, and are carried through to their outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import msgspec

from streampca.core.rows import Array

OTHERS = "other_fields"
TABLE_SAMPLE = 2000


class Carried(Protocol):
    """Fields by name, for each record of a batch. A table's are in `files.tables`."""

    def take(self, places: Array) -> "Carried":
        """Those of some records, whose places rise."""

    def column(self, name: str) -> Sequence[Any]:
        """One field's values, with None for a record that lacks it."""

    def as_json(self) -> list[Any] | None:
        """For each record, an object that msgspec can write; None if there are no fields."""

    def as_table(self, known: Sequence[str] | None) -> Any:
        """A polars frame. `known` are the columns that earlier batches gave."""


def struct_of(members: list[tuple[Any, ...]], keys: Sequence[str], **options: Any) -> Any:
    """A struct type whose attributes are named by position, since a key can be any text."""
    named: list[Any] = [(f"a{place}", *member) for place, member in enumerate(members)]
    rename = {f"a{place}": key for place, key in enumerate(keys)}
    return msgspec.defstruct("Shape", named, rename=rename, gc=False, **options)


@lru_cache(maxsize=32)
def _object_of(names: tuple[str, ...]) -> Any:
    return struct_of([(Any,)] * len(names), names)


def as_text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    return msgspec.json.encode(value, enc_hook=str).decode()


@dataclass(frozen=True)
class RecordFields:
    """The fields of JSON records, which need not agree."""

    count: int
    columns: dict[str, list[Any]] = field(default_factory=dict)  # UNSET where a record lacks one
    odd: dict[int, dict[str, Any]] = field(default_factory=dict)  # by place, of unusual shapes

    def take(self, places: Array) -> "RecordFields":
        if len(places) == self.count:
            return self
        chosen = places.tolist()
        columns = {name: list(map(v.__getitem__, chosen)) for name, v in self.columns.items()}
        odd = {row: self.odd[p] for row, p in enumerate(chosen) if p in self.odd}
        return RecordFields(len(chosen), columns, odd)

    def column(self, name: str) -> list[Any]:
        values = self.columns.get(name) or [None] * self.count
        if self.odd or msgspec.UNSET in values:
            values = [None if value is msgspec.UNSET else value for value in values]
            for place, fields in self.odd.items():
                values[place] = fields.get(name)
        return values

    def as_json(self) -> list[Any] | None:
        if not (self.columns or any(self.odd.values())):
            return None
        objects: list[Any] = [None] * self.count
        if self.columns:
            objects = list(map(_object_of(tuple(self.columns)), *self.columns.values()))
        for place, fields in self.odd.items():
            objects[place] = fields or None
        return objects

    def as_table(self, known: Sequence[str] | None) -> Any:
        """The fields become text, and those first seen late share a last column."""
        import polars as pl

        records = [item or {} for item in msgspec.to_builtins(self.as_json() or [{}] * self.count)]
        first = (name for record in records[:TABLE_SAMPLE] for name in record)
        names = dict.fromkeys(first if known is None else known)
        columns = {n: [as_text(r.pop(n, None)) for r in records] for n in names if n != OTHERS}
        if known is None or OTHERS in known or any(records):
            columns[OTHERS] = [as_text(record or None) for record in records]
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
