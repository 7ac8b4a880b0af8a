"""A batch: the next rows of any source, in columns, with what came with them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from streampca.core.rows import Array, take
from streampca.pipeline.carried import Carried
from streampca.pipeline.labels import Labels
from streampca.pipeline.schema import Schema

# By a record's place in its batch: why it is rejected, or None if it is only skipped.
Problems = dict[int, str | None]


class Reject(NamedTuple):
    """A record that is set aside."""

    place: int  # among its batch's inputs
    reason: str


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


@dataclass(frozen=True)
class Inputs:
    """The records that a batch was made from. Choosing among the rows leaves this as it is."""

    schema: Schema
    carried: Carried  # their fields that are not features
    record: Callable[[int], bytes]  # one of them as it came, by its place
    positions: Array  # the line, row or offset of each
    unit: str = "row"  # which of those three
    origin: str = ""  # the file or the topic
    envelopes: Records | None = None


@dataclass(frozen=True)
class Batch:
    """Checked rows. `places`, `times`, `keys`, `series` and `read_at` have an entry for each."""

    rows: Array  # (n, d), in which NaN is a hole
    names: tuple[str, ...]  # of the columns
    inputs: Inputs
    places: Array | None  # of each row's record among the inputs; None if rows were assembled
    times: Array | None = None  # in seconds; NaN for a record that lacks its time
    keys: Labels | None = None  # text, or None for a record that lacks its key
    series: Labels | None = None  # text, which says what measurement a record holds
    read_at: Array | None = None  # (n, d) when each value of an assembled row was measured
    rejects: tuple[Reject, ...] = ()
    skipped: int = 0  # tombstones and blank lines
    tombstones: tuple[tuple[int, str], ...] = ()  # each one's place, and the key that it ends
    complete: bool = False  # whether it is known to have no hole

    @classmethod
    def empty(cls, inputs: Inputs) -> "Batch":
        return cls(np.empty((0, 0)), (), inputs, None)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def holes(self) -> int:
        return 0 if self.complete else int(np.count_nonzero(np.isnan(self.rows)))

    def take(self, rows: slice | Array) -> "Batch":
        """Some of the rows, and none of the records that were rejected or skipped."""
        return Batch(
            self.rows[rows],
            self.names,
            self.inputs,
            take(self.places, rows),
            take(self.times, rows),
            self.keys and self.keys.take(rows),
            self.series and self.series.take(rows),
            take(self.read_at, rows),
            complete=self.complete,
        )

    def without(self, problems: Problems) -> "Batch":
        """The batch with the records at these places rejected or skipped."""
        if not problems:
            return self
        assert self.places is not None
        rejects = [Reject(place, reason) for place, reason in problems.items() if reason]
        return replace(
            self.take(np.flatnonzero(~np.isin(self.places, list(problems)))),
            rejects=tuple(sorted([*self.rejects, *rejects])),
            skipped=self.skipped + len(problems) - len(rejects),
        )

    def located(self, **facts: Any) -> "Batch":
        """The batch with more known of its inputs, such as their positions in a file."""
        return replace(self, inputs=replace(self.inputs, **facts))

    def numbered(self, first: int, unit: str) -> "Batch":
        """The batch of records that lie one after another, from this position on."""
        return self.located(positions=self.inputs.positions + first, unit=unit)
