"""The alarms with which an episode begins. Its blame is laid by them."""

from typing import TYPE_CHECKING

import numpy as np

from streampca.core.storage import State
from streampca.monitor.blame import Suspect, evened, of_typical_view
from streampca.monitor.episodes import Episode
from streampca.monitor.recurrence import Deviations
from streampca.monitor.remainder import Alarm
from streampca.monitor.views import PLAIN

if TYPE_CHECKING:
    from streampca.monitor import stored

ONSET_ALARMS = 8
# A feature with this share of the largest contribution is as much to blame.
AS_MUCH = 0.9


class Onset:
    """Holds a run's latest alarms until it is an episode, and then the next few."""

    def __init__(self) -> None:
        self._suspects: list[Suspect] = []
        self._worst: int | None = None  # the column most to blame for the first that `agrees` took

    def add(self, alarm: Alarm) -> None:
        self._suspects = [*self._suspects[1 - ONSET_ALARMS :], alarm.judged.suspect(alarm.place)]

    def agrees(self, alarm: Alarm) -> bool:
        """Whether an alarm blames the same feature as the run's first."""
        shares = alarm.judged.contributions(np.array([alarm.place]))[0]
        if self._worst is None:
            self._worst = int(shares.argmax())
        return bool(shares[self._worst] >= AS_MUCH * shares.max())

    def blame(self, episode: Episode, alarm: Alarm) -> None:
        episode.blame(alarm.judged.reference.readings(self._suspects))

    def recurs(self, episode: Episode, alarm: Alarm, known: Deviations) -> bool:
        """Notes how an episode's rows deviate, and says whether that is a known fault."""
        reference = alarm.judged.reference
        deviation = np.nan_to_num(evened(of_typical_view(self._suspects)).mean(axis=0))
        deviation[reference.scorer.constant] = 0  # a move there has no size
        known.note(episode, deviation)
        return known.last_recurs(reference.metric(PLAIN))

    def revise(self, episode: Episode, alarm: Alarm) -> None:
        """Takes an alarm of an open episode. Only its first few change the blame."""
        if 0 < len(self._suspects) < ONSET_ALARMS:
            self.add(alarm)
            if len(self._suspects) in (3, ONSET_ALARMS):
                self.blame(episode, alarm)

    def state(self, is_open: bool) -> State:
        suspects = [] if is_open and len(self._suspects) == ONSET_ALARMS else self._suspects
        return {
            "suspects": [suspect[:2] for suspect in suspects],
            "onset": np.array([suspect[2:] for suspect in suspects]) if suspects else None,
            "worst": self._worst,
        }

    def restore(self, state: "stored.Evidence") -> None:
        self._worst = state.worst
        if state.onset is not None:
            pairs = zip(state.suspects, state.onset, strict=True)
            self._suspects = [Suspect(*labels, *rows) for labels, rows in pairs]
