"""The episode of a stream that has stopped sending rows."""

from streampca.monitor.episodes import Episode, Episodes


class Silence:
    """Holds the episode while it is open. The stream's `Clock` says how long a pause may be."""

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes
        self.episode = next((e for e in episodes.ongoing if e.kind == "silent"), None)

    def begin(self, row: int, since: float, seconds: float) -> None:
        """Takes the last row before the silence, and that row's time."""
        self.episode = Episode(row, row, since, since + seconds, kind="silent")
        self._episodes.open(self.episode, row)

    def end(self, row: int, time: float | None = None, accepted: bool = False) -> None:
        if self.episode:
            self.episode.last_time = time or self.episode.last_time
            self._episodes.close(self.episode, row, accepted)
            self.episode = None
