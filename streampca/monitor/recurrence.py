"""Whether an episode is a fault that the stream has had before.

A monitor learns a little from each episode, because real streams have spikes and rough spells that
are no fault. For a fault that keeps coming back, that would add up until it was quiet.

Episodes are compared by how their rows deviate, in the index's own metric. The names that they
blame would not do: a fault may be wider than those, and of two features that follow each other, one
too high is the same fault as the other too low.
"""

from typing import TYPE_CHECKING

import numpy as np

from streampca.core.columns import ColumnChange
from streampca.core.rows import Array
from streampca.core.storage import State
from streampca.monitor.allowances import REACH
from streampca.monitor.blame import Metric
from streampca.monitor.episodes import Episode, Episodes

if TYPE_CHECKING:
    from streampca.monitor import stored

# An episode of no more alarms is a spike. They are learned, unless the episode recurs.
SPIKE_ALARMS = 4
# A fault is known once it has raised about as many alarms as a block's quantile rests on.
KNOWN_ALARMS = 15
MOST_COMPARED = 64
LEAST_COSINE = 0.7


def _weight(episode: Episode) -> int:
    """How many alarms of a fault an episode stands for."""
    if episode.verdict:
        return KNOWN_ALARMS if episode.verdict == "fault" else 0
    if episode.accepted or episode.end is None:
        return 0
    return 1 if episode.alarms <= SPIKE_ALARMS else episode.alarms


class Deviations:
    """Holds the latest episodes that had alarms, each with the mean deviation of its first ones."""

    def __init__(self) -> None:
        self._pairs: list[tuple[Episode, Array]] = []

    def note(self, episode: Episode, deviation: Array) -> None:
        others = [pair for pair in self._pairs if pair[0] is not episode]
        self._pairs = [*others[-MOST_COMPARED:], (episode, deviation)]

    def of(self, episode: Episode) -> list[Array]:
        """Its deviation, if that is still held."""
        return [deviation for other, deviation in self._pairs if other is episode]

    def last_recurs(self, metric: Metric) -> bool:
        earlier = [episode for episode, _ in self._pairs[:-1]]
        weights = np.array([_weight(episode) for episode in earlier])
        if weights.sum() < KNOWN_ALARMS:
            return False
        deviations = np.array([deviation for _, deviation in self._pairs])
        with np.errstate(over="ignore", invalid="ignore"):
            pull = metric.pull(deviations)
            lengths = np.sqrt(np.vecdot(deviations, pull))
            alike = deviations[:-1] @ pull[-1] > LEAST_COSINE * lengths[:-1] * lengths[-1]
        normal = np.array([episode.verdict == "normal" for episode in earlier])
        is_allowed = (alike & normal & (lengths[-1] <= REACH * lengths[:-1])).any()
        return not is_allowed and bool(weights[alike].sum() >= KNOWN_ALARMS)

    def change_columns(self, change: ColumnChange) -> None:
        self._pairs = [(episode, change.take(deviation)) for episode, deviation in self._pairs]

    def state(self) -> State | None:
        if not self._pairs:
            return None
        episodes, means = zip(*self._pairs, strict=True)
        return {"starts": [episode.start for episode in episodes], "means": np.array(means)}

    def restore(self, state: "stored.Deviations", episodes: Episodes) -> None:
        pairs = zip(map(episodes.find, state.starts), state.means, strict=True)
        self._pairs = [(episode, deviation) for episode, deviation in pairs if episode]
