"""Record values to rows: JSON objects and arrays, or raw little-endian vectors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array
from streampca.pipeline import documents
from streampca.pipeline.batch import Batch, Problems, screened
from streampca.pipeline.census import of_vector
from streampca.pipeline.selection import Selection, unnamed
from streampca.pipeline.shapes import Shapes

RAW = {"float32": "<f4", "float64": "<f8"}
# Decoded objects are large, so only this many values' worth are alive at once, and stay in cache.
CHUNK_VALUES = 8192
# Each new shape costs a compilation, so a stream with ever new keys stops getting them.
MAX_SHAPES = 100
DECLINED = (ValueError, TypeError, RecursionError)  # msgspec's own errors are ValueErrors


class Decoder:
    """A value of None is a tombstone. One that an earlier stage refused is in `problems`."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.raw = RAW.get(selection.settings.format or "")
        self._shapes: Shapes | None = None
        self._lessons = 0

    def settle(self, values: Sequence[bytes | None]) -> None:
        """Chooses the features from the first records."""
        present = [value for value in values if value]
        if not self.raw:
            census = documents.census(present, self.selection.missing_words)
        else:
            lengths = Counter(map(len, present)).most_common(1)
            width = lengths[0][0] // np.dtype(self.raw).itemsize if lengths else 0
            census = of_vector(unnamed(width))
        if census:
            self.selection.settle(census, complete=bool(self.raw))

    def decode(self, values: Sequence[bytes | None], problems: Problems | None = None) -> Batch:
        problems = dict(problems or {})
        rows, fields = (self._vectors if self.raw else self._documents)(values, problems)
        return screened(rows, fields, problems, self.selection, lambda place: values[place] or b"")

    def _vectors(self, values: Sequence[Any], problems: Problems) -> tuple[Array, None]:
        width = len(self.selection.names)
        size = width * np.dtype(self.raw).itemsize
        if not (size and all(values) and set(map(len, values)) <= {size}):
            values = list(values)
            for place, value in enumerate(values):
                if not value or len(value) != size:
                    wrong = None if value is None else f"it has {len(value)} bytes, not {size}"
                    problems.setdefault(place, wrong)
                    values[place] = bytes(size)
        return np.frombuffer(b"".join(values), self.raw).reshape(len(values), width), None

    def _documents(self, values: Sequence[Any], problems: Problems) -> tuple[Array, list[Any]]:
        shapes = self._shapes = self._shapes or Shapes(documents.Layout(self.selection))
        rows = np.empty((len(values), len(self.selection.names)))
        fields: list[Any] = [None] * len(values)
        size = max(CHUNK_VALUES // max(rows.shape[1], 1), 32)
        for start in range(0, len(values), size):
            span = slice(start, start + size)
            try:
                rows[span], others = shapes.extract(list(map(shapes.decode, values[span])))
                if others:
                    fields[span] = others
            except DECLINED:
                self._one_by_one(shapes, values, range(len(values))[span], rows, fields, problems)
        if not rows.shape[1]:
            problems.update(
                {p: "no feature is present" for p in range(len(rows)) if p not in problems}
            )
        return rows, fields

    def _one_by_one(
        self,
        shapes: Shapes,
        values: Sequence[Any],
        places: range,
        rows: Array,
        fields: list[Any],
        problems: Problems,
    ) -> None:
        found, declined = {}, []
        for place in places:
            try:
                found[place] = shapes.decode(values[place])
            except DECLINED:
                declined.append(place)
        try:
            rows[list(found)], others = shapes.extract(list(found.values()))
            for place, other in zip(found, others or (), strict=False):
                fields[place] = other
        except DECLINED:
            declined = list(places)
        for place in declined:
            try:
                if values[place] is None:
                    rows[place] = np.nan
                    problems.setdefault(place, None)
                else:
                    rows[place], fields[place] = self._carefully(shapes, values[place])
            except DataError as error:
                rows[place] = np.nan
                problems.setdefault(place, str(error))

    def _carefully(self, shapes: Shapes, value: bytes) -> tuple[list[float], Any]:
        document = documents.parse(value)
        row, others = shapes.layout.read(document)
        try:
            msgspec.json.encode(others)
        except UnicodeError:
            raise DataError("its text is not valid Unicode") from None
        self.selection.note_latecomers(others)
        if self._lessons < MAX_SHAPES and any(number == number for number in row):
            self._lessons += shapes.learn(document)
        return row, others or None
