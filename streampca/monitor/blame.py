"""Which features are to blame for an index z'Mz, and what they should have read.

Feature j contributes (Mz)_j^2 / M_jj, which is what would go if it alone were put right (Alcala and
Qin, "Reconstruction-based contribution for process monitoring", 2009). Unlike plain residuals,
these are largest for the feature at fault. Its correlates still get a share, so an episode puts
features right one after another, until what is left would not alarm.

Features that are tied, as a processor's busy and idle shares are, cannot be put right one at a
time. So where that fails, all that are out of their own range are put right together.
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from streampca.core.holes import RIDGE
from streampca.core.rows import Array
from streampca.monitor.distance import LARGEST

BLAMED = 3  # for each alarmed row
MOST_NAMED = 5  # for an episode
# A further feature is named only if it explains this share of what the first does.
LEAST_SHARE = 0.1
# A feature is named beside the first if the rows cannot tell the two apart: if putting it right
# instead leaves no more than this many squared deviations more.
TIE = 4.0
# In M, the direction in which tied columns move together has about RIDGE of their diagonal.
FINE_RIDGE = RIDGE / 10_000
MOST_TIED = 256
OUTLYING = 9.0  # in squared deviations of a column's own spread


class Metric(Protocol):
    """The matrix M of an index."""

    @property
    def diagonal(self) -> Array: ...

    @property
    def variances(self) -> Array:
        """Each column's own, and infinity for a constant one."""

    def pull(self, deviations: Array) -> Array:
        """The deviations times M."""


class Suspect(NamedTuple):
    """One alarmed row, as the view that alarmed saw it."""

    view: int
    anomaly: float
    values: Array  # (d,) as they were read
    deviations: Array  # (d,) from what the view expected, with holes filled


def contributions(metric: Metric, deviations: Array, holes: Array | None) -> Array:
    """(n, d): how much of each row's index would go if one feature alone were put right."""
    with np.errstate(over="ignore", invalid="ignore"):
        shares = _gains(metric.pull(deviations), metric.diagonal)
    if holes is not None:
        shares[holes] = 0
    return shares


def _gains(pull: Array, diagonal: Array) -> Array:
    scaled = pull / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    gains: Array = np.fmin(scaled * scaled, LARGEST / len(diagonal))
    return gains


def most_to_blame(shares: Array) -> Array:
    """Along the last axis, the columns of the few largest contributions, largest first."""
    return (-shares).argsort(kind="stable")[..., :BLAMED]


def typical(suspects: list[Suspect]) -> Suspect:
    """The one of median severity, or the worse of the middle two."""
    return sorted(suspects, key=lambda suspect: suspect.anomaly)[len(suspects) // 2]


def of_typical_view(suspects: list[Suspect]) -> list[Suspect]:
    view = typical(suspects).view
    return [suspect for suspect in suspects if suspect.view == view]


def evened(suspects: list[Suspect]) -> Array:
    """Their deviations, none larger than the typical one's, so that no row outvotes the others."""
    most = typical(suspects).anomaly
    return np.array([s.deviations * min(most / s.anomaly, 1) ** 0.5 for s in suspects])


def culprits(metric: Metric, suspects: list[Suspect], first_input: int) -> dict[int, float]:
    """The columns that explain some rows of one view, each with its error in the typical row.

    That is measured from the column's mean given the values that are present and not to blame.
    """
    chosen = typical(suspects)
    row = [suspect is chosen for suspect in suspects].index(True)
    deviations = evened(suspects)
    holes = np.flatnonzero(np.isnan(chosen.values)).tolist()
    with np.errstate(over="ignore", invalid="ignore"):
        pull = metric.pull(deviations)
        allowed = float(deviations[row] @ pull[row]) / chosen.anomaly
        named, rivals = _select(metric, deviations, pull, holes, allowed, first_input)
        is_explained = partial(_is_explained, metric, deviations, pull, allowed)
        if not is_explained(holes + named):
            outlying = _outlying(metric, deviations, holes, first_input)
            if outlying and is_explained(holes + outlying):
                named, rivals = outlying, []
        errors = _errors(metric, pull[row], named, holes)
        for rival in rivals:
            if rival not in errors:
                errors[rival] = _errors(metric, pull[row], [rival], holes)[rival]
    return errors


def _is_explained(
    metric: Metric, deviations: Array, pull: Array, allowed: float, free: list[int]
) -> bool:
    """Whether the rows would be quiet with these columns put right."""
    errors = _moves(metric, pull.T, free).T
    left = np.vecdot(deviations, pull) - np.vecdot(pull[:, free], errors)
    return bool(left.mean() <= allowed)


def _outlying(metric: Metric, deviations: Array, holes: list[int], first: int) -> list[int]:
    """The columns that are far from their own means, the farthest first."""
    squares = (deviations**2).mean(axis=0) / metric.variances
    squares[holes] = squares[:first] = 0
    order = (-squares).argsort(kind="stable")[:MOST_TIED]
    columns: list[int] = order[squares[order] > OUTLYING].tolist()
    return columns


def _select(
    metric: Metric, deviations: Array, pull: Array, holes: list[int], allowed: float, first: int
) -> tuple[list[int], list[int]]:
    """Forward selection. It gives the columns chosen, and those that tie with the first."""
    named: list[int] = []
    rivals: list[int] = []
    largest = 0.0
    while len(named) < MOST_NAMED:
        free = holes + named
        columns = _columns(metric, free, pull.shape[1])
        weights = solved(columns[:, free], columns, FINE_RIDGE) if free else columns
        left = pull - pull[:, free] @ weights
        diagonal = metric.diagonal - (columns * weights).sum(axis=0)
        gains = _gains(left, diagonal * (diagonal > 1e-9 * metric.diagonal)).sum(axis=0)
        gains[free] = 0
        gains[:first] = 0
        best = int(gains.argmax())
        explained = np.vecdot(deviations, left).mean() <= allowed
        if not gains[best] > LEAST_SHARE * largest or (named and explained):
            break
        if not named:
            largest = gains[best]
            close = gains > max(largest - TIE, 0.9 * largest)
            rivals = [int(j) for j in most_to_blame(gains) if close[j]]
        named.append(best)
    return named, rivals


def _columns(metric: Metric, columns: list[int], width: int) -> Array:
    units = np.zeros((len(columns), width))
    units[np.arange(len(columns)), columns] = 1
    return metric.pull(units)


def _moves(metric: Metric, pull: Array, free: list[int]) -> Array:
    """How far these columns must move back to lower the index most. `pull` is (d,) or (d, n)."""
    return solved(_columns(metric, free, len(pull))[:, free], pull[free], FINE_RIDGE)


def _errors(metric: Metric, pull: Array, named: list[int], holes: list[int]) -> dict[int, float]:
    return dict(zip(named, _moves(metric, pull, named + holes).tolist(), strict=False))


def solved(matrix: Array, right: Array, ridge: float = RIDGE) -> Array:
    """Solves a symmetric system that may be singular, whatever the units of its columns."""
    diagonal = matrix.diagonal()
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled = matrix / np.outer(scale, scale)
    scaled.flat[:: len(scaled) + 1] += ridge
    solution: Array = (np.linalg.solve(scaled, (right.T / scale).T).T / scale).T
    return solution
