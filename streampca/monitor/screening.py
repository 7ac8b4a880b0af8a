"""Rows to leave out of a warm-up, when there is no model yet to judge them by."""

import warnings
from typing import NamedTuple

import numpy as np

from streampca.core.rows import Array, rows_with_holes
from streampca.monitor.distance import Mahalanobis
from streampca.monitor.scorer import ABSURD

# A value this many typical deviations from its column's median would own the column's variance.
WILD = 1e3
# Spikes are at most this share of the rows, and at least this many times as far out as any other.
MOST_SPIKES = 0.2
APART = 2.0
# The other rows are all within this many deviations. In a heavier tail, a gap is only chance.
LIGHT_TAIL = 6.0
MOST_SCREENED_COLUMNS = 128
FEWEST_VALUES = 20


class Bounds(NamedTuple):
    """Tells wild values from ordinary ones by medians, for when there is no model to judge by."""

    centre: Array  # (d,)
    reach: Array  # (d,) the farthest that an ordinary value lies from the centre

    @classmethod
    def of(cls, rows: Array) -> "Bounds | None":
        """None where most rows would be wild, since that is then what the rows are like."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN columns
            median = np.nanmedian if np.isnan(rows).any() else np.median
            centre = median(rows, axis=0)
        distance = np.nan_to_num(np.abs(rows - centre))
        moves = np.count_nonzero(distance, axis=0)
        middle = -(moves // 2 + 1).clip(max=len(rows))
        typical = np.sort(distance, axis=0)[middle, np.arange(len(centre))]
        known = moves >= 3
        usual = np.median(typical[known]) if known.any() else 1.0
        bounds = cls(centre, np.where(known, WILD * typical, ABSURD * np.fmax(abs(centre), usual)))
        return bounds if 2 * ordinary(rows, bounds).sum() > len(rows) else None


def ordinary(rows: Array, bounds: Bounds | None) -> Array:
    """Marks the rows that have no wild value."""
    if bounds is None:
        return np.ones(len(rows), bool)
    mask: Array = ~(np.abs(rows - bounds.centre) > bounds.reach).any(axis=1)
    return mask


def without_rare_columns(rows: Array) -> Array:
    """With holes for a column's values, where those are too few to give the sketch its scale."""
    counts = np.count_nonzero(~np.isnan(rows), axis=0)
    rare = (counts > 0) & (counts < min(FEWEST_VALUES, len(rows) / 4))
    return np.where(rare, np.nan, rows) if rare.any() else rows


def spikes(rows: Array) -> Array:
    """Marks scattered rows that lie well apart from all the rest.

    Once learned, a spike in every fifteenth row is only four deviations out, however large it is.
    So the rows are measured against those that are left when the farthest are trimmed.
    """
    marks = np.zeros(len(rows), bool)
    whole = np.flatnonzero(~rows_with_holes(rows))
    width = rows.shape[1]
    if width > MOST_SCREENED_COLUMNS or len(whole) < max(5 * width, 50):
        return marks
    rows = rows[whole]
    count = round((1 - MOST_SPIKES) * len(rows))
    order = np.arange(len(rows))
    for kept in (len(rows), count, count):
        shifted = rows - rows[order[0]]  # which is exact for a constant column
        centred = shifted - shifted[order[:kept]].mean(axis=0)
        covariance = centred[order[:kept]].T @ centred[order[:kept]] / kept
        distance = Mahalanobis(covariance, kept, covariance.diagonal() > 0, None)
        far = np.abs(distance.residuals(centred)).max(axis=1)
        order = np.argsort(far, kind="stable")
    tail = far[order[count - 1 :]]
    gaps = np.flatnonzero((tail[1:] > APART * tail[:-1]) & (tail[:-1] < LIGHT_TAIL))
    if len(gaps):
        places = np.sort(whole[order[count + gaps[-1] :]])
        marks[places] = len(places) >= 3 and np.median(np.diff(places)) > 1
    return marks
