"""Values of any size on a broker with default limits: written in chunks, within one transaction.

A chunk's key is `name/index`. Its headers are the format version, an id that the value's chunks
share, their count, and the CRC-32 of the whole. Each name has one writer at a time.
"""

import logging
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from streampca.core.rows import spans
from streampca.kafka.client import (
    PATIENT_SECONDS,
    Cluster,
    ClusterError,
    Messages,
    RetriableError,
)
from streampca.pipeline.batch import Records

log = logging.getLogger("streampca")

CHUNK_BYTES = 512 * 1024
VERSION = 1


def chunk_count(value: bytes) -> int:
    return -(-len(value) // CHUNK_BYTES)


def chunked(topic: str, name: str, value: bytes, partition: int = 0, before: int = 0) -> Messages:
    """Tombstones follow for the rest of the `before` chunks that the name had. b"" deletes it."""
    parts: list[bytes | None] = [value[span] for span in spans(len(value), CHUNK_BYTES)]
    labels = {
        "version": VERSION,
        "id": os.urandom(8).hex(),
        "count": len(parts),
        "crc32": zlib.crc32(value),
    }
    headers = [(label, str(text).encode()) for label, text in labels.items()]
    parts += [None] * (before - len(parts))
    count = len(parts)
    keys = [f"{name}/{index}".encode() for index in range(count)]
    return Messages(topic, parts, keys, [headers] * count, [0] * count, [partition] * count)


class Value(NamedTuple):
    name: str
    data: bytes  # empty if it was deleted
    offset: int  # of its last chunk


def latest(values: Iterable[Value]) -> dict[str, bytes]:
    found = {value.name: value.data for value in values}
    return {name: data for name, data in found.items() if data}


@dataclass
class _Partial:
    id: bytes | None
    offset: int
    parts: list[bytes] = field(default_factory=list)


class StateTopicReader:
    """Follows one partition of a state topic, and gives its whole values."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        group: str | None,
        offset: int | None = None,
        partition: int = 0,
    ) -> None:
        self.cluster, self.topic, self.partition = cluster, topic, partition
        self.consumer = cluster.consumer(topic, group)
        self.seek(
            cluster.offsets(topic, [partition], "start")[partition] if offset is None else offset
        )

    def seek(self, offset: int) -> None:
        self.position, self._partial = offset, dict[str, _Partial]()
        self.consumer.seek({self.partition: offset})
        self._moved = time.monotonic()  # or was last at the end

    @property
    def resume(self) -> int:
        """Where a later reader must start to miss nothing that this one has not given."""
        return min((partial.offset for partial in self._partial.values()), default=self.position)

    def read(self, seconds: float = 0) -> list[Value]:
        records = self.consumer.poll(seconds, 64)
        before, seen = self.position, records.offsets[-1] + 1 if records else 0
        self.position = max(before, seen, self.consumer.positions().get(self.partition, 0))
        if self.position > before or before >= self.consumer.ends().get(self.partition, 0):
            self._moved = time.monotonic()
        elif time.monotonic() - self._moved > 2 * PATIENT_SECONDS:
            log.warning(f"the model is not being renewed: {self._held_up}")
            self._moved = time.monotonic()
        return list(self._assemble(records))

    @property
    def _held_up(self) -> str:
        return f"{self.topic} is held up by an open transaction"

    def read_to_end(self) -> Iterator[Value]:
        """Up to the end of what is written, committed or not: the stable end can lie before a
        committed transaction, behind another that is still open."""
        end = self.cluster.offsets(self.topic, [self.partition], "end")[self.partition]
        deadline = time.monotonic() + PATIENT_SECONDS
        while (before := self.position) < end:
            yield from self.read(0.01)
            if self.position > before:
                deadline = time.monotonic() + PATIENT_SECONDS
            elif time.monotonic() > deadline:
                raise RetriableError(self._held_up)

    def _assemble(self, records: Records) -> Iterator[Value]:
        for offset, key, value, headers in zip(
            records.offsets, records.keys, records.values, records.headers, strict=True
        ):
            labels = dict(headers or ())
            if labels.get("version") != b"%d" % VERSION:
                raise ClusterError(
                    f"{self.topic} holds a record, at offset {offset}, that is not streampca's "
                    "or is from a newer release"
                )
            name, _, index = (key or b"").decode().rpartition("/")
            if value is None:
                yield from [Value(name, b"", offset)] if index == "0" else []
                continue
            if index == "0":
                self._partial[name] = _Partial(labels["id"], offset)
            partial = self._partial.get(name)
            # Compaction, or starting midway, leaves pieces of a value that has been superseded.
            if not partial or partial.id != labels["id"] or len(partial.parts) != int(index):
                self._partial.pop(name, None)
                continue
            partial.parts.append(value)
            if b"%d" % len(partial.parts) == labels["count"]:
                whole = b"".join(self._partial.pop(name).parts)
                if b"%d" % zlib.crc32(whole) != labels["crc32"]:
                    raise ClusterError(
                        f"{self.topic} is damaged at offset {offset}: a checksum fails"
                    )
                yield Value(name, whole, offset)

    def close(self) -> None:
        self.consumer.close()
