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
from streampca.pipeline.labels import Labels


class Scored(NamedTuple):
    """Some rows of one key, in the columns of its model. A fit gives no scores."""

    batch: Batch
    scores: Scores | None = None
    key: str | None = None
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
    scores: Scores
    blame: dict[int, list[str]] = field(default_factory=dict)  # by alarmed row
    places: Array | None = None  # of each row's record among the inputs
    times: Array | None = None  # of assembled rows, which have no one record
    keys: Labels | None = None
    overflow: Array | None = None
    widths: Array | None = None  # each row's number of scores, where their models differ
    most_scores: int = 0  # that a row of any key is likely to have
    parts: tuple[Scored, ...] = ()  # the same rows by key, with their readings

    def __len__(self) -> int:
        return len(self.scores.alarm)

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
        scored = [(part, part.scores) for part in parts if part.scores]
        if not scored:
            return cls(batch.inputs, counts, rejects, Scores.none(0))
        return _in_order(cls(batch.inputs, counts, rejects, Scores.none(0)), scored)


def _in_order(empty: Outputs, scored: list[tuple[Scored, Scores]]) -> Outputs:
    """Rows go in the order of their records, and assembled rows in that of their times."""
    parts = [part for part, _ in scored]
    assembled = parts[0].batch.places is None
    ranks = np.concatenate([p.batch.times if assembled else p.batch.places for p in parts])
    order = ranks.argsort(kind="stable") if len(parts) > 1 else slice(None)
    lengths = [len(part.batch) for part in parts]
    owners = np.arange(len(parts)).repeat(lengths)[order]
    scores = scored[0][1] if len(parts) == 1 else _joined([s for _, s in scored], order)
    blame = {}
    starts = [0, *accumulate(lengths)]
    sources = np.arange(len(ranks))[order]
    for row in np.flatnonzero(scores.alarm).tolist():
        part, own = scored[owners[row]]
        columns = own.blame[sources[row] - starts[owners[row]]].tolist()
        blame[row] = [part.batch.names[column] for column in columns if column >= 0]
    widths = [own.scores.shape[1] for _, own in scored]
    keys = [part.key for part in parts]
    overflow = [part.overflow for part in parts]
    return replace(
        empty,
        scores=scores,
        blame=blame,
        places=None if assembled else ranks[order],
        times=ranks[order] if assembled else None,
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
