"""The client interface on confluent-kafka (librdkafka)."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any

import confluent_kafka as ck
import confluent_kafka.admin
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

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
    causes,
    classified,
)
from streampca.kafka.deadline import transaction_seconds, within
from streampca.pipeline.batch import Records

log = logging.getLogger("librdkafka")
admin: Any = confluent_kafka.admin  # its annotations are incomplete

CONSUMER = {
    "group.protocol": "classic",  # the other one takes neither the assignor nor the timeouts
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "partition.assignment.strategy": "range",
    "heartbeat.interval.ms": 1000,
    "retry.backoff.ms": 10,  # offsets that were just committed are unreadable for a moment
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,  # the default of a second starves a fast reader
    "queued.max.messages.kbytes": 65536,
    "topic.metadata.refresh.interval.ms": 10_000,  # to notice added partitions
}
PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # Java's
    "queue.buffering.max.kbytes": 131072,
    "retry.backoff.ms": 10,  # each transaction first waits out the markers of the last
}
# The client may go on to log while its own error is pending. Python then raises a SystemError from
# that error, or in its place (confluent-kafka's issue 1708).
CLIENT_ERRORS = KafkaException, SystemError


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except CLIENT_ERRORS as exception:
        original = next((e for e in causes(exception) if isinstance(e, KafkaException)), None)
        if original is None:
            raise RetriableError(f"the Kafka client failed: {exception}") from None
        error = original.args[0]
        if error.code() == KafkaError._INVALID_ARG:
            raise SettingError(f"Kafka client: {error.str()}") from None
        raise classified(error.name(), error.str()) from None
    except TimeoutError:
        raise RetriableError("the broker did not answer in time") from None


def _headers(messages: list[Message]) -> list[Any]:
    """The client gives none of a record's headers if the name of one is not UTF-8.

    No message is asked twice: the second answer has a null in it, which crashes the interpreter.
    """
    found: list[Any] = []
    unasked = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(unasked)
        except (SystemError, UnicodeDecodeError):
            found.append([("streampca.headers_dropped", b"the name of one is not UTF-8")])
    return found


class Cluster:
    def __init__(self, servers: str, properties: Mapping[str, str]) -> None:
        # Each kind of client ignores the others' properties.
        self.config: dict[str, Any] = {"bootstrap.servers": servers, "logger": log, **properties}
        # Otherwise asking whether a topic exists creates it, with the broker's default retention.
        self.config["allow.auto.create.topics"] = False
        self.heard: list[KafkaError] = []
        with _translated():
            self.admin = admin.AdminClient({**self.config, "error_cb": self.heard.append})

    def _metadata(self, topic: str | None) -> Any:
        try:
            with _translated():
                return self.admin.list_topics(topic, timeout=TIMEOUT_SECONDS)
        except RetriableError:
            with _translated():
                self.admin.poll(0)  # the cause comes by callback
            heard = [error for error in self.heard if error.code() != KafkaError._ALL_BROKERS_DOWN]
            self.heard.clear()
            if not heard:
                raise
            refused = heard[-1].code() in (KafkaError._AUTHENTICATION, KafkaError._SSL)
            raise (ClusterError if refused else RetriableError)(heard[-1].str()) from None

    def identity(self) -> str:
        return str(self._metadata(None).cluster_id)

    def partitions(self, topic: str) -> int:
        return len(self._described(topic))

    def topic_id(self, topic: str) -> str | None:
        with _translated():
            asked = ck.TopicCollection([topic])
            answer = self.admin.describe_topics(asked, request_timeout=TIMEOUT_SECONDS)[topic]
            error = answer.exception(PATIENT_SECONDS)
            if error and error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            id = answer.result().topic_id
        halves = id.get_most_significant_bits(), id.get_least_significant_bits()
        return "".join(f"{half % 2**64:016x}" for half in halves)

    def replicas(self, topic: str) -> int:
        return min((len(partition.replicas) for partition in self._described(topic)), default=-1)

    def _described(self, topic: str) -> list[Any]:
        found = self._metadata(topic).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            with _translated():
                raise KafkaException(found.error)
        return list(found.partitions.values())

    def create(self, topics: Sequence[Topic]) -> None:
        new = [
            admin.NewTopic(t.name, t.partitions, t.replicas, config=dict(t.config)) for t in topics
        ]
        with _translated():
            for answer in self.admin.create_topics(new).values():
                error = answer.exception(PATIENT_SECONDS)
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error

    def topic_config(self, topic: str) -> dict[str, str]:
        with _translated():
            (answer,) = self.admin.describe_configs([admin.ConfigResource("topic", topic)]).values()
            return {name: entry.value for name, entry in answer.result(TIMEOUT_SECONDS).items()}

    def offsets(self, topic: str, partitions: Iterable[int], edge: Edge) -> dict[int, int]:
        spec = admin.OffsetSpec.earliest() if edge == "start" else admin.OffsetSpec.latest()
        levels = ck.IsolationLevel
        level = levels.READ_COMMITTED if edge == "stable" else levels.READ_UNCOMMITTED
        asked = {TopicPartition(topic, partition): spec for partition in partitions}
        with _translated():
            answers = self.admin.list_offsets(
                asked, isolation_level=level, request_timeout=TIMEOUT_SECONDS
            )
            return {
                place.partition: answer.result(PATIENT_SECONDS).offset
                for place, answer in answers.items()
            }

    def delete_before(self, topic: str, offset: int) -> None:
        with _translated():
            for answer in self.admin.delete_records([TopicPartition(topic, 0, offset)]).values():
                answer.result(TIMEOUT_SECONDS)

    def consumer(self, topic: str, group: str | None) -> "Consumer":
        # The client insists on a group's name, even where it will never join.
        return Consumer(topic, {**CONSUMER, **self.config, "group.id": group or "streampca"})

    def producer(self, transactional_id: str | None, batch_bytes: int = BATCH_BYTES) -> "Producer":
        return Producer({**PRODUCER, "batch.size": batch_bytes, **self.config}, transactional_id)

    def close(self) -> None:
        with suppress(*CLIENT_ERRORS):
            self.admin.poll(0)


class Consumer:
    def __init__(self, topic: str, config: dict[str, Any]) -> None:
        self.topic, self.joined, self.changes = topic, False, 0
        self.owned: list[int] = []
        self.membership: Any = None
        self.unplaced = self.closing = False
        with _translated():
            self.client = ck.Consumer(config)

    def join(self) -> None:
        def assigned(client: Any, places: list[Any]) -> None:
            if self.closing:
                return
            # They wait at their ends until `seek`. These must be numbers: librdkafka looks up
            # OFFSET_END in the background, and a late answer undoes the seek and skips records.
            try:
                ends = {
                    p.partition: client.get_watermark_offsets(p, TIMEOUT_SECONDS)[1] for p in places
                }
            except (KafkaException, TypeError):  # too new to be known yet; None on a timeout
                self.unplaced = True  # an error raised here would reach the caller mangled
                return
            client.assign(self._places(ends))
            self.owned, self.changes = sorted(ends), self.changes + 1
            self.membership = client.consumer_group_metadata()

        def revoked(*_: object) -> None:
            self.owned, self.membership, self.changes = [], None, self.changes + 1

        self.joined = True
        self.client.subscribe([self.topic], on_assign=assigned, on_revoke=revoked, on_lost=revoked)

    def _places(self, offsets: Mapping[int, int]) -> list[Any]:
        return [
            TopicPartition(self.topic, partition, offset) for partition, offset in offsets.items()
        ]

    def seek(self, offsets: Mapping[int, int]) -> None:
        with _translated():
            if not self.joined:
                self.owned = sorted(offsets)
                self.client.assign(self._places(offsets))
                return
            deadline = time.monotonic() + TIMEOUT_SECONDS
            for place in self._places(offsets):
                while not self._sought(place, deadline):
                    time.sleep(0.005)

    def _sought(self, place: Any, deadline: float) -> bool:
        """A partition just assigned takes a moment before it can be moved."""
        try:
            self.client.seek(place)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._STATE or time.monotonic() > deadline:
                raise
            return False
        return True

    def pause(self, partitions: Collection[int]) -> None:
        with _translated():
            self.client.pause(self._places(dict.fromkeys(partitions, 0)))
            self.client.resume(self._places({p: 0 for p in self.owned if p not in partitions}))

    def poll(self, seconds: float, most: int) -> Records:
        with _translated():
            messages: list[Any] = self.client.consume(most, seconds)
            if self.unplaced:
                raise RetriableError(
                    f"a partition of {self.topic} was assigned and cannot be found yet"
                )
            if errors := list(filter(None, map(Message.error, messages))):
                for error in errors:  # the client looks its group up, needed or not
                    if self.joined or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                        raise KafkaException(error)
                messages = [message for message in messages if not message.error()]

        def each(part: Callable[[Message], Any]) -> list[Any]:
            return list(map(part, messages))

        return Records(
            partitions=each(Message.partition),
            offsets=each(Message.offset),
            timestamps=list(map(itemgetter(1), map(Message.timestamp, messages))),
            keys=each(Message.key),
            values=each(Message.value),
            headers=_headers(messages),
        )

    def positions(self) -> dict[int, int]:
        with _translated():
            found = self.client.position(self._places(dict.fromkeys(self.owned, 0)))
        return {place.partition: place.offset for place in found if place.offset >= 0}

    def ends(self) -> dict[int, int]:
        with _translated():
            places = self._places(dict.fromkeys(self.owned, 0))
            ends = {
                p.partition: self.client.get_watermark_offsets(p, cached=True)[1] for p in places
            }
        return {partition: end for partition, end in ends.items() if end >= 0}

    def committed(
        self, partitions: Iterable[int], seconds: float = PATIENT_SECONDS
    ) -> dict[int, Commit]:
        with _translated():
            found = self.client.committed(self._places(dict.fromkeys(partitions, 0)), seconds)
            if error := next(filter(None, (place.error for place in found)), None):
                raise KafkaException(error)
        return {p.partition: Commit(p.offset, p.metadata or "") for p in found if p.offset >= 0}

    def close(self) -> None:
        self.closing = True  # it serves the callbacks that are still queued
        with suppress(*CLIENT_ERRORS, RuntimeError):
            self.client.close()


class Producer:
    def __init__(self, config: dict[str, Any], transactional_id: str | None) -> None:
        self.open, self.failures = False, list[KafkaError]()
        self.patience = transaction_seconds(config["transaction.timeout.ms"])
        if transactional_id:  # a failed record then fails its commit
            config |= {"transactional.id": transactional_id}
        else:
            config |= {"on_delivery": self._delivered, "delivery.report.only.error": True}
        with _translated():
            self.client = ck.Producer(config)
            if transactional_id:
                # Unless a connection is up, the next call waits out a half-second timer.
                self.client.cluster_id(TIMEOUT_SECONDS)
                self.client.init_transactions(PATIENT_SECONDS)

    def _delivered(self, error: KafkaError | None, _: object) -> None:
        if error and not self.failures:
            self.failures.append(error)

    def send(self, messages: Messages) -> None:
        produce, topic = self.client.produce, messages.topic
        with _translated():
            for value, key, headers, timestamp, partition in zip(*messages[1:], strict=True):
                while True:
                    try:  # by position, which is measurably quicker
                        produce(topic, value, key, partition, None, None, timestamp, headers)
                        break
                    except BufferError:
                        self.client.poll(0.05)
                    except KafkaException as error:
                        if self.open and error.args[0].code() == KafkaError._STATE:
                            self.client.begin_transaction()  # raises what spoiled the open one
                        raise
            self.client.poll(0)
            if self.failures:
                raise KafkaException(self.failures[0])

    def flush(self) -> None:
        with _translated():
            if self.client.flush(PATIENT_SECONDS):
                raise TimeoutError
            if self.failures:
                raise KafkaException(self.failures[0])

    def begin(self) -> None:
        with _translated():
            self.client.begin_transaction()
        self.open = True

    def commit(self, topic: str, offsets: Mapping[int, Commit], membership: Any) -> None:
        places = [
            TopicPartition(topic, partition, *commit) for partition, commit in offsets.items()
        ]
        # After a broker's restart, librdkafka can ignore this call's timeout and wait for ever
        # (its issues 5456 and 5511).
        send_offsets = self.client.send_offsets_to_transaction
        with _translated():
            within(self.patience, send_offsets, places, membership, PATIENT_SECONDS)
            self.client.commit_transaction(PATIENT_SECONDS)
        self.open = False

    def close(self) -> None:
        with suppress(*CLIENT_ERRORS):
            if self.open:
                self.client.abort_transaction(TIMEOUT_SECONDS)
        self.client.purge(blocking=False)
