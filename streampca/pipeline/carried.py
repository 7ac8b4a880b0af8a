"""The fields of records that are not features, and are carried through to their outputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any, Protocol

import msgspec
import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array
from streampca.pipeline import documents
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.labels import Labels
from streampca.pipeline.selection import Selection
from streampca.pipeline.times import seconds_of

OTHERS = "other_fields"
# In one batch, at most this many fields that are not features yet are looked at.
MAX_LATECOMERS = 500


class Carried(Protocol):
    """Fields by name, for each record of a batch. A table's are in `files.tables`."""

    def take(self, places: Array) -> "Carried":
        """Those of some records, whose places rise."""

    def column(self, name: str) -> Sequence[Any]:
        """One field's values, with None for a record that lacks it."""

    def times(self, name: str, pattern: str | None) -> Array:
        """One field's values as seconds, with NaN for a record that has no time there."""

    def labels(self, names: Sequence[str], separator: str) -> Labels:
        """Some fields' values as one text."""

    def numbers(self, selection: Selection) -> dict[str, Array]:
        """The numbers in those fields that may yet become features."""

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


def _within(holder: Any, path: str) -> Any:
    """The value at a path in an object, whose keys may have dots of their own."""
    if type(holder) is not dict:
        return None
    if path in holder:
        return holder[path]
    parents = (key for key in holder if path.startswith(f"{key}."))
    return next((_within(holder[key], path[len(key) + 1 :]) for key in parents), None)


def _labels(values: list[Any]) -> Labels:
    def text(value: Any) -> str | None:
        return None if value is msgspec.UNSET else as_text(value)

    try:
        return Labels.of(values).mapped(text)
    except TypeError:  # an object or a list
        return Labels.of(list(map(text, values)))


def _numbers(fields: dict[str, Any], selection: Selection) -> Iterator[tuple[str, float]]:
    candidates = {name: value for name, value in fields.items() if selection.may_join(name)}
    with suppress(DataError):  # a path that is too long
        for name, leaf in documents.leaves(candidates):
            value = None if type(leaf) is bool else documents.number(leaf, selection.missing_words)
            if value is not None and value == value and selection.may_join(name):
                yield name, value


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
        return [None if value is msgspec.UNSET else value for value in self._values(name)]

    def _values(self, name: str) -> list[Any]:
        """The field may lie within an object that is carried whole."""
        values = self.columns.get(name)
        if values is None:
            values = [None] * self.count
            for parent, objects in self.columns.items():
                if name.startswith(f"{parent}."):
                    values = list(map(_within, objects, repeat(name[len(parent) + 1 :])))
        if self.odd:
            values = list(values)
            for place, fields in self.odd.items():
                values[place] = _within(fields, name)
        return values

    def times(self, name: str, pattern: str | None) -> Array:
        return seconds_of(self._values(name), pattern)

    def labels(self, names: Sequence[str], separator: str) -> Labels:
        return Labels.joined([_labels(self._values(name)) for name in names], separator)

    def numbers(self, selection: Selection) -> dict[str, Array]:
        found: dict[str, Array] = {}
        sources: list[Iterable[tuple[int, dict[str, Any]]]] = [self.odd.items()]
        for name, values in self.columns.items():
            if selection.may_join(name):
                held = [(p, v) for p, v in enumerate(values) if v is not msgspec.UNSET]
                sources.append([(place, {name: value}) for place, value in held])
        for place, fields in chain.from_iterable(sources):
            for name, value in _numbers(fields, selection):
                if name not in found and len(found) < MAX_LATECOMERS:
                    found[name] = np.full(self.count, np.nan)
                if name in found:
                    found[name][place] = value
        return found

    def as_json(self) -> list[Any] | None:
        return self._objects

    @cached_property
    def _objects(self) -> list[Any] | None:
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
        first = (name for record in records[:SAMPLE_RECORDS] for name in record)
        names = dict.fromkeys(first if known is None else known)
        columns = {n: [as_text(r.pop(n, None)) for r in records] for n in names if n != OTHERS}
        if known is None or OTHERS in known or any(records):
            columns[OTHERS] = [as_text(record or None) for record in records]
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
