"""When a stream's basis is solved again, in one process and on Kafka alike."""

from dataclasses import dataclass
from enum import Enum

# Solving for each single row of a warm-up would cost more than the next million rows.
PROVISIONAL_GROWTH = 1.25


class Phase(Enum):
    """While a stream warms up, its rows are learned first and its bases are provisional."""

    WARMING_UP = "warming up"
    LIVE = "live"


@dataclass(frozen=True)
class Schedule:
    """A refresh ends the warm-up. More come at each doubling, until they are a period apart.

    >>> [Schedule(warmup=100, period=500).next_refresh(n) for n in (0, 100, 250, 400, 500)]
    [100, 200, 400, 500, 1000]
    """

    warmup: int
    period: int

    def next_refresh(self, n_samples: int) -> int:
        """The count of rows at which a live stream next solves, once it has learned `n_samples`."""
        if n_samples >= self.period:
            return (n_samples // self.period + 1) * self.period
        return min(self.warmup << (n_samples // self.warmup).bit_length(), self.period)

    def is_due(self, solved: int, n_samples: int) -> bool:
        """Whether a period's rows have come since a basis was solved from `solved` rows."""
        return n_samples - solved >= self.period

    def is_overdue(self, solved: int, n_samples: int) -> bool:
        """Whether the rows have doubled since then."""
        return n_samples >= 2 * solved
