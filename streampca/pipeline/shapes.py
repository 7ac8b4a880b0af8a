"""The fast reading of JSON records: a typed decoder made for the shapes seen so far.

It only ever accepts or declines. What it declines is read by `documents`, which also gives the
reasons, and that record's shape is added here.
"""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, starmap
from operator import itemgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from streampca.core.rows import Array
from streampca.pipeline.carried import struct_of
from streampca.pipeline.documents import Layout, check_depth, join

SCALAR = str | int | float | bool | None | msgspec.UnsetType
MAX_CARRIED = 500
UNFIT = re.compile(r'[\\"\x00-\x1f]')  # msgspec takes no such name for a field


def _vector(length: int) -> Any:
    return Annotated[list[float | None], msgspec.Meta(min_length=length, max_length=length)]


def _matrix(values: list[Any], width: int) -> Array:
    try:
        packed = b"".join(starmap(struct.Struct(f"{width}d").pack, values))
    except struct.error:  # a null; numpy is slower, and makes it NaN
        return np.array(values, np.float64)
    return np.frombuffer(packed).reshape(len(values), width)


@dataclass
class _Object:
    """A JSON object's known keys, by what they hold."""

    numbers: dict[str, int] = field(default_factory=dict)  # each with its column
    vectors: dict[str, dict[int, int]] = field(default_factory=dict)
    objects: dict[str, "_Object"] = field(default_factory=dict)
    carried: dict[str, tuple[str, bool]] = field(default_factory=dict)  # path, and whether it nests
    absent: Any = None  # stands in for an object that is not there: all holes

    def learn(
        self, document: dict[str, Any], layout: Layout, prefix: str, homes: dict[str | int, str]
    ) -> None:
        """`homes` ties each path and column to one place: `a.b` and `a[0]` can be keys, too."""
        for key, value in document.items():
            path = join(prefix, key)
            if UNFIT.search(key) or homes.get(path, prefix) != prefix:
                continue
            if "." in path and len(self.carried) < MAX_CARRIED:
                homes[path] = prefix
            place = f"{prefix}\0{key}"
            if path in layout.columns:
                if homes.setdefault(layout.columns[path], place) == place:
                    self.numbers[key] = layout.columns[path]
            elif path in layout.vectors:
                if all(homes.setdefault(c, place) == place for c in layout.vectors[path].values()):
                    self.vectors[key] = layout.vectors[path]
            elif path in layout.branches:
                if value is None or type(value) is dict:
                    self.objects.setdefault(key, _Object()).learn(value or {}, layout, path, homes)
            elif key in self.carried or len(self.carried) < MAX_CARRIED:
                nests = type(value) in (dict, list) or self.carried.get(key, ("", False))[1]
                self.carried[key] = path, nests

    def size(self) -> int:
        """Grows with all that is learned."""
        inner = sum(1 + item.size() for item in self.objects.values())
        carried = sum(1 + nests for _, nests in self.carried.values())
        return len(self.numbers) + len(self.vectors) + inner + carried

    def struct(self) -> Any:
        """Attributes are named by position, since a key can be any text."""
        members: list[tuple[Any, ...]] = [(float | None, math.nan)] * len(self.numbers)
        members += [(_vector(max(columns) + 1) | None, None) for columns in self.vectors.values()]
        members += [(inner.struct() | None, None) for inner in self.objects.values()]
        members += [(Any if nests else SCALAR, msgspec.UNSET) for _, nests in self.carried.values()]
        keys = [*self.numbers, *self.vectors, *self.objects, *self.carried]
        kind = struct_of(members, keys, forbid_unknown_fields=True)
        self.absent = kind()
        return kind

    def extract(self, found: list[Any], rows: Array, others: dict[str, list[Any]]) -> None:
        width = len(self.numbers)
        members = list(map(msgspec.structs.astuple, found))
        if width:
            has_others = self.vectors or self.objects or self.carried
            numbers = list(map(itemgetter(slice(width)), members)) if has_others else members
            rows[:, _span(list(self.numbers.values()))] = _matrix(numbers, width)
        later = (list(map(itemgetter(place), members)) for place in count(width))
        for columns, lists in zip(self.vectors.values(), later, strict=False):
            holes = [math.nan] * (max(columns) + 1)
            matrix = _matrix([values or holes for values in lists], len(holes))
            rows[:, _span(list(columns.values()))] = matrix[:, _span(list(columns))]
        for inner, items in zip(self.objects.values(), later, strict=False):
            inner.extract([item or inner.absent for item in items], rows, others)
        for (path, nests), items in zip(self.carried.values(), later, strict=False):
            if nests:
                check_depth(items, path.count("."))
            others[path] = items


def _span(columns: list[int]) -> slice | list[int]:
    """A slice where one will do, which copies much faster."""
    bounds = columns[0], columns[0] + len(columns)
    return slice(*bounds) if columns == list(range(*bounds)) else columns


class Shapes:
    """The typed decoder for one layout, which is compiled anew as shapes are learned."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.root, self.arrays = layout, _Object(), False
        self.homes: dict[str | int, str] = {}
        self._compile()

    def learn(self, document: dict[str, Any] | list[Any]) -> bool:
        """Adds a good record's shape, and says whether anything in it was new."""
        before = self.root.size(), self.arrays
        self.arrays = isinstance(document, list)
        if isinstance(document, dict):
            self.root.learn(document, self.layout, "", self.homes)
        if changed := before != (self.root.size(), self.arrays):
            self._compile()
        return changed

    def _compile(self) -> None:
        # Not strict, so that a number may come as a string.
        kind = _vector(len(self.layout.names)) if self.arrays else self.root.struct()
        self.decode: Callable[[bytes], Any] = msgspec.json.Decoder(kind, strict=False).decode

    def extract(self, found: list[Any], rows: Array) -> dict[str, list[Any]]:
        """Fills in the rows of decoded records, and gives the columns of their other fields."""
        others: dict[str, list[Any]] = {}
        if self.arrays:
            rows[:] = _matrix(found, len(self.layout.names))
        else:
            rows.fill(np.nan)
            self.root.extract(found, rows, others)
        return others
