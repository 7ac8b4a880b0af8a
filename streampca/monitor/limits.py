"""Alarm limits from the scores of rows that the model had not yet seen.

A model fits its own rows too well, and neighbouring rows too, so a first limit comes from folds of
contiguous rows, each scored by a model of the others. In a stream every score is out of sample.
There the limit is the third highest of the last nine blocks' quantiles, which an incident in a
block or two does not move. Alarmed rows count too: a limit fitted to rows that passed it runs away.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.learner import Learner
from streampca.core.options import Options
from streampca.core.rows import Array, Rows, dense
from streampca.monitor import imputed
from streampca.monitor.policy import Policy
from streampca.monitor.scorer import Gaussian, Scorer
from streampca.monitor.theory import chi2_limit

RECENT_BLOCKS = 9
# Real streams have rough spells, so the median block would be exceeded far too often overall.
TYPICAL_BLOCK = 0.7
FOLDS = 10
FIRM_ROWS = 5
WIDE_FOLDS = 4  # each fold is a solve
SAMPLE_ROWS = 10_000
SAMPLE_VALUES = 2**24
SAMPLE_BLOCK = 100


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

    def merged(self, other: "Limit") -> "Limit":
        both = sorted(self.recent + other.recent)
        return Limit(both[:: math.ceil(len(both) / RECENT_BLOCKS) or 1])

    @property
    def settled(self) -> bool:
        return len(self.recent) == RECENT_BLOCKS

    def value(self, scorer: Scorer) -> float:
        # Rows that never varied score 0, and so would their limit.
        blocks = sorted(self.recent) or [0.0]
        calibrated = blocks[round(TYPICAL_BLOCK * (len(blocks) - 1))]
        return calibrated if calibrated > 1e-3 else scorer.nominal_limit


def held_out(rows: Array, options: Options, scorer: Scorer, policy: Policy) -> list[float]:
    """The limit by cross-validation over contiguous folds; none if the rows are too few."""
    count, width = rows.shape
    if scorer.kind == "theory" or count < 2 * FOLDS:
        return []
    k = len(scorer.basis.variances)
    plain = replace(options, n_components=k, half_life=None, window=None)
    scores = []
    for fold in np.array_split(np.arange(count), FOLDS if width <= 256 else WIDE_FOLDS):
        others, learner = np.delete(rows, fold, axis=0), Learner(plain, width)
        learner.add(others)
        estimate: Gaussian | None = None
        if scorer.estimate and (holed := imputed.converged(others, 3, scorer.estimate)):
            estimate = imputed.estimate(learner.summary(), holed)
        unseen = Scorer(learner.basis(), scorer.kind, scorer.rate, estimate).measure(rows[fold])
        scores.append(unseen.distance)
    # A quantile that rests on one or two rows can blind the monitor. So one that rests on a few is
    # taken, and carried out to the wanted rate as if the rest of the tail were Gaussian.
    rate, firm = scorer.rate, max(scorer.rate, FIRM_ROWS / count)
    stretch = chi2_limit(scorer.freedom, rate) / chi2_limit(scorer.freedom, firm)
    return [stretch * quantile(smoothed(np.concatenate(scores), policy.smoothing, None), firm)]


class Sample:
    """Evenly spaced blocks of contiguous rows from one pass of unknown length."""

    def __init__(self, width: int) -> None:
        self.capacity = max(min(SAMPLE_ROWS, SAMPLE_VALUES // width), SAMPLE_BLOCK)
        self.seen, self.stride = 0, 1
        self.parts: list[tuple[Array, Array]] = []  # block numbers, and rows

    def add(self, rows: Rows) -> None:
        start, self.seen = self.seen, self.seen + rows.shape[0]
        while self.seen > self.capacity * self.stride:
            self.stride *= 2
            kept = ((blocks, part, blocks % self.stride == 0) for blocks, part in self.parts)
            self.parts = [(blocks[keep], part[keep]) for blocks, part, keep in kept if keep.any()]
        blocks = np.arange(start, self.seen) // SAMPLE_BLOCK
        if len(places := np.flatnonzero(blocks % self.stride == 0)):
            self.parts.append((blocks[places], dense(rows[places])))

    def change_columns(self, change: ColumnChange) -> None:
        self.parts = [(blocks, change.rows(part)) for blocks, part in self.parts]

    def rows(self) -> Array:
        return np.concatenate([part for _, part in self.parts], dtype=np.float64)
