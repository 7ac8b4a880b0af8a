"""Decoded records: the rows to score, what rides along with them, and those set aside."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from streampca.core.rows import NO_HOLES, Array, is_ordinary, refusal, too_large
from streampca.pipeline.selection import Selection

# By a record's place in its batch: why it is rejected, or None if it is only skipped.
Problems = dict[int, str | None]


class Reject(NamedTuple):
    place: int  # in its batch, or its line, row or offset in the source
    reason: str
    record: bytes
    partition: int | None = None


@dataclass(frozen=True)
class Records:
    """Kafka records, a list for each part."""

    partitions: list[int]
    offsets: list[int]
    timestamps: list[int]  # in milliseconds
    keys: list[bytes | None]
    values: list[bytes | None]
    headers: list[list[tuple[str, bytes | None]] | None]

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, places: slice | list[int]) -> "Records":
        parts = vars(self).values()
        if isinstance(places, slice):
            if len(range(len(self))[places]) == len(self):
                return self
            return Records(*(part[places] for part in parts))
        return Records(*(list(map(part.__getitem__, places)) for part in parts))

    def seconds(self) -> Array:
        return np.fromiter(self.timestamps, np.float64, len(self)) / 1000

    def by_partition(self) -> dict[int, "Records"]:
        runs, start = dict[int, list[Records]](), 0
        for partition, run in groupby(self.partitions):
            stop = start + len(list(run))
            runs.setdefault(partition, []).append(self[start:stop])
            start = stop
        return {partition: Records.joined(parts) for partition, parts in runs.items()}

    @classmethod
    def joined(cls, many: Iterable["Records"]) -> "Records":
        whole = cls([], [], [], [], [], [])
        for records in many:
            for part, more in zip(vars(whole).values(), vars(records).values(), strict=True):
                part += more
        return whole


@dataclass
class Batch:
    rows: Array  # (n, d) checked
    fields: Any  # the other fields: a list of n JSON values, a polars frame, or None
    kept: Array | None = None  # the rows' places among the records; None if all were kept
    rejects: list[Reject] = field(default_factory=list)
    skipped: int = 0  # tombstones and blank lines
    whole: bool = False  # whether it is known to have no hole
    origin: str = ""  # the file or topic
    widths: Array | None = None  # each row's number of scores, where their models differ
    envelopes: Records | None = None  # the rows' Kafka records

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def holes(self) -> int:
        return 0 if self.whole else int(np.count_nonzero(np.isnan(self.rows)))

    def without(self, problems: Problems, record: Callable[[int], bytes]) -> "Batch":
        """Less the rows at these places among the records."""
        if not problems:
            return self
        places = np.arange(len(self)) if self.kept is None else self.kept
        stay = np.flatnonzero(~np.isin(places, list(problems)))
        fields = self.fields
        if isinstance(fields, list):
            fields = [fields[row] for row in stay.tolist()]
        elif fields is not None:
            fields = fields[stay]
        rejects = [Reject(place, why, record(place)) for place, why in problems.items() if why]
        skipped = self.skipped + len(problems) - len(rejects)
        rejects = sorted(self.rejects + rejects)
        return Batch(self.rows[stay], fields, places[stay], rejects, skipped, self.whole)

    def number_from(self, first: int) -> None:
        """Turns the rejects' places in the batch into places in the file."""
        self.rejects = [reject._replace(place=first + reject.place) for reject in self.rejects]


def screened(
    rows: Array,
    fields: Any,
    problems: Problems,
    selection: Selection,
    record: Callable[[int], bytes],
) -> Batch:
    """A batch of the usable rows. `problems` gives those already known to be bad."""
    for value in selection.missing_numbers:
        rows = np.where(rows == rows.dtype.type(value), np.nan, rows)
    if not (whole := not rows.size or is_ordinary(rows)):
        holes = np.isnan(rows)
        for place in np.flatnonzero(holes.all(axis=1)).tolist():
            problems.setdefault(place, "no feature is present")
        refused = too_large(rows) if selection.holes else too_large(rows) | holes
        for place in np.flatnonzero(refused.any(axis=1)).tolist():
            column = int(refused[place].argmax())
            value = float(rows[place, column])
            cause = NO_HOLES if holes[place, column] else refusal(value)
            problems.setdefault(place, f"feature {selection.names[column]!r}: {cause}")
    return Batch(rows, fields, whole=whole).without(problems, record)
