"""Episodes as labelled series, from which an alert can say what broke."""

import copy
import hashlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from streampca.monitor.episodes import Episode, Reading
from streampca.observe.ledger import latest_event
from streampca.pipeline.board import Board, Notice
from streampca.pipeline.events import Event

# Of each kind, so that devices which have been switched off leave room for one that breaks.
# Open and ended episodes are also counted apart, so that neither pushes the other out.
MOST_LISTED = 100
MAX_LABEL_LENGTH = 200
LABELS = ("episode", "key", "kind", "feature", "value", "expected", "unit", "also")


def _label(text: str) -> str:
    """Text that is too long loses its middle to a digest, so that two such texts still differ."""
    encoded = text.encode(errors="backslashreplace")
    text = encoded.decode()
    if len(text) <= MAX_LABEL_LENGTH:
        return text
    end = f"...{hashlib.sha256(encoded).hexdigest()[:12]}...{text[-40:]}"
    return text[: MAX_LABEL_LENGTH - len(end)] + end


def _figure(value: float | None) -> str:
    return f"{value:.6g}" if value is not None and math.isfinite(value) else ""


def _labels(event: Event) -> list[str]:
    worst, *others = event.episode.readings or [Reading("", None, None)]
    return [
        _label(event.id),
        _label(event.key or ""),
        event.episode.kind,
        _label(str(worst.name)),
        _figure(worst.value),
        _figure(worst.expected),
        event.unit(worst.name),
        _label(", ".join(str(reading.name) for reading in others)),
    ]


def episode_series(notices: Iterable[Notice]) -> Iterator[Metric]:
    episodes = GaugeMetricFamily(
        "streampca_episode", "1 for an open episode, and 0 for one just ended.", labels=LABELS
    )
    accepted = GaugeMetricFamily(
        "streampca_accepted_episode", "1 for an episode that lasted until normal.", labels=LABELS
    )
    counts: Counter[tuple[str, bool]] = Counter()
    for notice in notices:
        is_open = notice.ended_at is None
        group = notice.opened.episode.kind, is_open
        counts[group] += 1
        if counts[group] <= MOST_LISTED:
            labels = _labels(notice.opened)
            episodes.add_metric(labels, is_open)
            # Whoever said that it is normal needs no warning that it now counts as normal.
            if notice.latest.event == "accepted" and notice.latest.episode.verdict != "normal":
                accepted.add_metric(labels, 1)
    yield episodes
    yield accepted
    yield GaugeMetricFamily(
        "streampca_unlisted_episodes",
        "Open and just-ended episodes that have no series, as there are too many.",
        sum(max(count - MOST_LISTED, 0) for count in counts.values()),
    )


class PolledBoard:
    """The board of an embedded monitor, which publishes no events: each scrape finds the changes.

    Episodes that had ended before it was made are history, and get no notice.
    """

    def __init__(self, episodes: Callable[[], list[Episode]]) -> None:
        self._episodes = episodes
        self._board = Board()
        self._lock = threading.Lock()  # scrapes may overlap
        self._known = {id: e for id, e in self._events().items() if e.event != "opened"}

    def _events(self) -> dict[str, Event]:
        """The latest event of each episode, by its id."""
        events = (latest_event(None, copy.copy(each), frozenset()) for each in self._episodes())
        return {event.id: event for event in events}

    def notices(self) -> list[Notice]:
        with self._lock:
            known = self._known
            self._known = latest = self._events()
            self._board.post(
                event
                for id, event in latest.items()
                if id not in known or known[id].episode.end != event.episode.end
            )
            # A monitor that is fitted again forgets its episodes without closing them.
            self._board.post(
                event._replace(event="closed")
                for id, event in known.items()
                if id not in latest and event.event == "opened"
            )
            return self._board.notices()
