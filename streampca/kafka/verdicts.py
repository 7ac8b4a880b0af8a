"""Verdicts for a group. Each is kept in the checkpoint's topic, so every later owner sees it."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import msgspec

from streampca.core import storage
from streampca.kafka import stored
from streampca.kafka.address import Address, reach_group
from streampca.kafka.chunks import chunked
from streampca.kafka.client import Cluster
from streampca.kafka.engines import stored_values
from streampca.kafka.group import stored_checkpoint
from streampca.monitor.episodes import Verdict
from streampca.monitor.stream import LocalStream, Stream
from streampca.monitor.tracker import Tracker
from streampca.pipeline import stored as pipeline
from streampca.pipeline.engine import OTHERS, lane_name
from streampca.pipeline.events import Ruling, owner_of
from streampca.pipeline.verdicts import judge

PREFIX = "verdict:"


def rulings(values: Mapping[str, bytes]) -> dict[str, Ruling]:
    """The verdicts among the values of a checkpoint's topic, by episode."""
    found = (value for name, value in values.items() if name.startswith(PREFIX))
    decoded = (msgspec.json.decode(value, type=Ruling) for value in found)
    return {ruling.episode: ruling for ruling in decoded}


def send(
    group: Address, client: str, properties: Mapping[str, str], id: str, verdict: Verdict
) -> None:
    with closing(reach_group(group, "keys", client, properties)) as cluster:
        store(cluster, group.topic, id, verdict)


def store(cluster: Cluster, name: str, id: str, verdict: Verdict) -> None:
    """Tries the verdict on a copy of the stored monitor first, so that a refusal shows here."""
    owner = owner_of(id)
    value = msgspec.json.encode(judge(_streams(cluster, name, owner), owner, id, verdict))
    with closing(cluster.producer(None)) as producer:
        producer.send(chunked(f"{name}.checkpoint", PREFIX + id, value))
        producer.flush()


def _streams(cluster: Cluster, name: str, owner: str) -> Iterator[Stream[Any]]:
    """The stored monitors of a key or a partition."""
    topic = f"{name}.keys"
    values = stored_values(cluster, topic, range(cluster.partitions(topic)))
    checkpoint = stored_checkpoint(cluster, name)
    for (partition, lane), value in values.items():
        is_keyless = lane == OTHERS and owner in ("", f"partition-{partition}")
        if not (is_keyless or lane == lane_name(owner)):
            continue
        if checkpoint and checkpoint.model:  # the basis is shared
            group = LocalStream.restore(checkpoint)
            own = storage.loads(value, topic, stored.SharedLane, lambda state: state)
            tracker = Tracker(group.policy, group.tracker.tally)
            tracker.restore(own.tracker, own.names)
            yield Stream(tracker, group.trainer)
        else:
            yield storage.loads(value, topic, pipeline.Lane, LocalStream.restore)
