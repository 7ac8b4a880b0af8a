"""Keeps a topic's history from paging: what was over long ago is no reason to wake anyone."""

from streampca.observe.history import History
from streampca.pipeline.board import Notice
from streampca.pipeline.stats import Stats

HISTORY_SECONDS = 3600.0


class Backlog:
    """Chooses the episodes that a scrape lists. Only a worker that reads Kafka holds any back."""

    def __init__(self, stats: Stats, history: History) -> None:
        self._stats = stats
        self._history = history
        self._listed: set[str] = set()  # these stay listed, so that their ends are seen

    @property
    def is_replaying(self) -> bool:
        """Whether the latest records are history, and more are waiting."""
        return bool(self._stats.lag) and self._is_old(self._history.latest_stamp)

    def news(self, notices: list[Notice]) -> list[Notice]:
        news = [n for n in notices if n.latest.id in self._listed or not self._is_history(n)]
        self._listed = {notice.latest.id for notice in news}
        return news

    def _is_history(self, notice: Notice) -> bool:
        if self.is_replaying:  # the records to come may end an episode that is open
            return True
        has_ended = notice.ended_at is not None
        is_from_kafka = self._stats.lag is not None
        return is_from_kafka and has_ended and self._is_old(notice.latest.episode.last_time)

    def _is_old(self, time: float | None) -> bool:
        return time is not None and self._history.clock() - time > HISTORY_SECONDS
