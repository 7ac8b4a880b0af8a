"""Kafka records to batches, and outputs and rejects to Kafka messages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from streampca.core.rows import Array
from streampca.kafka.client import Messages
from streampca.kafka.limits import DEFAULT_LIMITS, Limits
from streampca.kafka.values import NEEDS_REGISTRY, ValueReader, without_schema_header
from streampca.pipeline import encode
from streampca.pipeline.batch import Batch, Inputs, Problems, Records, Reject
from streampca.pipeline.decode import Decoder
from streampca.pipeline.events import Event
from streampca.pipeline.labels import Labels
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.selection import Selection

MAX_VALUE_BYTES = 2**24
TRUNCATED_BYTES = 2**19
# The most that is added to a record: an output's figures and each score, or a reject's labels.
FIGURES_BYTES = 2000
SCORE_BYTES = 25
LABELS_BYTES = 9000


def _header_bytes(headers: Any) -> int:
    return sum(len(name.encode()) + len(value or b"") + 10 for name, value in headers or ())


class RecordDecoder:
    """Reads the values as any source's, and adds what only Kafka has: its times and keys."""

    def __init__(
        self, selection: Selection, properties: Mapping[str, str], sink: Limits = DEFAULT_LIMITS
    ) -> None:
        self._sink = sink
        self.selection = selection
        self._decoder = Decoder(selection)
        self._reader = ValueReader(selection.settings, properties)

    def _plain(self, records: Records) -> tuple[list[bytes | None], Problems]:
        values, problems = records.values, Problems()
        if max(map(len, filter(None, values)), default=0) > MAX_VALUE_BYTES:
            for place, value in enumerate(values):
                if value and len(value) > MAX_VALUE_BYTES:
                    problems[place] = (
                        f"it has {len(value):,} bytes; the limit is {MAX_VALUE_BYTES:,}"
                    )
            values = [None if place in problems else value for place, value in enumerate(values)]
        return self._reader.as_json(values, records.headers, problems), problems

    def settle(self, records: Records) -> None:
        self._reader.check_first(records)
        self._decoder.settle(self._plain(records)[0])

    def decode(self, records: Records) -> Batch:
        batch = self._decoder.decode(*self._plain(records))
        if len(batch.inputs.positions) > len(records):
            records = _by_metric(records, batch.inputs)
        batch = batch.located(
            record=lambda place: records.values[place] or b"",
            positions=np.fromiter(records.offsets, np.int64, len(records)),
            unit="offset",
            envelopes=records,
        )
        if not batch.series:  # whose outputs carry nothing of their records
            batch = batch.without(_refused_by(self._sink, batch, records))
        settings = self.selection.settings
        times = batch.times
        if times is None and not settings.untimed:
            times = records.seconds()[batch.places]
        keys = batch.keys
        if keys is None and settings.per_key:
            assert batch.places is not None
            keys = Labels.of(records.keys).mapped(_key_text).take(batch.places)
        ends = _tombstones(records) if keys and batch.skipped else ()
        rejects = tuple(self._explained(reject, records) for reject in batch.rejects)
        return replace(batch, times=times, keys=keys, tombstones=ends, rejects=rejects)

    def times(self, records: Records) -> Array:
        """Each record's time, or NaN. The records are of one partition."""
        if not self.selection.schema.time:
            return records.seconds()
        batch = self.decode(records)
        times = np.full(len(records), np.nan)
        times[np.searchsorted(records.offsets, batch.inputs.positions[batch.places])] = batch.times
        return times

    def _explained(self, reject: Reject, records: Records) -> Reject:
        if self._reader.lacks_registry(records.values[reject.place], records.headers[reject.place]):
            return reject._replace(reason=f"it is {NEEDS_REGISTRY}")
        return reject


def _by_metric(records: Records, inputs: Inputs) -> Records:
    """A record for each input. One of several in a message has that message's offset and key."""
    owners = inputs.positions
    expanded = records[owners.tolist()]
    for place in np.flatnonzero(np.bincount(owners)[owners] > 1).tolist():
        expanded.values[place] = inputs.record(place)
    return expanded


def _key_text(key: bytes | None) -> str | None:
    return None if key is None else key.decode(errors="surrogateescape")


def _tombstones(records: Records) -> tuple[tuple[int, str], ...]:
    places = (place for place, value in enumerate(records.values) if value is None)
    return tuple((place, key) for place in places if (key := _key_text(records.keys[place])))


def _refused_by(sink: Limits, batch: Batch, records: Records) -> Problems:
    """Finds the records whose outputs the sink would not take, before any is learned."""
    assert batch.places is not None
    added = min(FIGURES_BYTES + SCORE_BYTES * batch.rows.shape[1], 100_000)
    most = sink.carried_bytes(added)
    third = most // 3
    fields = batch.inputs.carried.as_json() or ()
    if (
        not (sink.needs_key and None in records.keys)
        and max(map(len, map(msgspec.json.encode, fields)), default=0) < third
        and max(map(len, filter(None, records.keys)), default=0) < third
        and max(map(_header_bytes, filter(None, records.headers)), default=0) < third
    ):
        return {}
    problems: Problems = {}
    for place in batch.places.tolist():
        size = len(records.keys[place] or b"") + _header_bytes(records.headers[place])
        size += len(msgspec.json.encode(fields[place])) if fields else 0
        if sink.needs_key and records.keys[place] is None:
            problems[place] = "it has no key, and the sink has cleanup.policy=compact"
        elif size > most:
            problems[place] = (
                f"its key, headers and other fields take {size:,} bytes; the limit is "
                f"{most:,}, with max.message.bytes={sink.message_bytes} on the sink"
            )
    return problems


def outputs(topic: str, partitions: int, outputs: Outputs, sink: Limits) -> Messages:
    values = encode.json_values(outputs)
    count = len(values)
    records = outputs.envelopes
    if records is None:  # from a file, or assembled
        names = outputs.keys.tolist() if outputs.keys else [None] * count
        keys = [name.encode() if name else b"" if sink.needs_key else None for name in names]
        # They are stamped now. With a row's own time, retention would delete old history at once.
        stamps = [0] * count
        # Rows with no key go to one partition, which keeps their order.
        return Messages(topic, values, keys, [None] * count, stamps, [-bool(key) for key in keys])
    records = without_schema_header(records)
    timestamps = sink.timestamps(records.timestamps)
    keys = records.keys
    if outputs.keys and None in keys:  # so that a key's outputs stay in order
        pairs = zip(keys, outputs.keys.tolist(), strict=True)
        keys = [name.encode() if key is None and name else key for key, name in pairs]
    # A record with no key follows its source partition, which keeps those in order too.
    places = [-1] * count
    if None in keys:
        sources = zip(keys, records.partitions, strict=True)
        places = [p % partitions if key is None else -1 for key, p in sources]
    return Messages(topic, values, keys, records.headers, timestamps, places)


def events(topic: str, changes: Sequence[Event]) -> Messages:
    """Keyed by episode, in one partition."""
    count = len(changes)
    values = [event.as_json() for event in changes]
    keys = [event.id.encode() for event in changes]
    return Messages(topic, values, keys, [None] * count, [0] * count, [0] * count)


def rejected(topic: str, source: str, outputs: Outputs, limits: Limits) -> Messages:
    """Each record as it was, with its reason and position in added headers."""
    records = outputs.inputs.envelopes
    assert records
    values, keys, headers = [], [], []
    most = limits.carried_bytes(LABELS_BYTES)
    for place, reason in outputs.rejects:
        value = records.values[place] or b""
        key = records.keys[place]
        own = records.headers[place] or []
        labels = {
            "reason": reason[:2000],
            "topic": source,
            "partition": records.partitions[place],
            "offset": records.offsets[place],
        }
        if (size := len(value) + len(key or b"") + _header_bytes(own)) > most:
            key = key and key[:1000]
            value = value[: min(TRUNCATED_BYTES, max(most - 1000, 0))]
            own = []
            labels["truncated_from"] = size
        added = [(f"streampca.{k}", str(v).encode(errors="replace")) for k, v in labels.items()]
        values.append(value)
        keys.append(key)
        headers.append([*own, *added])
    return Messages(topic, values, keys, headers, [0] * len(values), [0] * len(values))
