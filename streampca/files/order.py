"""Puts an export's records in time order, where its files' first records show that they are not.

A historian writes one tag after another, or the newest record first, and a shell lists monthly
files by name. Files that only come in the wrong order are still streamed. Any other disorder is
sorted in memory, which holds each record's numbers but not its text.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array
from streampca.pipeline.batch import Batch, Inputs
from streampca.pipeline.carried import RecordFields
from streampca.pipeline.labels import Labels

log = logging.getLogger("streampca")

MAX_SORTED_BYTES = 2**31
RECORD_BYTES = 48  # that a held record takes beside its numbers
BATCH_VALUES = 2**17
# A key or a series that sends this many records in a row does not take turns with the others.
LONG_RUN = 10


def plan(paths: Sequence[str], heads: Sequence[Batch]) -> tuple[list[str], bool]:
    """From each file's first batch: the order to read them in, and whether to sort as well."""
    spans = [np.nanquantile(_times(head), [0.01, 0.5]) for head in heads]
    order = sorted(range(len(paths)), key=lambda file: spans[file][0])
    overlap = any(spans[later][0] < spans[earlier][1] for earlier, later in pairwise(order))
    has_sources = bool(heads[0].keys or heads[0].series)
    must_sort = (overlap and has_sources) or any(map(_is_out_of_order, heads))
    ordered = list(paths) if overlap else [paths[file] for file in order]
    if must_sort:
        log.info("the records do not seem to be in time order, so they are sorted first")
    elif ordered != list(paths):
        log.info(f"the files are read in the order of their times, from {ordered[0]}")
    return ordered, must_sort


def _times(batch: Batch) -> Array:
    assert batch.times is not None
    return batch.times


def _is_out_of_order(head: Batch) -> bool:
    """Whether the newest record comes first, or each key or series comes in one piece."""
    steps = np.diff(_times(head))
    parts = [part for part in (head.keys, head.series) if part]
    if parts:
        turns = np.diff(Labels.joined(parts, "/").codes) != 0
        if LONG_RUN * (np.count_nonzero(turns) + 1) <= len(head):
            return not turns.any() or 2 * np.count_nonzero(steps[turns] < 0) > turns.sum()
    return bool(np.count_nonzero(steps < 0) > 4 * np.count_nonzero(steps > 0))


class _Held(NamedTuple):
    """What is kept of a batch until all have been read."""

    rows: Array
    names: tuple[str, ...]
    times: Array
    keys: Labels | None
    series: Labels | None
    label: Labels | None
    positions: Array
    origin: str


def in_time_order(batches: Iterable[Batch | None], label: str | None) -> Iterator[Batch]:
    """The rejects as they come, and then the rows. Of their other fields, `label` is carried."""
    held: list[_Held] = []
    size = 0
    for batch in batches:
        if batch is None:
            continue
        if len(batch):
            held.append(_held(batch, label))
            inputs = batch.inputs
        size += batch.rows.nbytes + RECORD_BYTES * len(batch)
        if size > MAX_SORTED_BYTES:
            raise DataError(
                f"the records are too many to sort in {MAX_SORTED_BYTES >> 30} GiB: sort them by "
                "time, or give them on standard input if they are in order"
            )
        if batch.rejects or batch.skipped:
            yield Batch(
                np.empty((0, 0)),
                (),
                batch.inputs,
                None,
                rejects=batch.rejects,
                skipped=batch.skipped,
            )
    if held:
        yield from _sorted(held, inputs, label)


def _held(batch: Batch, label: str | None) -> _Held:
    inputs = batch.inputs
    assert batch.places is not None
    if batch.times is None:
        raise DataError(f"{inputs.origin}: it has no times, so it cannot be sorted with the rest")
    return _Held(
        batch.rows,
        batch.names,
        batch.times,
        batch.keys,
        batch.series,
        inputs.carried.labels([label], "").take(batch.places) if label else None,
        inputs.positions[batch.places],
        inputs.origin,
    )


def _sorted(held: list[_Held], last: Inputs, label: str | None) -> Iterator[Batch]:
    names = tuple(dict.fromkeys(name for part in held for name in part.names))
    columns = {name: column for column, name in enumerate(names)}
    starts = np.cumsum([0, *(len(part.rows) for part in held)])
    rows = np.full((starts[-1], len(names)), np.nan)
    for part, start in zip(held, starts, strict=False):
        rows[start : start + len(part.rows), [columns[name] for name in part.names]] = part.rows
    times = np.concatenate([part.times for part in held])
    positions = np.concatenate([part.positions for part in held])
    keys = _stacked([part.keys for part in held])
    series = _stacked([part.series for part in held])
    labels = _stacked([part.label for part in held])
    origins = [part.origin for part in held]
    origin = origins[0] if len(set(origins)) == 1 else "the sorted files"
    held.clear()
    order = times.argsort(kind="stable")
    step = BATCH_VALUES // len(names) + 1
    for start in range(0, len(order), step):
        chosen = order[start : start + step]

        def record(place: int, chosen: Array = chosen) -> bytes:
            """The text is gone, so this says where to find it."""
            index = chosen[place]
            file = origins[starts.searchsorted(index, "right") - 1]
            return msgspec.json.encode({"file": file, last.unit: int(positions[index])})

        carried = {label: labels.take(chosen).tolist()} if label and labels else {}
        fields = RecordFields(len(chosen), carried)
        yield Batch(
            rows[chosen],
            names,
            Inputs(last.schema, fields, record, positions[chosen], last.unit, origin),
            np.arange(len(chosen)),
            times[chosen],
            keys and keys.take(chosen),
            series and series.take(chosen),
        )


def _stacked(parts: Sequence[Labels | None]) -> Labels | None:
    """The labels of several batches, one after another."""
    known: dict[str | None, int] = {}
    codes = [
        np.array([known.setdefault(value, len(known)) for value in part.values])[part.codes]
        for part in parts
        if part
    ]
    return Labels(np.concatenate(codes), list(known)) if codes else None
