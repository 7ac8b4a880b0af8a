"""How far a worker has run ahead of its model, in rows and in the records' own time.

Live, a new model comes within a second. Behind a backlog, that second can hold a month of a slow
sensor's records, all scored on one stale model and limit. So a worker that has covered both a
refresh's rows and a refresh's seconds waits for the next model. A fast topic never does.
"""

import numpy as np

from streampca.core.rows import Array

LEAST_ROWS = 50
ROWS_FOR_A_RATE = 500


class Staleness:
    def __init__(self, most_seconds: float) -> None:
        self.most_seconds = most_seconds
        self.marks: dict[int, float] = {}  # by partition, the latest time reached
        self.allowance = 0  # how many rows it takes to cover `most_seconds`, at the latest rate
        self.slow = False  # whether that is no more than `most_rows`
        self.reset(LEAST_ROWS)

    def reset(self, most_rows: int) -> None:
        self.most_rows, self.rows, self.seconds = most_rows, 0, 0.0

    def see(self, partition: int, times: Array) -> None:
        # Medians that only go forward, so that disorder in a fast topic is not taken for time.
        middle = float(np.median(times))
        mark = self.marks.get(partition, times.item(0))
        self.marks[partition] = max(mark, middle)
        self.rows += len(times)
        self.seconds += max(middle - mark, 0) / len(self.marks)
        if self.rows >= min(self.most_rows, ROWS_FOR_A_RATE):
            needed = self.rows * self.most_seconds / max(self.seconds, 1e-6)
            # Many devices may report at one instant, so a rate is not trusted far ahead.
            self.allowance, self.slow = int(min(needed, 4 * self.rows)), needed <= self.most_rows

    @property
    def room(self) -> int:
        return max(max(self.allowance, self.most_rows) - self.rows, LEAST_ROWS)

    @property
    def stale(self) -> bool:
        return self.rows >= self.most_rows and self.seconds >= self.most_seconds
