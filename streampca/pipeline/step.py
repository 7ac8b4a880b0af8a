"""One process's whole job: batches in, scored and learned, outputs and rejects out."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Protocol

from streampca.core.threads import suit_width
from streampca.monitor.monitor import Monitor
from streampca.monitor.watch import Scores
from streampca.pipeline import models
from streampca.pipeline.batch import Batch
from streampca.pipeline.selection import Selection
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")


class Sink(Protocol):
    def write(self, batch: Batch, result: Scores) -> None: ...


def started(
    batches: Iterable[Batch | None], monitor: Monitor, selection: Selection, stats: Stats
) -> Iterator[Batch]:
    """Starts the model on the first batch, and counts all. A source gives None while it is idle."""
    announced = None  # how many of the fields passed over
    for batch in batches:
        stats.ready = True
        if batch is not None:
            if selection.names and announced is None:
                models.start(monitor, selection)
                models.announce(monitor, selection)
                suit_width(monitor.stream.learner.width)
                announced = len(selection.passed_over)
            elif announced is not None and announced < len(selection.passed_over):
                models.announce_passed_over(selection, announced)
                announced = len(selection.passed_over)
            yield batch
            stats.count(batch)
        stats.pulse()


def score(monitor: Monitor, batch: Batch, stats: Stats) -> Scores:
    """Scores a batch that has rows, and learns from it as the monitor's policy says."""
    times = batch.envelopes.seconds() if batch.envelopes else None
    result = monitor.score_then_learn(batch.rows, times)
    if result.warming_up[0] and monitor.stream.learner.warm:
        basis = monitor.pca.basis
        share = basis.variance_ratios.sum()
        log.info(
            f"warmed up: {len(basis.variances)} components explain {share:.1%} of the variance"
        )
    stats.trace(result)
    return result


def pump(batches: Iterable[Batch], monitor: Monitor, sinks: list[Sink], stats: Stats) -> None:
    for batch in batches:
        if len(batch):
            start = time.perf_counter()
            result = score(monitor, batch, stats)
            for sink in sinks:
                sink.write(batch, result)
            stats.batch_seconds.observe(time.perf_counter() - start)
