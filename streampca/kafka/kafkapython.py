"""The client interface on kafka-python."""

import logging.handlers
import re
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import kafka
from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.record.default_records import DefaultRecordBatch

from streampca.core.errors import SettingError
from streampca.kafka.client import (
    BATCH_BYTES,
    PATIENT_SECONDS,
    TIMEOUT_SECONDS,
    ClusterError,
    Commit,
    Edge,
    Messages,
    RetriableError,
    Topic,
    classified,
)
from streampca.kafka.deadline import transaction_seconds, within
from streampca.pipeline.batch import Records

KINDS = kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer
CONSUMER = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    "partition_assignment_strategy": (RangePartitionAssignor,),
    "heartbeat_interval_ms": 1000,
    "retry_backoff_ms": 10,  # offsets that were just committed are unreadable for a moment
    "fetch_max_wait_ms": 50,
    "metadata_max_age_ms": 10_000,  # to notice added partitions
    "metrics_enabled": False,
}
PRODUCER = {
    "linger_ms": 5,
    "retry_backoff_ms": 10,
    "metrics_enabled": False,
}
# Otherwise a property's name here is librdkafka's with underscores for dots.
RENAMED = {
    "sasl_mechanisms": "sasl_mechanism",
    "sasl_username": "sasl_plain_username",
    "sasl_password": "sasl_plain_password",
    "ssl_ca_location": "ssl_cafile",
    "ssl_certificate_location": "ssl_certfile",
    "ssl_key_location": "ssl_keyfile",
    "ssl_key_password": "ssl_password",
}
PARTS = [
    attrgetter(name) for name in ("partition", "offset", "timestamp", "key", "value", "headers")
]


class _LenientBytes(bytearray):
    """Bytes whose slices decode as in Java's client, which replaces what is not UTF-8."""

    def __getitem__(self, place: Any) -> Any:
        part = super().__getitem__(place)
        return _LenientBytes(part) if isinstance(place, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _read_record(batch: Any, read: Any = DefaultRecordBatch._read_msg) -> Any:
    """3.0.13 calls a whole batch corrupt if the name of one header is not UTF-8."""
    try:
        return read(batch)
    except UnicodeDecodeError:
        batch._buffer = _LenientBytes(batch._buffer)
        return read(batch)


DefaultRecordBatch._read_msg = _read_record


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        # One error may be wrapped in another, or in its text.
        names = " ".join(re.findall(r"\w+Error\b", f"{type(error).__name__} {error!r}"))
        raise classified(names, " ".join(str(error).split())) from None


def _name(given: str) -> str:
    plain = given.replace(".", "_")
    return RENAMED.get(plain, plain)


def understood(properties: Mapping[str, str]) -> dict[str, str]:
    """Picks the properties that this client has, from those meant for the other."""
    known = kafka.KafkaAdminClient.DEFAULT_CONFIG
    return {name: value for name, value in properties.items() if _name(name) in known}


def _converted(properties: Mapping[str, str]) -> dict[str, Any]:
    known = {name: value for kind in KINDS for name, value in kind.DEFAULT_CONFIG.items()}
    config: dict[str, Any] = {}
    for given, text in properties.items():
        name = _name(given)
        if name not in known:
            raise SettingError(f"kafka-python has no property {given!r}")
        if isinstance(known[name], bool):
            config[name] = text.lower() == "true"
        elif isinstance(known[name], int | float) and text.isdigit():
            config[name] = int(text)
        else:
            config[name] = text.upper() if name in ("security_protocol", "sasl_mechanism") else text
    return config


def _filled(headers: list[tuple[str, bytes | None]]) -> list[tuple[str, bytes]]:
    """It reads a header whose value is null, and cannot write one."""
    return [(name, value or b"") for name, value in headers]


class Cluster:
    def __init__(self, servers: str, properties: Mapping[str, str]) -> None:
        self.config = {"bootstrap_servers": servers, "bootstrap_timeout_ms": 1000 * TIMEOUT_SECONDS}
        self.config |= {"reconnect_backoff_max_ms": 1000} | _converted(properties)
        # Whatever keeps it from connecting, it raises a timeout. Only its log has the cause.
        logger, heard = logging.getLogger("kafka"), logging.handlers.BufferingHandler(1000)
        logger.addHandler(heard)
        try:
            self.admin = self._make(kafka.KafkaAdminClient, {})
        except RetriableError:
            causes = [record.getMessage() for record in heard.buffer]
            if cause := next(
                (text for text in causes if "Authenticat" in text or "[SSL" in text), None
            ):
                raise ClusterError(cause) from None
            if "sasl_mechanism" in self.config and any("disconnected" in text for text in causes):
                raise RetriableError(
                    "the broker hangs up, as it does when authentication fails"
                ) from None
            raise
        finally:
            logger.removeHandler(heard)

    def _make(self, kind: Any, own: Mapping[str, Any]) -> Any:
        given = {name: value for name, value in self.config.items() if name in kind.DEFAULT_CONFIG}
        with translated():
            client = kind(**{**own, **given})
        # 3.0.13 takes allow_auto_create_topics and never passes it on.
        metadata = client._metadata if kind is kafka.KafkaProducer else client._manager.cluster
        metadata.config["allow_auto_create_topics"] = False
        return client

    def identity(self) -> str:
        with translated():
            return str(self.admin.describe_cluster()["cluster_id"])

    def partitions(self, topic: str) -> int:
        return len(self._described(topic).get("partitions", ()))

    def topic_id(self, topic: str) -> str | None:
        found = self._described(topic)
        return uuid.UUID(str(found.get("topic_id") or "0" * 32)).hex if found else None

    def replicas(self, topic: str) -> int:
        partitions = self._described(topic).get("partitions", ())
        return min((len(each["replica_nodes"]) for each in partitions), default=-1)

    def _described(self, topic: str) -> dict[str, Any]:
        with translated(), suppress(errors.UnknownTopicOrPartitionError):
            (found,) = self.admin.describe_topics([topic])
            if found["error_code"]:
                raise errors.for_code(found["error_code"])(topic)
            return dict(found)
        return {}

    def create(self, topics: Sequence[Topic]) -> None:
        new = {
            name: {"num_partitions": count, "replication_factor": replicas, "configs": dict(config)}
            for name, count, config, replicas in topics
        }
        with translated():
            for answer in self.admin.create_topics(new, raise_errors=False)["topics"]:
                if answer["error_code"] not in (0, errors.TopicAlreadyExistsError.errno):
                    raise errors.for_code(answer["error_code"])(answer["error_message"])

    def topic_config(self, topic: str) -> dict[str, str]:
        asked = [ConfigResource("TOPIC", topic)]
        with translated():
            found = self.admin.describe_configs(asked, config_filter="all")["topic"][topic]
        if not found:  # the client drops the error
            raise ClusterError(f"the settings of {topic} cannot be read")
        return {name: entry["value"] for name, entry in found.items()}

    def offsets(self, topic: str, partitions: Iterable[int], edge: Edge) -> dict[int, int]:
        spec = kafka.OffsetSpec.EARLIEST if edge == "start" else kafka.OffsetSpec.LATEST
        levels = kafka.IsolationLevel
        level = levels.READ_COMMITTED if edge == "stable" else levels.READ_UNCOMMITTED
        asked = {TopicPartition(topic, partition): spec for partition in partitions}
        with translated():
            found = self.admin.list_partition_offsets(asked, level, 1000 * TIMEOUT_SECONDS)
        return {place.partition: answer.offset for place, answer in found.items()}

    def delete_before(self, topic: str, offset: int) -> None:
        with translated():
            self.admin.delete_records({TopicPartition(topic, 0): offset})

    def consumer(self, topic: str, group: str | None) -> "Consumer":
        return Consumer(topic, self._make(kafka.KafkaConsumer, CONSUMER | {"group_id": group}))

    def producer(self, transactional_id: str | None, batch_bytes: int = BATCH_BYTES) -> "Producer":
        own = {"transactional_id": transactional_id, "batch_size": min(batch_bytes, 2**18)}
        client = self._make(kafka.KafkaProducer, PRODUCER | own)
        return Producer(client, bool(transactional_id))

    def close(self) -> None:
        self.admin.close()


class Consumer(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, topic: str, client: Any) -> None:
        self.topic, self.client, self.joined, self.changes = topic, client, False, 0
        self.owned: list[int] = []
        self.membership: Any = None

    def join(self) -> None:
        self.joined = True
        self.client.subscribe([self.topic], listener=self)

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        places = list(assigned)
        self.membership = self.client.group_metadata()
        self.client.pause(*places)  # until `seek`
        for place in places:
            self.client.seek(place, 0)
        self.owned, self.changes = sorted(place.partition for place in places), self.changes + 1

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self.owned, self.membership, self.changes = [], None, self.changes + 1
        # 3.0.13 never finishes a rejoin that new metadata began if a poll times out midway.
        self.client._coordinator.request_rejoin()

    on_partitions_lost = on_partitions_revoked

    def _places(self, partitions: Iterable[int]) -> list[Any]:
        return [TopicPartition(self.topic, partition) for partition in partitions]

    def seek(self, offsets: Mapping[int, int]) -> None:
        with translated():
            if not self.joined:
                self.owned = sorted(offsets)
                self.client.assign(self._places(offsets))
            for place in self._places(offsets):
                self.client.seek(place, offsets[place.partition])
                self.client.resume(place)

    def pause(self, partitions: Collection[int]) -> None:
        with translated():
            self.client.pause(*self._places(partitions))
            self.client.resume(*self._places(p for p in self.owned if p not in partitions))

    def poll(self, seconds: float, most: int) -> Records:
        with translated():
            polled = self.client.poll(max(1000 * seconds, 1), most)
            # 3.0.13 drops a join that completes between two polls, and makes the group start over.
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while self.joined and self.membership is None and time.monotonic() < deadline:
                polled = self.client.poll(100, most)
        records = list(chain.from_iterable(polled.values()))
        return Records(*(list(map(part, records)) for part in PARTS))

    def positions(self) -> dict[int, int]:
        with translated():
            found = {p.partition: self.client.position(p, 100) for p in self._places(self.owned)}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def ends(self) -> dict[int, int]:
        with translated():
            found = {p.partition: self.client.highwater(p) for p in self._places(self.owned)}
        return {partition: end for partition, end in found.items() if end is not None}

    def committed(
        self, partitions: Iterable[int], seconds: float = PATIENT_SECONDS
    ) -> dict[int, Commit]:
        with translated():
            found = {
                place.partition: self.client.committed(place, True, 1000 * seconds)
                for place in self._places(partitions)
            }
        return {
            p: Commit(commit.offset, commit.metadata or "") for p, commit in found.items() if commit
        }

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self.client.close(autocommit=False, timeout_ms=1000 * TIMEOUT_SECONDS)


class Producer:
    def __init__(self, client: Any, transactional: bool) -> None:
        self.client, self.open, self.transactional = client, False, transactional
        self.sent: list[Any] = []
        # Its transactional calls take no timeout, and can hang on a broker that has left.
        self.patience = transaction_seconds(client.config["transaction_timeout_ms"])
        if transactional:
            with translated():
                client.init_transactions()

    def send(self, messages: Messages) -> None:
        send, topic = self.client.send, messages.topic
        with translated():
            self.sent += [
                send(
                    topic,
                    value,
                    key,
                    headers and _filled(headers),
                    None if partition < 0 else partition,
                    timestamp or None,
                )
                for value, key, headers, timestamp, partition in zip(*messages[1:], strict=True)
            ]
        if not self.transactional:  # it has no bound of its own on what waits to be sent
            self.flush()

    def flush(self) -> None:
        with translated():
            self.client.flush(self.patience if self.transactional else PATIENT_SECONDS)
            sent, self.sent = self.sent, []
            for future in sent:
                if future.exception:
                    raise future.exception

    def begin(self) -> None:
        with translated():
            self.client.begin_transaction()
        self.open = True

    def commit(self, topic: str, offsets: Mapping[int, Commit], membership: Any) -> None:
        # As confluent-kafka writes it. Without the NUL, that client reads on past the end.
        places = {
            TopicPartition(topic, partition): OffsetAndMetadata(offset, f"{metadata}\0")
            for partition, (offset, metadata) in offsets.items()
        }
        self.flush()
        with translated():
            within(self.patience, self.client.send_offsets_to_transaction, places, membership)
            within(self.patience, self.client.commit_transaction)
        self.open = False

    def close(self) -> None:
        with suppress(errors.KafkaError, RetriableError):
            if self.open:
                within(TIMEOUT_SECONDS, self.client.abort_transaction)
        with suppress(errors.KafkaError):
            self.client.close(timeout=0)
