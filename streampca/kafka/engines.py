"""A worker's engines, one for each partition that it owns.

The lanes that changed are stored in a compacted topic, in the same transaction as the learned
position, and a new owner of a partition reads them back.
"""

import sys
from collections.abc import Collection, Iterable
from contextlib import closing
from functools import partial

import msgspec

from streampca.core import storage
from streampca.core.storage import State
from streampca.core.threads import suit_width
from streampca.kafka.chunks import StateTopicReader, chunk_count, chunked, latest
from streampca.kafka.client import Cluster, Messages
from streampca.kafka.codec import RecordDecoder
from streampca.kafka.job import Job
from streampca.kafka.limits import Limits
from streampca.kafka.pace import BYTES_A_SECOND, Pace
from streampca.kafka.state import Checkpoint, Offsets
from streampca.pipeline import stored
from streampca.pipeline.batch import Records
from streampca.pipeline.engine import Engine
from streampca.pipeline.events import Ruling
from streampca.pipeline.lane import Lane
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.schema import Schema
from streampca.pipeline.stats import Stats

CLOCK = "clock"  # stored beside the lanes' names


def stored_values(
    cluster: Cluster, topic: str, places: Iterable[int]
) -> dict[tuple[int, str], bytes]:
    """What these partitions of a keys topic hold, by source partition and name."""
    values = {}
    for place, end in cluster.offsets(topic, places, "end").items():
        if end:
            with closing(StateTopicReader(cluster, topic, None, partition=place)) as reader:
                for label, value in latest(reader.read_to_end()).items():
                    partition, _, name = label.partition(":")
                    values[int(partition), name] = value
    return values


class Engines:
    """As it stands, each key has a model to itself, so no leader is involved."""

    def __init__(
        self, job: Job, cluster: Cluster, checkpoint: Checkpoint, sink: Limits, stats: Stats
    ) -> None:
        self.job = job
        self.stats = stats
        schema = checkpoint.schema
        # Which rows a record closes depends on the order and the timing of the others. A replay
        # could not repeat that, so the state is stored with every commit.
        self.replays = not (schema and (schema.series or job.has_one_reader(schema)))
        self.pace = Pace(job.clock, BYTES_A_SECOND if self.replays else 10 * BYTES_A_SECOND)
        self.engines: dict[int, Engine] = {}
        self._cluster = cluster
        self._sink = sink
        self._topic = job.topic("keys")
        self._places = cluster.partitions(self._topic)
        self._chunks: dict[tuple[int, str], int] = {}  # how many each stored value has
        self.decoder = self._new_decoder(checkpoint)

    def _new_decoder(self, checkpoint: Checkpoint) -> RecordDecoder:
        schema = checkpoint.schema
        if schema and checkpoint.lane:
            names = checkpoint.lane.features
            schema = msgspec.structs.replace(schema, fields=names)
            suit_width(checkpoint.lane.model.learner.width)
        elif schema:
            suit_width(len(schema.fields))
        return RecordDecoder(self.job.blueprint.selection(schema), self.job.properties, self._sink)

    def own(self, partitions: list[int]) -> None:
        """Reads back what is stored for these partitions."""
        self.engines = {
            partition: Engine(self._new_lane, self.job.settings, self._where(partition))
            for partition in partitions
        }
        self.stats.lanes = self.lanes
        places = {partition % self._places for partition in partitions}
        for (partition, name), value in stored_values(self._cluster, self._topic, places).items():
            if engine := self.engines.get(partition):
                self._chunks[partition, name] = chunk_count(value)
                if name == CLOCK:
                    storage.loads(value, self._topic, stored.Clock, engine.clock.restore)
                else:
                    engine.keep(name, self._stored_lane(value, self.decoder.selection.schema))
        self.stats.board.take_over(e for engine in self.engines.values() for e in engine.ongoing())

    def lanes(self) -> list[Lane]:
        """Another thread may ask, so each engine's are copied at once."""
        return [lane for engine in self.engines.values() for lane in list(engine.lanes.values())]

    def _where(self, partition: int) -> str:
        is_whole_topic = self.job.has_one_reader(self.decoder.selection.schema)
        return "" if is_whole_topic else f"partition {partition}"

    def _new_lane(self, name: str, schema: Schema) -> Lane:
        return self.job.blueprint.lane(name, schema, self.stats.tally)

    def _stored_lane(self, value: bytes, schema: Schema) -> Lane:
        return storage.loads(value, self._topic, stored.Lane, partial(self._restored, schema))

    def _restored(self, schema: Schema, state: stored.Lane) -> Lane:
        parts = self.job.restored(state), state.stages, schema, self.stats.tally
        lane = self.job.blueprint.wrapped(*parts, same_input=True)
        lane.drop_ignored()
        return lane

    def adopt(self, checkpoint: Checkpoint) -> None:
        """Takes a checkpoint that came after the warm-up."""

    @property
    def round_records(self) -> int:
        """The most records to take in the next round."""
        return sys.maxsize

    def step(self, partition: int, records: Records, learn: bool) -> Outputs:
        """Takes the next records of one partition's engine."""
        return self.engines[partition].step(self.decoder.decode(records))

    def settle(self) -> list[Outputs]:
        """The source has nothing more for now, so the open rows that are ready need not wait."""
        if not self.decoder.selection.schema.series:
            return []
        inputs = self.decoder.decode(Records.joined([])).inputs
        return [engine.settle(inputs, ended=False) for engine in self.engines.values()]

    def judge(self, rulings: Collection[Ruling]) -> list[Outputs]:
        """Follows the verdicts on these engines' episodes, where it has not done so before."""
        inputs = self.decoder.decode(Records.joined([])).inputs
        self.pace.hurry()
        return [engine.judge(rulings, inputs) for engine in self.engines.values()]

    @property
    def have_changed(self) -> bool:
        return any(engine.changed for engine in self.engines.values())

    @property
    def is_due(self) -> bool:
        """Whether it is time to store what has been learned."""
        return self.pace.ready

    def store(self, starts: Offsets, stops: Offsets) -> list[Messages]:
        """The state that covers the records from `starts` up to `stops`."""
        messages = self._messages(starts, stops)
        self.pace.spend(sum(len(value or b"") for each in messages for value in each.values))
        return messages

    def _messages(self, starts: Offsets, stops: Offsets) -> list[Messages]:
        messages = []
        for partition, engine in self.engines.items():
            for name in sorted(engine.changed):
                lane = engine.lanes.get(name)
                messages.append(self._replaced(partition, name, lane.state() if lane else None))
            if engine.changed and engine.clock.has_started:
                messages.append(self._replaced(partition, CLOCK, engine.clock.state()))
            engine.changed.clear()
        return [each for each in messages if each.values]

    def _replaced(self, partition: int, name: str, state: State | None) -> Messages:
        """With no state, the stored value is deleted."""
        value = storage.dumps(state) if state else b""
        before = self._chunks.pop((partition, name), 0)
        if value:
            self._chunks[partition, name] = chunk_count(value)
        return chunked(self._topic, f"{partition}:{name}", value, partition % self._places, before)
