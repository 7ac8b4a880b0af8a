"""The first records choose the features and warm the model up, so a source gathers them."""

from collections.abc import Callable

Clock = Callable[[], float]

SAMPLE_RECORDS = 2000
GATHER_SECONDS = 1.0


class Gathering:
    """Says when the first records are enough: many of them, or all that a slow source has sent."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._deadline: float | None = None

    def is_over(self, waiting: int) -> bool:
        """Takes the number of records that have come. The wait starts with the first."""
        if waiting and self._deadline is None:
            self._deadline = self._clock() + GATHER_SECONDS
        late = self._deadline is not None and self._clock() >= self._deadline
        return late or waiting >= SAMPLE_RECORDS
