"""What the commands share when they run: the model, the source, the sinks and stopping."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

import click

from streampca.core import storage
from streampca.core.errors import DataError, SettingError
from streampca.files import npy, sinks, sources
from streampca.files.saving import saving
from streampca.monitor.monitor import Monitor
from streampca.pipeline import models, step
from streampca.pipeline.batch import Batch
from streampca.pipeline.reasons import Reasons
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")


def is_kafka(place: str) -> bool:
    return place.startswith("kafka:")


def check_files(places: Iterable[str]) -> None:
    if any(map(is_kafka, places)):
        raise SettingError("this command is for files: Kafka topics are for streampca run")


def monitor_for(settings: Settings) -> Monitor:
    if not settings.model:
        return models.new_monitor(settings)
    monitor = storage.load(settings.model, partial(models.saved_monitor, settings))
    models.check_against_saved(settings, monitor)
    if monitor.policy.limits == "calibrated" and not monitor.baseline.limit.recent:
        rows = monitor.policy.block_rows
        log.info(
            f"the model has no limit for these settings: a textbook one serves for {rows:,} rows"
        )
    return monitor


def _on_hangup(handler: Callable[[int, object], None]) -> None:
    """Handles SIGHUP, unless the system has none or `nohup` has asked for it to be ignored."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def stop_on_signal() -> threading.Event:
    """SIGTERM, SIGHUP or Ctrl-C asks for a clean stop. A second SIGTERM or Ctrl-C does not wait."""
    stop = threading.Event()

    def ask(number: int, _: object) -> None:
        if stop.is_set():
            sys.exit(128 + number)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, ask)
    _on_hangup(lambda *_: stop.set())  # a closing terminal may send it twice
    return stop


def abort_on_signal() -> threading.Event:
    """For a job that is of no use half done: it unwinds, and its outputs never appear."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _on_hangup(lambda number, _: sys.exit(128 + number))
    return threading.Event()


@contextmanager
def progress(label: str, paths: Sequence[str]) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, for files."""
    hidden = "-" in paths or not sys.stderr.isatty()
    bar = click.progressbar(length=1000, label=label, file=sys.stderr, hidden=hidden)
    with ExitStack() as shown:

        def advance(share: float) -> None:
            # It appears late, so that small jobs and the opening lines are spared it.
            if not bar.entered and bar.pos and share < 1:
                shown.enter_context(bar)
            steps = max(int(1000 * share) - bar.pos, not bar.pos)
            (bar.update if bar.entered else bar.make_step)(steps)

        yield advance


def open_sink(place: str, selection: Selection, growing: bool) -> AbstractContextManager[step.Sink]:
    if not is_kafka(place):
        return (sinks.open_growing_sink if growing else sinks.open_sink)(place, selection)
    from streampca.kafka import address, plain

    return plain.open_sink(address.Address.parse(place), selection)


def read(
    batches: Iterable[Batch | None],
    output: str | None,
    monitor: Monitor,
    selection: Selection,
    stats: Stats,
) -> Iterator[Batch]:
    """Starts the model, sets rejects aside and keeps count."""
    file = None if is_kafka(output or "") else output
    rejects = sinks.rejects_path(file, selection.settings.rejects)
    reasons = Reasons()
    for batch in sinks.setting_aside(step.started(batches, monitor, selection, stats), rejects):
        if not stats.outcomes["emitted"]:
            reasons.add(batch.rejects)
        yield batch
    # Input of which nothing at all could be used is an error, not an empty result.
    if stats.outcomes["rejected"] and not stats.outcomes["emitted"]:
        cause = "" if selection.names else f"{selection.no_features()}, and "
        raise DataError(f"{cause}every record was rejected: {reasons}")


@contextmanager
def open_source(
    paths: Sequence[str], sink: str, selection: Selection, stats: Stats, stop: threading.Event
) -> Iterator[Iterable[Batch | None]]:
    """Files, or one topic."""
    if is_kafka(paths[0]):
        from streampca.kafka import address, plain

        yield plain.Source(address.Address.parse(paths[0]), selection, stats, stop)
    else:
        with progress("scoring", ["-"] if sink == "-" and sys.stdout.isatty() else paths) as bar:
            yield sources.read(paths, selection, stop, bar)


def stream(
    paths: Sequence[str],
    sink: str,
    monitor: Monitor,
    settings: Settings,
    stats: Stats,
    stop: threading.Event,
    growing: bool = False,
) -> None:
    """From the source to the sink, in this process. A `growing` output is written in place."""
    selection = models.selection_for(settings, monitor)
    stats.follow(monitor)
    with (
        open_source(paths, sink, selection, stats, stop) as batches,
        open_sink(sink, selection, growing) as opened,
    ):
        saved = saving(batches, monitor, settings.save)
        step.pump(read(saved, sink, monitor, selection, stats), monitor, [opened], stats)


def project(
    paths: Sequence[str],
    sink: str,
    monitor: Monitor,
    settings: Settings,
    stats: Stats,
    stop: threading.Event,
) -> None:
    """As `stream` with a frozen model, to `.npy`. That holds no figures, which cost d x d a row."""
    selection, pca = models.selection_for(settings, monitor), monitor.pca
    with (
        open_source(paths, sink, selection, stats, stop) as batches,
        sinks.open_file(sink, "npy") as file,
        npy.Writer(file) as writer,
    ):
        for batch in filter(len, read(batches, sink, monitor, selection, stats)):
            writer.append(pca.basis.project(pca.embed(batch.rows.astype(float, copy=False))))
