"""Spaces out the writing of state, so that a large one does not crowd out the records."""

import time

MIN_SECONDS = 0.5
BYTES_A_SECOND = 2_000_000


class Pace:
    def __init__(self) -> None:
        self.last, self.wait = time.monotonic(), MIN_SECONDS

    @property
    def ready(self) -> bool:
        return time.monotonic() - self.last >= self.wait

    def spend(self, size: int) -> None:
        self.last, self.wait = time.monotonic(), max(MIN_SECONDS, size / BYTES_A_SECOND)
