"""The rows that a report draws: a bounded sample of one pass of unknown length.

Each row draws a lot, and the lowest lots stay. The worst alarms, and a few rows of every class, go
before all others. Apart from those, the worst row of each stretch stays for the time line.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.core.rows import Array
from streampca.monitor.scores import Scores
from streampca.pipeline.batch import Batch
from streampca.pipeline.labels import Labels

ROWS_A_CLASS = 30
MOST_CLASSES = 1000
MOST_TEXT = 200
FIGURES = np.dtype([("number", int), ("lot", float), ("anomaly", float), ("class", int)])


class Row(NamedTuple):
    """All that is kept of one row."""

    number: int  # among its key's rows, from 0
    anomaly: float
    time: float  # NaN if it has none
    position: int | None  # of its record in its file; None for an assembled row
    unit: str
    origin: str
    names: tuple[str, ...]
    values: Array
    blame: list[str]
    color: str | None
    fields: dict[str, str | None]  # those that might name it


def field_of(batch: Batch, name: str) -> Labels:
    """A feature's or a carried field's value in each row, as text."""
    if name in batch.names:
        values, codes = np.unique(batch.rows[:, batch.names.index(name)], return_inverse=True)
        return Labels(codes, [None if math.isnan(v) else f"{v:.15g}" for v in values.tolist()])
    if batch.places is None:
        return Labels(np.zeros(len(batch), int), [None])
    return batch.inputs.carried.take(batch.places).labels([name], "")


def clipped(text: str | None) -> str | None:
    return f"{text[:MOST_TEXT]}…" if text and len(text) > MOST_TEXT else text


class Sample:
    """One key's sample, in the order of its rows."""

    def __init__(self, first_row: int) -> None:
        self.first_row = first_row  # as its monitor counts
        self.rows: list[Row] = []
        self.drawn = np.zeros(0, bool)  # marks the rows for the charts of scores
        self.peaks = np.zeros(0, bool)  # marks the worst row of each stretch
        self.stretch = 1
        self.seen = 0
        self.alarms = 0
        self.last_time = math.nan
        self.classes: dict[str | None, int] | None = {}  # rows by colour, unless there are too many
        self._figures = np.zeros(0, FIGURES)
        self._random = np.random.default_rng(0)  # a fixed stride can fall in step with the data

    def add(
        self, batch: Batch, scores: Scores, size: int, color: str | None, naming: Sequence[str]
    ) -> None:
        """Keeps `size` rows to draw, and up to half as many peaks."""
        colors = field_of(batch, color) if color else None
        new = np.empty(len(batch), FIGURES)
        new["number"] = np.arange(self.seen, self.seen + len(batch))
        new["lot"] = self._random.random(len(batch))
        new["anomaly"] = scores.anomaly
        new["class"] = self._classify(colors) if colors else 0
        figures = np.concatenate([self._figures, new])
        first = self.seen
        self.seen += len(batch)
        self.last_time = math.nan if batch.times is None else float(batch.times[-1])
        self.alarms += int(np.count_nonzero(scores.alarm))
        while self.seen > size and self.seen > self.stretch * (size // 2):
            self.stretch *= 2
        drawn = _drawn(figures, size, len(self.classes or ()))
        peaks = peaks_of(figures["number"], figures["anomaly"], self.stretch)
        kept = drawn | peaks
        old = len(self.rows)
        self.rows = [self.rows[row] for row in np.flatnonzero(kept[:old]).tolist()]
        self.rows += _rows(batch, scores, np.flatnonzero(kept[old:]), first, colors, naming)
        self._figures = figures[kept]
        self.drawn = drawn[kept]
        self.peaks = peaks[kept]

    def _classify(self, colors: Labels) -> Array | int:
        counts = np.bincount(colors.codes, minlength=len(colors.values))
        if self.classes is None or np.count_nonzero(counts) > MOST_CLASSES:
            self.classes = None
            return 0
        values = list(map(clipped, colors.values))
        for code in np.flatnonzero(counts).tolist():
            self.classes[values[code]] = self.classes.get(values[code], 0) + int(counts[code])
        numbers = {value: number for number, value in enumerate(self.classes)}
        if len(numbers) > MOST_CLASSES:
            self.classes = None
        codes: Array = np.array([numbers.get(value, 0) for value in values])[colors.codes]
        return codes


def _lowest(values: Array, count: int) -> Array:
    return np.argpartition(values, min(count, len(values) - 1))[:count]


def _drawn(figures: Array, size: int, classes: int) -> Array:
    rank = figures["lot"].copy()
    if classes > 1:
        order = np.argsort(figures["class"] + figures["lot"])
        ordered = figures["class"][order]
        within = np.arange(len(order)) - ordered.searchsorted(ordered)
        rank[order[within < np.clip(size // 3 // classes, 1, ROWS_A_CLASS)]] -= 1
    alarms = int(np.count_nonzero(figures["anomaly"] > 1))
    rank[_lowest(-figures["anomaly"], min(max(alarms, 10), size // 3))] -= 2
    drawn = np.zeros(len(figures), bool)
    drawn[_lowest(rank, size)] = True
    return drawn


def peaks_of(numbers: Array, anomaly: Array, stretch: int) -> Array:
    """Marks the worst row of each stretch. The rows' `numbers` rise."""
    starts = np.diff(numbers // stretch, prepend=-1) > 0
    owners = starts.cumsum() - 1
    highest = np.maximum.reduceat(anomaly, np.flatnonzero(starts))
    tied = np.flatnonzero(anomaly == highest[owners])
    peaks = np.zeros(len(numbers), bool)
    peaks[tied[np.diff(owners[tied], prepend=-1) > 0]] = True
    return peaks


def _rows(
    batch: Batch,
    scores: Scores,
    chosen: Array,
    first: int,
    colors: Labels | None,
    naming: Sequence[str],
) -> list[Row]:
    if not len(chosen):
        return []
    inputs = batch.inputs
    part = batch.take(chosen)
    fields = {name: field_of(part, name).tolist() for name in naming}
    return [
        Row(
            number=first + row,
            anomaly=float(scores.anomaly[row]),
            time=math.nan if batch.times is None else float(batch.times[row]),
            position=None if batch.places is None else int(inputs.positions[batch.places[row]]),
            unit=inputs.unit,
            origin=inputs.origin,
            names=batch.names,
            values=batch.rows[row].astype(np.float64),
            blame=[batch.names[column] for column in scores.blame[row].tolist() if column >= 0],
            color=clipped(colors.values[colors.codes[row]]) if colors else None,
            fields={name: clipped(values[index]) for name, values in fields.items()},
        )
        for index, row in enumerate(chosen.tolist())
    ]
