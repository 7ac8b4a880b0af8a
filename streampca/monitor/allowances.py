"""Departures that a person has judged normal. They are allowed for good, in every view.

Learning an episode's rows would not do, since their weight fades as more rows come. So the
direction of the departure is kept, and a row is judged by what is left when it is moved back
along that direction, by up to a little more than the episode's own size.
"""

import numpy as np

from streampca.core.rows import Array
from streampca.monitor.blame import Metric
from streampca.monitor.episodes import Episode

MOST_ALLOWANCES = 64  # two for each verdict: that of the blamed features, and that of them all
REACH = 1.5


def departure(episode: Episode, names: tuple[object, ...], width: int) -> Array:
    """(d,): how far each feature that an episode blames was from what was expected."""
    offset = np.zeros(width)
    for name, value, expected in episode.readings:
        if name in names and value is not None and expected is not None:
            offset[width - len(names) + names.index(name)] = value - expected
    return offset


def allowed(
    index: Array, deviations: Array, metric: Metric, offsets: Array, both_ways: bool
) -> Array:
    """The index of each row after the move that lowers it most."""
    with np.errstate(over="ignore", invalid="ignore"):
        pull = metric.pull(deviations)
        sizes = np.vecdot(offsets, metric.pull(offsets)).clip(1e-300)
        along = pull @ offsets.T
        moves = (along / sizes).clip(-REACH * both_ways, REACH)
        saved = (moves * (2 * along - moves * sizes)).max(axis=1)
        left: Array = np.fmin(1 - saved / np.vecdot(deviations, pull), 1).clip(0)
    lowered: Array = index * left
    return lowered
