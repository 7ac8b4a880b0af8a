"""Outputs and rejects as JSON."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from streampca.monitor.watch import Scores
from streampca.pipeline.batch import Batch, Reject

CHUNK = 256  # outputs alive at once as Python objects
_encoder = msgspec.json.Encoder()


class Output(msgspec.Struct, omit_defaults=True, gc=False):
    scores: list[float]
    model: int
    t2: float
    spe: float
    anomaly: float
    alarm: bool
    fields: Any = None
    partition: int | None = None
    offset: int | None = None
    warming_up: bool = False
    blame: list[str] | None = None


def blamed(result: Scores, names: Sequence[str]) -> dict[int, list[str]]:
    """By alarmed row, the features most to blame."""
    alarmed = np.flatnonzero(result.alarm)
    columns = result.blame[alarmed].tolist()
    return {
        row: [names[j] for j in top] for row, top in zip(alarmed.tolist(), columns, strict=True)
    }


def as_json(fields: Any) -> list[Any] | None:
    if fields is None or isinstance(fields, list):
        return fields
    if "Binary" in str(fields.schema):  # which polars cannot write as JSON
        return list(fields.to_dicts())
    lines = fields.write_ndjson().encode().split(b"\n")[:-1]
    return list(map(msgspec.Raw, lines))


def _outputs(batch: Batch, result: Scores, names: Sequence[str]) -> Iterator[Iterable[Output]]:
    """A chunk at a time."""
    count, records = len(batch), batch.envelopes
    blame: list[Any] = [None] * count
    for row, features in blamed(result, names).items():
        blame[row] = features
    figures = result.model, result.t2, result.spe, result.anomaly, result.alarm
    fields = as_json(batch.fields)
    for start in range(0, count, CHUNK):
        span = slice(start, start + CHUNK)
        scores = result.scores[span].tolist()
        if batch.widths is not None:
            scores = [row[:k] for row, k in zip(scores, batch.widths[span].tolist(), strict=True)]
        yield map(
            Output,
            scores,
            *(figure[span].tolist() for figure in figures),
            fields[span] if fields else repeat(None),
            records.partitions[span] if records else repeat(None),
            records.offsets[span] if records else repeat(None),
            result.warming_up[span].tolist(),
            blame[span],
        )


def json_lines(batch: Batch, result: Scores, names: Sequence[str]) -> bytes:
    return b"".join(map(_encoder.encode_lines, _outputs(batch, result, names)))


def json_values(batch: Batch, result: Scores, names: Sequence[str]) -> list[bytes]:
    return list(map(_encoder.encode, chain.from_iterable(_outputs(batch, result, names))))


def reject_line(reject: Reject, source: str) -> bytes:
    """The record goes in whole: as text, or as base64 if it is none."""
    try:
        record = {"record": reject.record.decode()}
    except UnicodeError:
        record = {"record_base64": base64.b64encode(reject.record).decode()}
    position = {"source": source, "at": reject.place}
    if reject.partition is not None:
        position = {"source": source, "partition": reject.partition, "offset": reject.place}
    return _encoder.encode({"reason": reject.reason, **position, **record}) + b"\n"
