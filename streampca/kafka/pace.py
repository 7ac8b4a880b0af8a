"""Spaces out the writing of state, so that a large one does not crowd out the records."""

from streampca.pipeline.gather import Clock

MIN_SECONDS = 0.5
BYTES_A_SECOND = 2_000_000


class Pace:
    """Holds when state was last written, and how long to wait after that."""

    def __init__(self, clock: Clock, bytes_a_second: float = BYTES_A_SECOND) -> None:
        self._bytes_a_second = bytes_a_second
        self._clock = clock
        self._last = clock()
        self._wait = MIN_SECONDS

    @property
    def seconds_since(self) -> float:
        return self._clock() - self._last

    @property
    def ready(self) -> bool:
        return self.seconds_since >= self._wait

    def hurry(self) -> None:
        self._wait = 0.0

    def spend(self, size: int) -> None:
        self._last = self._clock()
        self._wait = max(MIN_SECONDS, size / self._bytes_a_second)
