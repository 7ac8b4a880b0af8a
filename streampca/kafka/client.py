"""All that streampca asks of a Kafka client. `confluent` and `kafkapython` each provide it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from streampca.core.errors import StreamPCAError
from streampca.pipeline.batch import Records

TIMEOUT_SECONDS = 5.0
# Waiting for a dead worker's open transaction takes its timeout, and the broker's sweep for those.
PATIENT_SECONDS = 40.0
# A round gathers records for this long, less the time that the last one took.
ROUND_SECONDS = 0.05
ROUND_RECORDS = 60_000
BATCH_BYTES = 1_000_000  # the most that a client sends at once by default
# Properties that may be overridden, in librdkafka's names.
DEFAULTS = {"session.timeout.ms": "10000", "transaction.timeout.ms": "15000"}

# Kafka's errors that no retry cures, as parts of their names with the underscores left out.
PERMANENT = (
    "AUTHORIZATION",
    "AUTHENTICATION",
    "BADCOMPRESSION",
    "GROUPMAXSIZE",
    "INCOMPATIBLEBROKER",
    "INCONSISTENTGROUPPROTOCOL",
    "INVALIDCONFIG",
    "INVALIDGROUPID",
    "INVALIDPARTITIONS",
    "INVALIDRE",  # a record, a request, a replication factor or the required acks
    "INVALIDSESSIONTIMEOUT",
    "INVALIDTIMESTAMP",
    "INVALIDTOPIC",
    "INVALIDTRANSACTIONTIMEOUT",
    "NOTIMPLEMENTED",
    "POLICYVIOLATION",
    "TOOLARGE",
    "TOPICEXCEPTION",
    "UNSUPPORTED",
)
# What a topic's setting has to do with an error, where the broker does not say.
CAUSES = {
    "TOOLARGE": "see max.message.bytes on the topics that are written",
    "INVALIDTIMESTAMP": "see message.timestamp.before.max.ms and after.max.ms on the sink",
    "INVALIDRECORD": "a topic with cleanup.policy=compact takes no record without a key",
}

Edge = Literal["start", "stable", "end"]  # "stable" is as far as committed data can yet be read


class ClusterError(StreamPCAError):
    """Kafka refuses, or holds what cannot be gone on from. Trying again would not help."""


class RetriableError(StreamPCAError):
    """A failure that new clients, and a fresh look at what is committed, may cure."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and then each one that led to it."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def classified(name: str, text: str) -> ClusterError | RetriableError:
    """Turns a client's error into ours, by its name in either client's spelling."""
    name = name.replace("_", "").upper()
    if not any(part in name for part in PERMANENT):
        return RetriableError(text)
    return ClusterError("; ".join([text, *(why for part, why in CAUSES.items() if part in name)]))


class Topic(NamedTuple):
    name: str
    partitions: int
    config: Mapping[str, str]
    replicas: int = -1  # the broker's default


class Commit(NamedTuple):
    offset: int
    metadata: str


class Messages(NamedTuple):
    topic: str
    values: Sequence[bytes | None]
    keys: Sequence[bytes | None]
    headers: Sequence[Any]
    timestamps: Sequence[int]  # 0 is now
    partitions: Sequence[int]  # -1 lets the key decide


class Consumer(Protocol):
    """Reads committed records of one topic, and never commits by itself."""

    owned: list[int]
    changes: int  # counts assignments and revocations
    # Captured at assignment. After an eviction the live one can be blank, and that is not fenced.
    membership: Any  # None while out of the group

    def join(self) -> None: ...

    def seek(self, offsets: Mapping[int, int]) -> None:
        """Moves owned partitions. Outside a group, reads exactly these from now on."""

    def pause(self, partitions: Collection[int]) -> None:
        """Exactly these of the partitions that it reads give no records, until the next call."""

    def poll(self, seconds: float, most: int) -> Records:
        """Waits no longer than `seconds` for up to `most` records."""

    def positions(self) -> dict[int, int]:
        """The next offsets, where known. They pass over transaction markers."""

    def ends(self) -> dict[int, int]:
        """The partitions' ends as last heard, where known. Asks nothing."""

    def committed(
        self, partitions: Iterable[int], seconds: float = PATIENT_SECONDS
    ) -> dict[int, Commit]:
        """Waits for any open transaction that holds offsets of these."""

    def close(self) -> None: ...


class Producer(Protocol):
    def send(self, messages: Messages) -> None: ...

    def flush(self) -> None: ...

    def begin(self) -> None: ...

    def commit(self, topic: str, offsets: Mapping[int, Commit], membership: Any) -> None: ...

    def close(self) -> None:
        """Aborts an open transaction if it can."""


class Cluster(Protocol):
    def identity(self) -> str: ...

    def partitions(self, topic: str) -> int:
        """0 if there is no such topic. Asking never creates one."""

    def topic_id(self, topic: str) -> str | None:
        """Tells a topic from an earlier one of its name. It is None if there is no such topic."""

    def replicas(self, topic: str) -> int:
        """Of a topic that exists."""

    def create(self, topics: Sequence[Topic]) -> None:
        """Passes over those that exist."""

    def topic_config(self, topic: str) -> dict[str, str]: ...

    def offsets(self, topic: str, partitions: Iterable[int], edge: Edge) -> dict[int, int]: ...

    def delete_before(self, topic: str, offset: int) -> None: ...

    def consumer(self, topic: str, group: str | None) -> Consumer:
        """Without a group it can only seek and read, and needs no rights but on the topic."""

    def producer(self, transactional_id: str | None, batch_bytes: int = BATCH_BYTES) -> Producer:
        """It sends no batch larger than `batch_bytes`, unless one message alone is."""

    def close(self) -> None: ...
