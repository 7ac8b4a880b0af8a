"""The keys and types of what a group stores. `core.stored` says how to declare them."""

import sys

from streampca.core import stored as core
from streampca.core.stored import Count, Lengths, Stored
from streampca.kafka.job import Identity
from streampca.monitor import stored as monitor
from streampca.pipeline import stored as pipeline
from streampca.pipeline.changes import Kind
from streampca.pipeline.schema import Schema

Offsets = dict[int, int]


class Checkpoint(pipeline.Lane, kw_only=True):
    """It has a model only where the group shares one, and once the features are known."""

    model: core.Model | None = None  # type: ignore[assignment]
    settings: Identity
    starts: Offsets
    sampled: Offsets
    covered: Offsets
    final: bool
    resume: Count
    folded: Count = sys.maxsize
    source_id: str | None = None
    names: tuple[str, ...] = ()  # version 1 has these in place of the schema
    schema: Schema | None = None
    absent_rows: dict[str, Count] = {}  # noqa: RUF012

    @property
    def reading(self) -> Schema | None:
        return self.schema or (Schema(self.names) if self.names else None)


class Delta(monitor.Sums, kw_only=True):
    starts: Offsets
    stops: Offsets
    awaited: bool = False
    names: tuple[str, ...] | None = None  # None is the model's
    counters: frozenset[str] = frozenset()
    wishes: tuple[tuple[str, Kind], ...] = ()
    absent: tuple[str, ...] = ()


class SharedLane(Stored):
    """One partition's lane, where the model is the group's."""

    names: tuple[str, ...]
    policy: monitor.Policy
    tracker: monitor.Tracker
    stages: pipeline.Stages


class Published(Stored):
    features: tuple[str, ...]
    arguments: dict[str, bool | int | float | str | None]
    basis: core.Basis

    def lengths(self) -> Lengths:
        return {"d": len(self.basis.var)}
