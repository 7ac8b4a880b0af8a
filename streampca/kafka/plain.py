"""Kafka at only one end of a run. There is no group, no transaction and no commit."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from streampca.kafka import codec, topics
from streampca.kafka.address import Address, reach
from streampca.kafka.client import (
    ROUND_RECORDS,
    ROUND_SECONDS,
    Cluster,
    ClusterError,
    Producer,
    RetriableError,
    Topic,
)
from streampca.kafka.limits import Limits
from streampca.kafka.origin import CHECK_SECONDS, existing_id
from streampca.kafka.properties import read_properties
from streampca.kafka.worker import pause_after
from streampca.pipeline.batch import Batch, Records
from streampca.pipeline.gather import SAMPLE_RECORDS, Gathering
from streampca.pipeline.outputs import Outputs, Sink
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

NEW_PARTITIONS_SECONDS = 10


class Source:
    """Reads a topic from its beginning, like a console consumer."""

    def __init__(
        self, address: Address, selection: Selection, stats: Stats, stop: threading.Event
    ) -> None:
        settings, self.topic = selection.settings, address.topic
        self.selection, self.stats, self.stop = selection, stats, stop
        self.properties = read_properties(settings)
        self.cluster: Cluster = reach(address, settings.client, self.properties, must_exist=True)
        self.id = existing_id(self.cluster, self.topic)
        self.positions = self._firsts()
        self.ends = None
        if settings.until_end:
            self.ends = self.cluster.offsets(self.topic, self.positions, "end")
        self.decoder: codec.RecordDecoder | None = None

    def _firsts(self) -> dict[int, int]:
        return self.cluster.offsets(self.topic, range(self.cluster.partitions(self.topic)), "start")

    def _check_topic(self) -> None:
        if existing_id(self.cluster, self.topic) != self.id:
            raise ClusterError(
                f"{self.topic} was deleted and made anew: run again to read it from its beginning"
            )

    def _done(self, positions: dict[int, int]) -> bool:
        return self.stop.is_set() or (
            self.ends is not None and all(positions[p] >= end for p, end in self.ends.items())
        )

    def __iter__(self) -> Iterator[Batch | None]:
        failures = 0
        with closing(self.cluster):
            while not self._done(self.positions):
                try:
                    for batch in self._read():
                        failures *= batch is None
                        yield batch
                except RetriableError as error:
                    pause_after(error, failures, self.stats, self.stop)
                    failures += 1

    def _read(self) -> Iterator[Batch | None]:
        """Until done, or until there are new partitions."""
        self._check_topic()
        for partition, first in self._firsts().items():
            if self.positions.setdefault(partition, first) < first:
                raise ClusterError(f"records of {self.topic} expired before they were read")
        with closing(self.cluster.consumer(self.topic, None)) as consumer:
            consumer.seek(self.positions)
            parts: list[Records] = []
            gathering = Gathering(time.monotonic)
            now = looked = checked = time.monotonic()
            while not self._done(self.positions):
                wait = max(now + ROUND_SECONDS - time.monotonic(), 0)
                parts += filter(None, [consumer.poll(wait, ROUND_RECORDS)])
                reached, now = self.positions | consumer.positions(), time.monotonic()
                is_gathered = self.decoder or gathering.is_over(sum(map(len, parts)))
                if parts and not (is_gathered or self._done(reached)):
                    continue
                if reached != self.positions or now - checked > CHECK_SECONDS:
                    self._check_topic()
                    checked = now
                batch = self._decode(Records.joined(parts)) if parts else None
                parts, self.positions = [], reached
                self.stats.lag = sum(max(end - reached[p], 0) for p, end in consumer.ends().items())
                yield batch
                if now - looked > NEW_PARTITIONS_SECONDS:
                    looked = now
                    if self.cluster.partitions(self.topic) > len(self.positions):
                        return

    def _decode(self, records: Records) -> Batch:
        decoder = self.decoder
        if not (decoder and self.selection.names):
            decoder = codec.RecordDecoder(self.selection, self.properties)
            decoder.settle(records[:SAMPLE_RECORDS])
        self.decoder = decoder
        return decoder.decode(records).located(origin=self.topic)


class _TopicSink(NamedTuple):
    producer: Producer
    topic: str
    limits: Limits

    def write(self, outputs: Outputs) -> None:
        if len(outputs):
            self.producer.send(codec.outputs(self.topic, 1, outputs, self.limits))


@contextmanager
def open_sink(address: Address, settings: Settings) -> Iterator[Sink]:
    cluster = reach(address, settings.client, read_properties(settings), must_exist=False)
    with closing(cluster):
        if not cluster.partitions(address.topic):
            topics.create(cluster, [topics.Wish(Topic(address.topic, 1, {}), {})])
        limits = Limits.of(cluster, address.topic)
        if limits.needs_key:
            raise ClusterError(
                f"{address.topic} has cleanup.policy=compact, and a file's records have no keys"
            )
        with closing(cluster.producer(None, limits.batch_bytes)) as producer:
            yield _TopicSink(producer, address.topic, limits)
            producer.flush()
