"""What the engine makes of a batch, and what every sink is given."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from streampca.core.rows import Array, padded
from streampca.monitor.scores import Scores
from streampca.pipeline.batch import Batch, Inputs, Records, Reject
from streampca.pipeline.carried import Carried, RecordFields
from streampca.pipeline.events import Event, episode_id
from streampca.pipeline.labels import Labels


class Scored(NamedTuple):
    """Some rows of one key, in the columns of its model. A fit gives no scores."""

    batch: Batch
    scores: Scores | None = None
    key: str | None = None
    owner: str = ""  # what the ids of its episodes begin with
    first_row: int = 0  # as its monitor counts
    events: tuple[Event, ...] = ()
    most_scores: int = 0  # that another key with these features could have
    overflow: bool = False  # whether the key is past the limit, and shares a monitor


class Counts(NamedTuple):
    """What became of a batch's records."""

    emitted: int = 0  # as an output, or as part of one
    rejected: int = 0
    skipped: int = 0
    holes: int = 0


@dataclass(frozen=True)
class Outputs:
    """A batch's scored rows in order, and the records that were set aside."""

    inputs: Inputs
    counts: Counts
    rejects: tuple[Reject, ...]
    events: tuple[Event, ...]
    scores: Scores
    numbers: Array = field(default_factory=lambda: np.empty(0, int))  # as each row's monitor counts
    episodes: dict[int, str] = field(default_factory=dict)  # by row, the id of the one it lies in
    blame: dict[int, list[str]] = field(default_factory=dict)  # by alarmed row
    places: Array | None = None  # of each row's record among the inputs; None if assembled
    times: Array | None = None  # in seconds
    keys: Labels | None = None
    overflow: Array | None = None
    widths: Array | None = None  # each row's number of scores, where their models differ
    most_scores: int = 0  # that a row of any key is likely to have
    parts: tuple[Scored, ...] = ()  # the same rows by key, with their readings

    def __len__(self) -> int:
        return len(self.scores.alarm)

    @property
    def assembled_times(self) -> Array | None:
        """An assembled row has no record to carry its time, so its output gives that."""
        return self.times if self.places is None else None

    @property
    def carried(self) -> Carried:
        """Each row's other fields. An assembled row has none."""
        if self.places is None:
            return RecordFields(len(self))
        return self.inputs.carried.take(self.places)

    @cached_property
    def envelopes(self) -> Records | None:
        """Each row's Kafka record, if it has one."""
        records = self.inputs.envelopes
        if records is None or self.places is None:
            return None
        return records if len(records) == len(self) else records[self.places.tolist()]

    @classmethod
    def of(cls, batch: Batch, parts: list[Scored]) -> "Outputs":
        """Joins what the lanes made of `batch`."""
        refused = [reject for part in parts for reject in part.batch.rejects]
        rejects = tuple(sorted([*batch.rejects, *refused]))
        holes = sum(part.batch.holes for part in parts)
        skipped = sum(part.batch.skipped for part in parts)
        emitted = len(batch) - len(refused) - skipped
        counts = Counts(emitted, len(rejects), batch.skipped + skipped, holes)
        events = tuple(event for part in parts for event in part.events)
        empty = cls(batch.inputs, counts, rejects, events, Scores.none(0))
        scored = [(part, part.scores) for part in parts if part.scores]
        return _in_order(empty, scored) if scored else empty


def _in_order(empty: Outputs, scored: list[tuple[Scored, Scores]]) -> Outputs:
    """Rows go in the order of their records, and assembled rows in that of their times."""
    parts = [part for part, _ in scored]
    assembled = parts[0].batch.places is None
    times = None
    if parts[0].batch.times is not None:
        times = np.concatenate([part.batch.times for part in parts])
    ranks = times if assembled else np.concatenate([part.batch.places for part in parts])
    assert ranks is not None
    order = ranks.argsort(kind="stable") if len(parts) > 1 else slice(None)
    lengths = [len(part.batch) for part in parts]
    owners = np.arange(len(parts)).repeat(lengths)[order]
    scores = scored[0][1] if len(parts) == 1 else _joined([s for _, s in scored], order)
    starts = np.array([0, *accumulate(lengths)])
    own_rows = np.arange(len(ranks))[order] - starts[owners]
    blame = {}
    for row in np.flatnonzero(scores.alarm).tolist():
        part, own = scored[owners[row]]
        blame[row] = [part.batch.names[j] for j in own.blame[own_rows[row]].tolist() if j >= 0]
    within = np.flatnonzero(scores.episode >= 0)
    inside = zip(
        within.tolist(), owners[within].tolist(), scores.episode[within].tolist(), strict=True
    )
    episodes = {row: episode_id(parts[owner].owner, start) for row, owner, start in inside}
    widths = [own.scores.shape[1] for _, own in scored]
    keys = [part.key for part in parts]
    overflow = [part.overflow for part in parts]
    return replace(
        empty,
        scores=scores,
        blame=blame,
        places=None if assembled else ranks[order],
        times=None if times is None else times[order],
        numbers=own_rows + np.array([part.first_row for part in parts])[owners],
        episodes=episodes,
        keys=Labels(owners, keys) if empty.inputs.schema.key or any(keys) else None,
        overflow=np.array(overflow)[owners] if any(overflow) else None,
        widths=np.array(widths)[owners] if min(widths) < max(widths) else None,
        most_scores=max(*widths, *(part.most_scores for part in parts)),
        parts=tuple(parts),
    )


def _joined(parts: list[Scores], order: Array | slice) -> Scores:
    """Each key has its own columns, so the blame is kept by name instead."""
    figures = {
        entry.name: np.concatenate([getattr(part, entry.name) for part in parts])[order]
        for entry in fields(Scores)
        if entry.name not in ("scores", "blame")
    }
    scores = padded([part.scores for part in parts])[order]
    return Scores(scores=scores, blame=np.empty((len(scores), 0), int), **figures)


class Sink(Protocol):
    """Takes every batch's outputs, even where there are none."""

    def write(self, outputs: Outputs) -> None: ...
