"""Record values to rows: JSON objects and arrays, or raw little-endian vectors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array, spans
from streampca.pipeline import documents
from streampca.pipeline.batch import Batch, Problems
from streampca.pipeline.carried import RecordFields
from streampca.pipeline.census import of_vector
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.recognise import recognise
from streampca.pipeline.screen import NO_FEATURE, screened
from streampca.pipeline.selection import Selection, unnamed
from streampca.pipeline.shapes import Shapes
from streampca.pipeline.unwrap import Unwrapper
from streampca.pipeline.wrappers import WRAPPERS

RAW = {"float32": "<f4", "float64": "<f8"}
# Decoded objects are large, so only this many values' worth are alive at once, and stay in cache.
CHUNK_VALUES = 8192
# Each new shape costs a compilation, so a stream with ever new keys stops getting them.
MAX_SHAPES = 100
DECLINED = (ValueError, TypeError, RecursionError)  # msgspec's own errors are ValueErrors
# JSON has no NaN, and Python writes it all the same. It is a hole, as null is. A tab may not stand
# in a string, so a record with those letters in one is declined, and keeps them.
NAN_AS_NULL = b"NaN", b"\tnull"


class Decoder:
    """A value of None is a tombstone. One that an earlier stage refused is in `problems`."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.raw = RAW.get(selection.settings.format or "")
        self._shapes: Shapes | None = None
        self._unwrapper: Unwrapper | None = None
        self._lessons = 0

    def settle(self, values: Sequence[bytes | None]) -> None:
        """Recognises the shape and chooses the features, from the first records."""
        present = [value for value in values if value]
        if not self.raw:
            present = self._inside(present)
            census = documents.census(present, self.selection.missing_words)
        else:
            lengths = Counter(map(len, present)).most_common(1)
            width = lengths[0][0] // np.dtype(self.raw).itemsize if lengths else 0
            census = of_vector(unnamed(width))
        if census:
            self.selection.settle(census, len(present), complete=bool(self.raw))

    def _inside(self, values: list[bytes]) -> list[bytes]:
        """The first records, out of any wrapping that they turn out to have."""
        selection = self.selection
        selection.adopt(recognise(values, selection.schema, selection.settings))
        if not selection.schema.shape:
            return values
        unwrapper = Unwrapper(selection.schema)
        inner = chain.from_iterable(unwrapper.unwrap([value], {}).values for value in values)
        return list(islice(filter(None, inner), SAMPLE_RECORDS))

    def decode(self, values: Sequence[bytes | None], problems: Problems | None = None) -> Batch:
        """Each metric of a value is an input of its own, whose position is that value's place."""
        schema = self.selection.schema
        if not schema.shape:
            return self._plain(values, dict(problems or {}))
        self._unwrapper = self._unwrapper or Unwrapper(schema)
        found = self._unwrapper.unwrap(values, problems or {})
        batch = self._plain(found.values, found.problems).located(
            record=lambda place: bytes(found.originals[place] or b""),
            positions=np.array(found.owners, np.int64),
        )
        if not (WRAPPERS[schema.shape].host and schema.series and schema.fields):
            return batch
        # A metric that holds only text, or only fields that were left out, is no mistake.
        rejects = tuple(reject for reject in batch.rejects if reject.reason != NO_FEATURE)
        skipped = batch.skipped + len(batch.rejects) - len(rejects)
        return replace(batch, rejects=rejects, skipped=skipped)

    def _plain(self, values: Sequence[bytes | None], problems: Problems) -> Batch:
        rows, fields = (self._vectors if self.raw else self._documents)(values, problems)
        return screened(rows, fields, problems, self.selection, lambda place: values[place] or b"")

    def _vectors(self, values: Sequence[Any], problems: Problems) -> tuple[Array, RecordFields]:
        width = len(self.selection.names)
        size = width * np.dtype(self.raw).itemsize
        if not (size and all(values) and set(map(len, values)) <= {size}):
            values = list(values)
            for place, value in enumerate(values):
                if not value or len(value) != size:
                    wrong = None if value is None else f"it has {len(value)} bytes, not {size}"
                    problems.setdefault(place, wrong)
                    values[place] = bytes(size)
        rows = np.frombuffer(b"".join(values), self.raw).reshape(len(values), width)
        return rows, RecordFields(len(values))

    def _documents(self, values: Sequence[Any], problems: Problems) -> tuple[Array, RecordFields]:
        shapes = self._shapes = self._shapes or Shapes(documents.Layout(self.selection))
        decoded = _Decoded(np.empty((len(values), len(shapes.layout.names))), problems)
        size = max(CHUNK_VALUES // max(len(shapes.layout.names), 1), 32)
        for span in spans(len(values), size):
            try:
                decoded.put(shapes, span, list(map(shapes.decode, values[span])))
            except DECLINED:
                self._one_by_one(shapes, values, range(len(values))[span], decoded)
        return decoded.rows, decoded.fields

    def _one_by_one(
        self, shapes: Shapes, values: Sequence[Any], places: range, decoded: "_Decoded"
    ) -> None:
        found = {}
        declined = []
        for place in places:
            try:
                found[place] = shapes.decode(bytes(values[place]).replace(*NAN_AS_NULL))
            except DECLINED:
                declined.append(place)
        try:
            decoded.put(shapes, list(found), list(found.values()))
        except DECLINED:
            declined = list(places)
        for place in declined:
            try:
                if values[place] is None:
                    decoded.refuse(place, None)
                else:
                    row, others = self._carefully(shapes, values[place])
                    decoded.rows[place] = row
                    decoded.fields.odd[place] = others
            except DataError as error:
                decoded.refuse(place, str(error))

    def _carefully(self, shapes: Shapes, value: bytes) -> tuple[list[float], dict[str, Any]]:
        document = documents.parse(value)
        row, others = shapes.layout.read(document)
        try:
            msgspec.json.encode(others)
        except UnicodeError:
            raise DataError("its text is not valid Unicode") from None
        if self._lessons < MAX_SHAPES and row:
            self._lessons += shapes.learn(document)
        return row, others


class _Decoded:
    """A batch's rows and other fields, as they are filled in."""

    def __init__(self, rows: Array, problems: Problems) -> None:
        self.rows = rows
        self.problems = problems
        self.fields = RecordFields(len(rows))

    def put(self, shapes: Shapes, places: slice | list[int], found: list[Any]) -> None:
        rows = self.rows[places]
        others = shapes.extract(found, rows)
        if not isinstance(places, slice):
            self.rows[places] = rows
        columns = self.fields.columns
        for name, values in others.items():
            if name not in columns:
                columns[name] = [msgspec.UNSET] * len(self.rows)
            if isinstance(places, slice):
                columns[name][places] = values
            else:
                for place, value in zip(places, values, strict=True):
                    columns[name][place] = value

    def refuse(self, place: int, reason: str | None) -> None:
        self.rows[place] = np.nan
        self.problems.setdefault(place, reason)
