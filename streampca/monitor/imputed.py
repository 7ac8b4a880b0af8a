"""The covariance that the Mahalanobis index uses when rows have holes.

A pairwise matrix is noisy just where the index is most sensitive, in the faint directions. So rows
with holes are also summed here by expectation-maximization: each hole takes its conditional mean,
and the conditional covariance is added. With the model's complete rows, that gives the estimate.
"""

import copy
import math

import numpy as np

from streampca.core.covariance import Covariance
from streampca.core.holes import FullModel
from streampca.core.options import Options
from streampca.core.rows import Array, rows_with_holes
from streampca.core.summary import Summary, absorb
from streampca.monitor.scorer import Gaussian, Scorer, expectation


def _summed(filled: Array, weights: Array, uncertainty: Array) -> Covariance:
    summary = Covariance.empty(Options(), filled.shape[1])
    absorb(summary, filled, weights)
    summary.scatter += uncertainty
    return summary


def half_life_of(options: Options) -> float:
    """These sums cannot be windowed, so they fade with the same total weight as the window."""
    return options.window * math.log(2) if options.window else options.half_life or math.inf


def continued(
    earlier: Covariance | None, latest: Covariance | None, rows: int, options: Options
) -> Covariance | None:
    """A sum aged by `rows` more rows, and joined by the sum of those among them with holes."""
    if earlier and half_life_of(options) < math.inf:
        earlier.decay(0.5 ** (rows / half_life_of(options)))
    if earlier and latest:
        earlier.merge(latest)
    return earlier or latest


def summed(
    scorer: Scorer, options: Options, rows: Array, weights: Array | None
) -> Covariance | None:
    """The sum of the rows that have holes, by one step from the scorer's estimate."""
    if scorer.kind != "mahalanobis" or not np.count_nonzero(holed := rows_with_holes(rows)):
        return None
    shares = np.exp2(np.arange(1 - len(rows), 1) / half_life_of(options))
    shares = (shares if weights is None else shares * weights)[holed]
    filled, uncertainty = scorer.completed(rows[holed], shares)
    return _summed(filled, shares, uncertainty)


def converged(rows: Array, steps: int, start: Gaussian | None = None) -> Covariance | None:
    """The sum of the rows that have holes after `steps` iterations; None if none has."""
    holed = rows_with_holes(rows)
    if not holed.any():
        return None
    plain = Covariance.empty(Options(), rows.shape[1])
    plain.add(rows, None)
    mean, covariance = start or plain.moments(ddof=1)
    live, weights = covariance.diagonal() > 0, np.ones(holed.sum())
    for _ in range(steps):
        filled, uncertainty = expectation(FullModel(covariance), mean, live, rows[holed], weights)
        imputed = _summed(filled, weights, uncertainty)
        mean, covariance = estimate(plain, imputed)
    return imputed


def estimate(summary: Summary, imputed: Covariance) -> Gaussian:
    assert isinstance(summary, Covariance)
    pooled = copy.deepcopy(imputed)
    pooled.merge(Covariance(summary.mean, summary.scatter))
    return Gaussian(*pooled.moments(ddof=1))
