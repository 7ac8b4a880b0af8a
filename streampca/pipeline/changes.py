"""A change to what a model learns from: a feature joins, retires, or is read another way."""

import logging
from collections.abc import Mapping
from typing import Literal, NamedTuple

from streampca.core.features import listed
from streampca.monitor.tracker import Tracker
from streampca.pipeline.announce import brief
from streampca.pipeline.batch import Batch
from streampca.pipeline.schema import NEW

log = logging.getLogger("streampca")

Kind = Literal["join", "retire", "counter", "gauge"]

FIRST_ROWS = 100
MOST_LATE = 100
MOST_REMEMBERED = 100_000
TEXTS = {
    "start": "features",
    "join": "features that join",
    "retire": "features that are retired",
    "counter": "counters, which are learned as rates",
    "gauge": "gauges, which also fall and are learned as they are",
}


class Change(NamedTuple):
    """It holds from `row` of a batch on, and rests on no later row."""

    row: int
    name: str
    kind: Kind


class News:
    """Logs the changes. What every key of a fleet finds in its first rows is said once."""

    def __init__(self) -> None:
        self._told: set[tuple[str, str]] = set()
        self._late: set[str] = set()

    def tell_of_late(self, batch: Batch) -> None:
        """Names the numeric fields that the first records did not have."""
        schema = batch.inputs.schema
        late = batch.names[len(schema.fields) :]
        names = [name for name in late if name not in self._late and name not in schema.passed_over]
        if names and len(self._late) < MOST_LATE and not schema.series:
            self._late.update(names)
            log.info(f"passed over {brief(names)}: {NEW}")

    def tell(self, changed: Mapping[str, list[str]], tracker: Tracker) -> None:
        """Takes the names of the columns, by the kind of their change."""
        for kind, names in changed.items():
            if tracker.seen <= FIRST_ROWS:
                names = [name for name in names if (kind, name) not in self._told]
                if len(self._told) > MOST_REMEMBERED:
                    self._told.clear()
                self._told.update((kind, name) for name in names)
            if names:
                row = f" from row {tracker.seen:,}" if tracker.seen else ""
                owner = f" in {tracker.episodes.where}" if tracker.episodes.where else ""
                log.info(f"{TEXTS[kind]}{row}{owner}: {listed(names, 60)}")
