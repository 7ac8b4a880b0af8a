"""Verdicts for a group. Each is kept in the checkpoint's topic, so every later owner sees it."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import msgspec

from streampca.core.errors import DataError
from streampca.kafka.address import Address, reach
from streampca.kafka.chunks import chunked
from streampca.kafka.client import PATIENT_SECONDS, ROUND_RECORDS, Cluster, RetriableError
from streampca.monitor.episodes import Verdict
from streampca.pipeline.events import Ruling

PREFIX = "verdict:"
GLANCE_SECONDS = 0.1


def rulings(values: Mapping[str, bytes]) -> dict[str, Ruling]:
    """The verdicts among the values of a checkpoint's topic."""
    found = (value for name, value in values.items() if name.startswith(PREFIX))
    decoded = (msgspec.json.decode(value, type=Ruling) for value in found)
    return {ruling.episode: ruling for ruling in decoded}


def send(
    group: Address, client: str, properties: Mapping[str, str], episode: str, verdict: Verdict
) -> None:
    events = Address(group.servers, f"{group.topic}.episodes")
    with closing(reach(events, client, properties, must_exist=True)) as cluster:
        store(cluster, group.topic, episode, verdict)


def store(cluster: Cluster, name: str, episode: str, verdict: Verdict) -> None:
    event = _latest_event(cluster, f"{name}.episodes", episode)
    value = msgspec.json.encode(Ruling(episode, verdict, event["start"]))
    with closing(cluster.producer(None)) as producer:
        producer.send(chunked(f"{name}.checkpoint", PREFIX + episode, value))
        producer.flush()


def _latest_event(cluster: Cluster, topic: str, episode: str) -> dict[str, Any]:
    at, end = (cluster.offsets(topic, [0], edge)[0] for edge in ("start", "stable"))
    found: dict[bytes | None, bytes | None] = {}
    idle = 0.0
    with closing(cluster.consumer(topic, None)) as consumer:
        consumer.seek({0: at})
        while consumer.positions().get(0, at) < end:
            records = consumer.poll(GLANCE_SECONDS, ROUND_RECORDS)
            found.update(zip(records.keys, records.values, strict=True))
            idle = 0.0 if records else idle + GLANCE_SECONDS
            if idle > PATIENT_SECONDS:
                raise RetriableError(f"{topic} cannot be read")
    if not (value := found.get(episode.encode(errors="surrogateescape"))):
        raise DataError(f"{topic} has no episode {episode}: an id is an event's \"episode\"")
    event: dict[str, Any] = msgspec.json.decode(value)
    return event
