"""Whether an episode is a fault that the stream has had before.

A monitor learns a little from each episode, because real streams have spikes and rough spells that
are no fault. For a fault that keeps coming back, that would add up until it was quiet.

Episodes are compared by direction, in the index's own metric, and not by the names that they blame.
Of two features that follow each other, one too high is the same fault as the other too low.
"""

import numpy as np

from streampca.monitor.allowances import departure
from streampca.monitor.episodes import Episode
from streampca.monitor.reference import Reference
from streampca.monitor.views import PLAIN

# An episode of no more alarms is a spike. They are learned, unless the episode recurs.
SPIKE_ALARMS = 4
# A fault is known once it has raised about as many alarms as a block's quantile rests on.
KNOWN_ALARMS = 15
MOST_COMPARED = 64
LEAST_COSINE = 0.7


def recurs(episode: Episode, earlier: list[Episode], reference: Reference) -> bool:
    past = [other for other in earlier if other.alarms and other.end is not None][-MOST_COMPARED:]
    faults = [other for other in past if _weight(other)]
    weights = np.array([_weight(fault) for fault in faults])
    if weights.sum() < KNOWN_ALARMS:
        return False
    width = len(reference.scorer.basis.var)
    offsets = np.array([departure(each, reference.names, width) for each in [episode, *faults]])
    with np.errstate(over="ignore", invalid="ignore"):
        pull = reference.metric(PLAIN).pull(offsets)
        lengths = np.sqrt(np.vecdot(offsets, pull))
        alike = offsets[1:] @ pull[0] > LEAST_COSINE * lengths[0] * lengths[1:]
    return bool(weights[alike].sum() >= KNOWN_ALARMS)


def _weight(episode: Episode) -> int:
    """How many alarms of a fault a past episode stands for."""
    if episode.verdict:
        return KNOWN_ALARMS if episode.verdict == "fault" else 0
    if episode.accepted:
        return 0
    return 1 if episode.alarms <= SPIKE_ALARMS else episode.alarms
