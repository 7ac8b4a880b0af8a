"""A monitor's own stream: the warm-up, then steps that end where the basis or limit may change.

Every step ends at a row that the count of rows decides, so how the input was cut does not matter.
"""

import numpy as np

from streampca.core.learner import PROVISIONAL_GROWTH
from streampca.core.rows import Array, block_rows
from streampca.monitor.baseline import Baseline
from streampca.monitor.watch import Scores, Watch, judged

LOOK_AHEAD = 200


class Stream:
    def __init__(self, baseline: Baseline, watch: Watch) -> None:
        self.baseline, self.watch, self.learner = baseline, watch, baseline.learner
        self.frozen = baseline.policy.learn == "none"
        self.block_rows = block_rows(self.learner.width, least=256)
        # Held, to leave out a wild one once there are more to judge by.
        self.warmup_rows = np.empty((0, self.learner.width))

    @property
    def room(self) -> int:
        """How many more rows are sure to meet the same basis and the same limit."""
        if not self.learner.warm:
            return self.learner.warmup - self.watch.seen
        return self.watch.room if self.frozen else min(self.watch.room, self.learner.room)

    @property
    def stride(self) -> int:
        """The most rows to offer the next step."""
        if not self.learner.warm:
            return self.room
        if self.frozen:
            return self.block_rows if self.baseline.limit.settled else self.watch.block_room
        # Withheld rows bring a refresh no nearer. Without looking past it, an outage could be
        # crossed a row at a time.
        return min(self.watch.block_room, self.learner.room + LOOK_AHEAD * self.watch.withholding)

    def step(self, rows: Array, times: Array | None) -> Scores:
        """Scores and learns the first of `rows`: as many as the result has."""
        if not self.learner.warm:
            return self._warm_up(rows)
        baseline, watch, scorer = self.baseline, self.watch, self.baseline.scorer()
        room = len(rows) if self.frozen else self.learner.room
        result, weights = watch.see(scorer, baseline.limit.value(scorer), rows, times, room)
        baseline.observe(watch.take_quantiles())
        if not self.frozen:
            baseline.learn(rows[: len(result.alarm)], weights)
        if watch.persists and watch.until_acceptance == baseline.policy.accept_after:
            baseline.accept(watch.run_rows)
            watch.accept()
        return result

    def _warm_up(self, rows: Array) -> Scores:
        baseline, watch = self.baseline, self.watch
        held = self.warmup_rows = np.concatenate([self.warmup_rows, rows])
        watch.seen = len(held)
        last, warm = self.learner.last_basis, len(held) == self.learner.warmup
        if warm or len(rows) > 1 or not last or len(held) >= PROVISIONAL_GROWTH * last.n_samples:
            learned = baseline.restart(held, warm)[-len(rows) :]
        else:
            learned = np.ones(1, bool)
        if warm:
            self.warmup_rows = held[:0].copy()
        scorer = baseline.scorer()
        measured = scorer.measure(rows)
        anomaly = measured.distance / baseline.limit.value(scorer)
        anomaly = np.where(learned, anomaly.clip(max=1), anomaly)
        result, _ = judged(scorer, measured, anomaly, len(watch.episodes.names), warming_up=True)
        watch.tally.add(result)
        return result

    def refresh(self) -> None:
        with self.learner.lock:
            if len(self.warmup_rows):
                self.baseline.restart(self.warmup_rows, warm=False)
            self.learner.refresh()
