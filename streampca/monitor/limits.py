"""Alarm limits from the scores of rows that the model had not yet seen.

A model fits its own rows too well, and neighbouring rows too, so a first limit comes from folds of
contiguous rows, each scored by a model of the others. In a stream every score is out of sample.
There the limit is the third highest of the last nine blocks' quantiles, which an incident in a
block or two does not move. Alarmed rows count too, since a limit fitted to rows that passed it runs
away. No one episode can raise the limit: its rows count as they are only in the block in which it
opened, and only if they are faint and it does not recur. Otherwise they count as at the limit.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.learner import Learner
from streampca.core.options import Options
from streampca.core.rows import Array, Rows, dense
from streampca.core.storage import State
from streampca.monitor import imputed
from streampca.monitor.policy import Policy
from streampca.monitor.scorer import Gaussian, Scorer
from streampca.monitor.theory import chi2_limit
from streampca.monitor.views import CHANGE, DAILY, PLAIN, VIEWS

if TYPE_CHECKING:
    from streampca.monitor import stored

RECENT_BLOCKS = 9
# Real streams have rough spells, so the median block would be exceeded far too often overall.
TYPICAL_BLOCK = 0.7
# An episode's alarm is faint up to this many times the limit. A real level has rough spells, and
# the limit must learn them.
FAINT = {PLAIN: 7.0, DAILY: 7.0, CHANGE: 1.0}
FOLDS = 10
FIRM_ROWS = 5
# Smoothing and the combined index are ruled by slow variation, which only long folds hold out. Wide
# rows get few folds too, since each is a solve.
FEW_FOLDS = 3
SAMPLE_ROWS = 10_000
SAMPLE_VALUES = 2**24
SAMPLE_BLOCK = 100
# A model of fewer rows is young.
TRUSTED_ROWS = 2000
# A level's alarms come in runs, and a holiday is a long one, so the daily view is the more sparing.
SPARING = 0.2


def rate_of(view: int, views: Container[int], rate: float) -> float:
    """A view's part of the false alarm rate, given all that are in use."""
    if view == PLAIN:  # rows without times rest on it alone
        return rate
    return rate * (1 - SPARING if view == CHANGE and DAILY in views else SPARING)


def quantile(index: Array, rate: float) -> float:
    """The level that one more score from the same source exceeds with probability `rate`."""
    ranks = np.arange(1, len(index) + 1)
    return float(np.interp((1 - rate) * (len(index) + 1), ranks, np.sort(index)))


def smoothed(index: Array, weight: float | None, level: float | None) -> Array:
    """The exponentially weighted mean of the index's logarithm, continuing from `level`.

    In logarithms, one absurd row is forgotten within a few rows of a merely large one.
    """
    if weight is None:
        return index
    logs = np.log(index.clip(1e-3, 1e6)).tolist()
    mean = logs[0] if level is None else np.log(level)
    return np.exp([mean := mean + weight * (value - mean) for value in logs])


@dataclass
class Limit:
    """The quantiles of the latest blocks of scores, oldest first."""

    recent: list[float] = field(default_factory=list)

    def extend(self, quantiles: list[float]) -> None:
        self.recent = (self.recent + quantiles)[-RECENT_BLOCKS:]

    def scale(self, factor: float) -> None:
        """For when the index has more columns than it had, or fewer."""
        self.recent = [factor * value for value in self.recent]

    def merged(self, other: "Limit") -> "Limit":
        both = sorted(self.recent + other.recent)
        return Limit(both[:: math.ceil(len(both) / RECENT_BLOCKS) or 1])

    @property
    def settled(self) -> bool:
        return len(self.recent) == RECENT_BLOCKS

    @property
    def value(self) -> float | None:
        blocks = sorted(self.recent) or [0.0]
        calibrated = blocks[round(TYPICAL_BLOCK * (len(blocks) - 1))]
        # Rows that never varied score 0, and so would their limit.
        return calibrated if calibrated > 1e-3 else None


class Block:
    """The indices of the block of rows now filling, for each view."""

    def __init__(self, policy: Policy) -> None:
        self._size = policy.block_rows
        self._rate = policy.false_alarm_rate
        self._indices = {view: bytearray() for view in VIEWS}

    @property
    def rows_left(self) -> int:
        return self._size - len(self._indices[PLAIN]) // 8

    def add(
        self, indices: dict[int, Array], limit_of: Callable[[int], float], within: dict[int, float]
    ) -> list[tuple[int, float]]:
        """Gives the views and the quantiles of the blocks that these rows finish.

        `within` has the rows that are an episode's alarms, each with how many rows into the episode
        it is, or with infinity if it may not count as it is.
        """
        if within:
            rows = np.fromiter(within, int)
            into_block = (rows + self._size - self.rows_left) % self._size
            lasting = np.fromiter(within.values(), float) > into_block
            indices = {view: index.copy() for view, index in indices.items()}
            for view, index in indices.items():
                limit = limit_of(view)
                index[
                    rows[(index[rows] > limit) & (lasting | (index[rows] > FAINT[view] * limit))]
                ] = limit
        quantiles = []
        start = 0
        while start < len(indices[PLAIN]):
            stop = start + self.rows_left
            for view, index in indices.items():
                self._indices[view] += index[start:stop].tobytes()
            if not self.rows_left:
                quantiles += self._finish()
            start = stop
        return quantiles

    def forget_views(self) -> None:
        self._indices |= {DAILY: bytearray(), CHANGE: bytearray()}

    def _finish(self) -> list[tuple[int, float]]:
        blocks = {view: np.frombuffer(packed) for view, packed in self._indices.items()}
        self._indices = {view: bytearray() for view in VIEWS}
        used = {view: index for view, index in blocks.items() if 2 * len(index) >= self._size}
        return [(view, quantile(used[view], rate_of(view, used, self._rate))) for view in used]

    def state(self) -> State:
        """Only the highest indices can matter to the quantile, so the others are only counted."""
        most = math.ceil(self._rate * self._size) + 2
        blocks = [np.sort(np.frombuffer(bytes(packed))) for packed in self._indices.values()]
        highest = np.array([np.r_[np.zeros(most), index][-most:] for index in blocks])
        return {"counts": [len(index) for index in blocks], "highest": highest}

    def restore(self, state: "stored.Block") -> None:
        for view, count, highest in zip(VIEWS, state.counts, state.highest, strict=True):
            count = min(count, self._size - 1)
            self._indices[view] += np.r_[np.zeros(count), highest][len(highest) :].tobytes()

    def resume(self, index: Array) -> None:
        """Takes every index of the plain rows, as format version 1 stored them."""
        self._indices[PLAIN] += index[1 - self._size :].tobytes()


def autocorrelation(rows: Array) -> float:
    """The highest of the columns', from one row to the next, and at least 0."""
    present = ~np.isnan(rows)
    values = np.where(present, rows, 0.0)
    centred = np.where(present, values - values.sum(axis=0) / present.sum(axis=0).clip(1), 0.0)
    squares = (centred * centred).sum(axis=0)
    products = (centred[1:] * centred[:-1]).sum(axis=0)
    return float((products / np.where(squares > 0, squares, 1)).max(initial=0))


def doubt(rows: float, memory: float) -> float:
    """How far a model of so few rows may be exceeded by the normal rows to come.

    `memory` is their autocorrelation. The first rows of a slow stream show little of its range.
    """
    return float(max(TRUSTED_ROWS / max(rows, 1), 1) ** memory)


def first_limit(index: Array, rate: float, freedom: float) -> float:
    """A limit from the indices of one sample.

    A quantile that rests on one or two rows can blind the monitor. So one that rests on a few is
    taken, and carried out to the wanted rate as if the rest of the tail were Gaussian.
    """
    firm = max(rate, FIRM_ROWS / len(index))
    return quantile(index, firm) * chi2_limit(freedom, rate) / chi2_limit(freedom, firm)


def held_out(rows: Array, options: Options, scorer: Scorer, policy: Policy) -> Array | None:
    """Each row's index by a model of the other contiguous folds; None if the rows are too few."""
    count, width = rows.shape
    if scorer.kind == "theory" or count < 2 * FOLDS:
        return None
    k = len(scorer.basis.variances)
    plain = replace(options, n_components=k, half_life=None, window=None)
    scores = []
    few = width > 256 or policy.smoothing or scorer.kind == "combined"
    for fold in np.array_split(np.arange(count), FEW_FOLDS if few else FOLDS):
        others, learner = np.delete(rows, fold, axis=0), Learner(plain, width)
        learner.add(others)
        estimate: Gaussian | None = None
        if scorer.estimate and (holed := imputed.converged(others, 3, scorer.estimate)):
            estimate = imputed.estimate(learner.summary(), holed)
        unseen = Scorer(learner.basis(), scorer.kind, scorer.rate, estimate, scorer.noise).measure(
            rows[fold]
        )
        scores.append(unseen.distance)
    return np.concatenate(scores)


class Sample:
    """Evenly spaced blocks of contiguous rows from one pass of unknown length."""

    def __init__(self, width: int) -> None:
        self.capacity = max(min(SAMPLE_ROWS, SAMPLE_VALUES // width), SAMPLE_BLOCK)
        self.seen, self.stride = 0, 1
        self.parts: list[tuple[Array, Array, Array]] = []  # block numbers, rows and times

    def add(self, rows: Rows, times: Array | None = None) -> None:
        start, self.seen = self.seen, self.seen + rows.shape[0]
        while self.seen > self.capacity * self.stride:
            self.stride *= 2
            kept = ((*part, part[0] % self.stride == 0) for part in self.parts)
            self.parts = [(b[keep], r[keep], t[keep]) for b, r, t, keep in kept if keep.any()]
        blocks = np.arange(start, self.seen) // SAMPLE_BLOCK
        if len(places := np.flatnonzero(blocks % self.stride == 0)):
            stamps = np.full(len(places), np.nan) if times is None else times[places]
            self.parts.append((blocks[places], dense(rows[places]), stamps))

    def change_columns(self, change: ColumnChange) -> None:
        self.parts = [(blocks, change.rows(rows), times) for blocks, rows, times in self.parts]

    def rows(self) -> Array:
        return np.concatenate([rows for _, rows, _ in self.parts], dtype=np.float64)

    def times(self) -> Array | None:
        times = np.concatenate([times for _, _, times in self.parts])
        return None if np.isnan(times).all() else times
