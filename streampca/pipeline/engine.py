"""The one engine behind files, pipes and Kafka: batches in, outputs out, a lane for each key."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from streampca.core.features import Features
from streampca.core.threads import suit_width
from streampca.monitor.episodes import Stamps
from streampca.monitor.scores import Scores
from streampca.monitor.stream import Stream
from streampca.pipeline.batch import Batch
from streampca.pipeline.outputs import Outputs, Sink

log = logging.getLogger("streampca")

# Records with no key, and keys past the limit, share the lane of this name.
OTHERS = "others"


class Lane:
    """One key's way through the engine."""

    def __init__(self, stream: Stream[Any]) -> None:
        self.stream = stream

    def step(self, batch: Batch) -> Scores:
        model = self.stream.trainer.model
        if not model.started:
            model.start(Features(len(batch.names), batch.names))
        elif not model.features.names:
            model.rename(Features(len(batch.names), batch.names))
        return self._score(batch)

    def _score(self, batch: Batch) -> Scores:
        inputs = batch.inputs
        positions = inputs.positions[batch.places]
        return self.stream.run(batch.rows, Stamps(batch.times, positions, inputs.unit))


class Engine:
    """Holds the lanes by name, and knows which have changed since they were last stored."""

    def __init__(self, new_lane: Callable[[], Lane], most_keys: int = 1) -> None:
        self.lanes: dict[str, Lane] = {}
        self.changed: set[str] = set()
        self._new_lane = new_lane
        self._most_keys = most_keys

    def step(self, batch: Batch) -> Outputs:
        if not len(batch):
            return Outputs.none(batch)
        if batch.keys is None:
            return Outputs.of(batch, self._lane(None).step(batch))
        groups = batch.keys.groups()
        return Outputs.gathered(batch, [(r, self._lane(k).step(batch.take(r))) for k, r in groups])
