"""A worker's side of the shared basis: it scores on the published model, learns into a delta."""

import sys
import time
from dataclasses import replace

import numpy as np

from streampca.core.covariance import Covariance
from streampca.core.forgetting import History
from streampca.core.rows import Array, block_rows, of_weight, spans
from streampca.kafka.chunks import chunked
from streampca.kafka.client import Messages
from streampca.kafka.job import Job
from streampca.kafka.pace import Pace
from streampca.kafka.staleness import Staleness
from streampca.kafka.state import Delta, Offsets
from streampca.monitor.baseline import continued, imputed_sum
from streampca.monitor.monitor import Monitor
from streampca.monitor.watch import Scores, Watch
from streampca.pipeline.batch import Batch
from streampca.pipeline.stats import Stats

AWAIT_SECONDS = 1.0


class Shared:
    """Smoothing and episodes follow each partition's own order."""

    def __init__(self, job: Job, worker: str, stats: Stats) -> None:
        self.job, self.worker, self.stats = job, worker, stats
        self.staleness = Staleness(job.settings.refresh_seconds)
        self.watches: dict[int, Watch] = {}
        self.pace, self.awaits_until = Pace(), 0.0
        self._clear()
        stats.watches = lambda: list(self.watches.values())

    def _clear(self) -> None:
        self.history: History | None = None
        self.imputed: Covariance | None = None
        self.shift: Array | None = None
        self.rows = 0

    def adopt(self, monitor: Monitor) -> None:
        self.monitor = self.stats.monitor = monitor
        self.staleness.reset(monitor.stream.learner.period)
        self.awaits_until = 0.0

    @property
    def round_records(self) -> int:
        """Few while the model knows little, and none while the next one is awaited."""
        if self.monitor.stream.frozen:
            return sys.maxsize
        if time.monotonic() < self.awaits_until:
            return 0
        rooms = [max(self.monitor.pca.n_samples_seen_, 500), self.staleness.room]
        if self.staleness.slow:  # so that a shift is accepted at the row at which it would be live
            rooms += [w.until_acceptance for w in self.watches.values() if w.withholding]
        return min(rooms)

    def score(self, batch: Batch, learn: bool) -> Scores:
        """Of one partition's rows. Those not to be learned were the leader's, in the warm-up."""
        assert batch.envelopes
        if not learn:
            result = replace(self.monitor.score(batch.rows), warming_up=np.ones(len(batch), bool))
            self.stats.tally.add(result)
            return result
        partition, stream = batch.envelopes.partitions[0], self.monitor.stream
        if partition not in self.watches:
            policy, names = self.monitor.policy, stream.watch.episodes.names
            self.watches[partition] = Watch(policy, names, stream.learner, self.stats.tally)
            self.watches[partition].episodes.where = f"partition {partition}"
        watch, times = self.watches[partition], batch.envelopes.seconds()
        if not stream.frozen:
            self.staleness.see(partition, times)
        blocks = spans(len(batch), block_rows(stream.learner.width, least=1024))
        return Scores.joined([self._see(watch, batch.rows[span], times[span]) for span in blocks])

    def _see(self, watch: Watch, rows: Array, times: Array) -> Scores:
        baseline, options = self.monitor.baseline, self.monitor.pca.options
        scorer, rows = baseline.scorer(), self.monitor.pca.embed(rows)
        result, weights = watch.see(scorer, baseline.limit.value(scorer), rows, times)
        rows, weights = of_weight(rows, weights)
        if self.monitor.policy.learn != "none" and len(rows):
            self.history = self.history or History(options, rows.shape[1])
            self.history.add(rows, weights)
            holed = imputed_sum(scorer, options, rows, weights)
            self.imputed = continued(self.imputed, holed, len(rows), options)
            self.rows += len(rows)
        if watch.persists:
            self.shift = watch.run_rows
            watch.accept()
        return result

    @property
    def due(self) -> bool:
        doubled = self.rows >= self.monitor.pca.n_samples_seen_
        return self.pace.ready or doubled or self.shift is not None or self.staleness.stale

    def store(self, starts: Offsets, stops: Offsets) -> list[Messages]:
        quantiles = [q for watch in self.watches.values() for q in watch.take_quantiles()]
        summary = self.history.total() if self.history else None
        delta = Delta(starts, stops, self.rows, summary, self.imputed, quantiles, self.shift)
        if self.staleness.stale or self.shift is not None:
            delta.awaited, self.awaits_until = True, time.monotonic() + AWAIT_SECONDS
            self.staleness.reset(self.monitor.stream.learner.period)
        value = delta.dumps()
        self.pace.spend(len(value))
        self._clear()
        return [chunked(self.job.topic("deltas"), self.worker, value)]
