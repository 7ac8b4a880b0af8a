"""What the commands share when they run: the source, the sinks and stopping."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

import click

from streampca.core.errors import SettingError
from streampca.files import sinks, sources
from streampca.files.saving import saving
from streampca.pipeline.batch import Batch
from streampca.pipeline.driver import Driver
from streampca.pipeline.outputs import Sink
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")


def is_kafka(place: str) -> bool:
    return place.startswith("kafka:")


def check_files(places: Iterable[str]) -> None:
    if any(map(is_kafka, places)):
        raise SettingError("this command is for files: Kafka topics are for streampca run")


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


def open_sink(place: str, settings: Settings, growing: bool) -> AbstractContextManager[Sink]:
    if not is_kafka(place):
        return (sinks.open_growing_sink if growing else sinks.open_sink)(place, settings)
    from streampca.kafka import address, plain

    return plain.open_sink(address.Address.parse(place), settings)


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
    paths: Sequence[str], sink: str, driver: Driver, stop: threading.Event, growing: bool = False
) -> None:
    """From the source to the sink, in this process. A `growing` output is written in place."""
    settings = driver.blueprint.settings
    rejected = sinks.rejects_path(None if is_kafka(sink) else sink, settings.rejects)
    with (
        open_source(paths, sink, driver.selection, driver.stats, stop) as batches,
        open_sink(sink, settings, growing) as opened,
        sinks.Rejects(rejected) as rejects,
        sinks.open_episodes(settings.episodes) as episodes,
    ):
        driver.run(saving(batches, driver, settings.save), [rejects, opened, *episodes])
