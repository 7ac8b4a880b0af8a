"""Prometheus metrics. They are read at scrape time, so they cost nothing per row, and never solve.

Counters, histograms and the lag add up over workers. Gauges of the model agree between them.
"""

import time
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from streampca.core.estimator import StreamingPCA, model_of
from streampca.core.histogram import BOUNDS, Histogram
from streampca.core.model import Model
from streampca.core.schedule import Phase
from streampca.monitor.monitor import Monitor, stream_of
from streampca.observe.episode_series import PolledBoard, episode_series
from streampca.pipeline.stats import Stats

LABELLED_COMPONENTS = 10


def _gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"streampca_{name}", help, value)


def _counter(name: str, help: str, value: float) -> Metric:
    return CounterMetricFamily(f"streampca_{name}", help, value)


def _histogram(name: str, help: str, seconds: Histogram) -> Metric:
    buckets = list(zip([*map(str, BOUNDS), "+Inf"], accumulate(seconds.counts), strict=True))
    return HistogramMetricFamily(f"streampca_{name}_seconds", help, buckets, seconds.sum)


def _of_model(model: Model, solves: Histogram | None = None) -> Iterator[Metric]:
    if not model.started:
        return
    learner = model.learner
    yield _histogram("refresh_duration", "Time to solve a basis.", solves or learner.solve_seconds)
    yield _counter("refresh_failures", "Refreshes that did not converge.", learner.failures)
    yield _gauge("model_rows", "Rows that the model has learned.", learner.n_samples)
    warming_up = learner.phase is Phase.WARMING_UP
    yield _gauge("model_warming_up", "1 while the basis is provisional.", warming_up)
    if not (basis := learner.last_basis):
        return
    ratios = basis.variance_ratios
    yield _gauge("model_id", "The id of the basis in use.", basis.id)
    if learner.solved_at:
        yield _gauge(
            "model_age_seconds", "Time since it was solved.", time.time() - learner.solved_at
        )
    yield _gauge("model_components", "Its number of components.", len(ratios))
    yield _gauge(
        "explained_variance_ratio", "The share of the variance that they explain.", ratios.sum()
    )
    each = GaugeMetricFamily(
        "streampca_component_variance_ratio",
        "The share of each of the first ten.",
        labels=["component"],
    )
    for component, ratio in enumerate(ratios[:LABELLED_COMPONENTS]):
        each.add_metric([str(component)], ratio)
    yield each


def _of_monitor(stats: Stats) -> Iterator[Metric]:
    tally = stats.tally
    trackers = stats.trackers()
    yield _counter("scored_rows", "Rows scored.", tally.rows)
    yield _counter("alarms", "Rows over the limit.", tally.alarms)
    yield _counter("episodes", "Episodes begun.", tally.episodes)
    yield _counter("withheld_rows", "Rows scored and not learned.", tally.withheld)
    yield _counter(
        "accepted_shifts", "Episodes that lasted until they became normal.", tally.baselines
    )
    yield _gauge(
        "open_episodes", "Episodes going on now.", sum(len(t.episodes.ongoing) for t in trackers)
    )
    yield _gauge(
        "anomaly_ratio",
        "The highest anomaly figure of the latest rows; 1 is the limit.",
        tally.anomaly,
    )
    moved = {name for tracker in trackers for name in tracker.moved_names()}
    yield _gauge(
        "moved_features", "Features that were constant and have started moving.", len(moved)
    )
    yield SummaryMetricFamily(
        "streampca_reconstruction_error",
        "SPE of the rows with no alarm.",
        tally.rows - tally.alarms,
        tally.spe,
    )
    if trainer := stats.trainer:
        yield _gauge(
            "model_frozen", "1 if the model does not learn.", trainer.policy.learn == "none"
        )
        yield _gauge(
            "drift_degrees", "The components' angle to those of the baseline.", trainer.drift()
        )
        yield from _of_model(trainer.model, stats.solve_seconds)


class PipelineCollector(Collector):
    """The metrics of a running command."""

    def __init__(self, stats: Stats) -> None:
        self.stats = stats

    def collect(self) -> Iterator[Metric]:
        stats = self.stats
        records = CounterMetricFamily(
            "streampca_records", "Input records, by what became of them.", labels=["outcome"]
        )
        for outcome, count in stats.outcomes.items():
            records.add_metric([outcome], count)
        yield records
        yield _counter("missing_values", "Holes in the records emitted.", stats.holes)
        yield _counter(
            "retries", "Times that work began again from what was committed.", stats.retries
        )
        yield _histogram(
            "batch_duration", "Time to process and deliver a batch.", stats.batch_seconds
        )
        yield _histogram(
            "latency", "From a record's timestamp to its commit, sampled.", stats.latency_seconds
        )
        yield _gauge("ready", "1 while connected to the source.", stats.ready)
        yield _gauge(
            "heartbeat_age_seconds",
            "Time since the loop last turned.",
            time.monotonic() - stats.beat,
        )
        if stats.lag is not None:
            yield _gauge(
                "lag_records", "Offsets still to read in this worker's partitions.", stats.lag
            )
        yield from _of_monitor(stats)
        yield from episode_series(stats.board.notices())


class ModelCollector(Collector):
    """The metrics of an embedded model."""

    def __init__(self, model: StreamingPCA) -> None:
        self.model = model

    def collect(self) -> Iterator[Metric]:
        return _of_model(model_of(self.model))


class MonitorCollector(Collector):
    """The metrics of an embedded monitor."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self._board = PolledBoard(lambda: monitor.episodes_)

    def collect(self) -> Iterator[Metric]:
        stats = Stats()
        stream = stream_of(self.monitor)
        stats.trainer = stream.trainer
        stats.tally = stream.tracker.tally
        stats.trackers = lambda: [stream.tracker]
        yield from _of_monitor(stats)
        yield from episode_series(self._board.notices())


def register(model: StreamingPCA | Monitor, registry: CollectorRegistry) -> Collector:
    """Exposes a model's or a monitor's metrics in `registry`. The result can be unregistered."""
    collector = MonitorCollector(model) if isinstance(model, Monitor) else ModelCollector(model)
    registry.register(collector)
    return collector
