"""Outputs and rejects as JSON."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat
from typing import Any

import msgspec

from streampca.core.rows import spans
from streampca.pipeline.batch import Inputs, Reject
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.times import iso

CHUNK = 256  # outputs alive at once as Python objects
_encoder = msgspec.json.Encoder()


class Output(msgspec.Struct, omit_defaults=True, gc=False):
    """One row's output. A key that has its default value is left out."""

    scores: list[float]
    model: int
    t2: float
    spe: float
    anomaly: float
    alarm: bool
    key: str | None = None
    time: str | None = None
    fields: Any = None
    partition: int | None = None
    offset: int | None = None
    warming_up: bool = False
    blame: list[str] | None = None
    episode: str | None = None
    overflow: bool = False


def _by_row(values: Mapping[int, Any], count: int) -> list[Any] | None:
    if not values:
        return None
    column: list[Any] = [None] * count
    for row, value in values.items():
        column[row] = value
    return column


def _outputs(outputs: Outputs) -> Iterator[Iterable[Output]]:
    """A chunk at a time."""
    result = outputs.scores
    records = outputs.envelopes
    figures = result.model, result.t2, result.spe, result.anomaly, result.alarm
    optional = [
        outputs.keys.tolist() if outputs.keys else None,
        None if outputs.assembled_times is None else iso(outputs.assembled_times),
        outputs.carried.as_json(),
        records.partitions if records else None,
        records.offsets if records else None,
        result.warming_up.tolist(),
        _by_row(outputs.blame, len(outputs)),
        _by_row(outputs.episodes, len(outputs)),
    ]
    for span in spans(len(outputs), CHUNK):
        scores = result.scores[span].tolist()
        if outputs.widths is not None:
            widths = outputs.widths[span].tolist()
            scores = [row[:k] for row, k in zip(scores, widths, strict=True)]
        yield map(
            Output,
            scores,
            *(figure[span].tolist() for figure in figures),
            *(values[span] if values else repeat(None) for values in optional),
            repeat(False) if outputs.overflow is None else outputs.overflow[span].tolist(),
        )


def json_lines(outputs: Outputs) -> bytes:
    return b"".join(map(_encoder.encode_lines, _outputs(outputs)))


def json_values(outputs: Outputs) -> list[bytes]:
    return list(map(_encoder.encode, chain.from_iterable(_outputs(outputs))))


def reject_line(reject: Reject, inputs: Inputs) -> bytes:
    """The record goes in whole: as text, or as base64 if it is none."""
    value = inputs.record(reject.place)
    try:
        record = {"record": value.decode()}
    except UnicodeError:
        record = {"record_base64": base64.b64encode(value).decode()}
    at = int(inputs.positions[reject.place])
    position = {"at": at}
    if inputs.envelopes:
        position = {"partition": inputs.envelopes.partitions[reject.place], "offset": at}
    line = {"reason": reject.reason, "source": inputs.origin, **position, **record}
    return _encoder.encode(line) + b"\n"
