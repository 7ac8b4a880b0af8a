"""Outputs and rejects to files and standard streams.

A file appears whole or not at all, unless it is a growing one, which is written in place.
"""

import gzip
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any

from streampca.core.errors import SettingError
from streampca.core.learner import widened
from streampca.core.storage import atomic, writing
from streampca.files import npy
from streampca.files.lines import UNPACKERS
from streampca.files.sources import format_of
from streampca.monitor.watch import Scores
from streampca.pipeline import encode
from streampca.pipeline.batch import Batch
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from streampca.pipeline.step import Sink

log = logging.getLogger("streampca")


def is_stream(path: str) -> bool:
    """Standard output, a pipe or a device."""
    is_stored = os.path.isfile(path) or os.path.isdir(path)
    return path == "-" or (os.path.exists(path) and not is_stored)


def check_outputs(inputs: Iterable[str | None], outputs: Iterable[str | None]) -> None:
    """Refuses, before any work, an output that would replace an input or cannot be written."""

    def identity(path: str) -> object:
        found = os.fstat(0) if path == "-" else os.stat(path) if os.path.exists(path) else None
        return (found.st_dev, found.st_ino) if found else os.path.realpath(path)

    taken = {identity(path): "an input" for path in inputs if path}
    for path in outputs:
        if not path or is_stream(path):
            continue
        if use := taken.get(identity(path)):
            raise SettingError(f"{path} is already {use}: choose another name for the output")
        if os.path.isdir(path) or not os.access(Path(os.path.realpath(path)).parent, os.W_OK):
            raise SettingError(f"{path} cannot be written: it must be a file in a writable folder")
        taken[identity(path)] = "an output"


class _JsonLines:
    def __init__(self, file: IO[bytes], selection: Selection) -> None:
        self.file, self.selection = file, selection

    def write(self, batch: Batch, result: Scores) -> None:
        self.file.write(encode.json_lines(batch, result, self.selection.names))
        self.file.flush()


class _OneWidth:
    """For a table, whose columns are fixed: a warm-up's scores wait for its end, which fixes k."""

    def __init__(self, sink: Sink) -> None:
        self.sink, self.k, self.waiting = sink, 0, list[tuple[Batch, Scores]]()

    def write(self, batch: Batch, result: Scores) -> None:
        self.waiting.append((batch, result))
        if not result.warming_up[-1]:
            self.drain()

    def drain(self) -> None:
        self.k = self.k or max((result.scores.shape[1] for _, result in self.waiting), default=0)
        for batch, result in self.waiting:
            self.sink.write(batch, replace(result, scores=widened(result.scores, self.k)))
        self.waiting = []


def output_format(path: str, settings: Settings) -> str:
    return settings.output_format or format_of(path) or "jsonl"


def _check_name(path: str, kind: str) -> None:
    packing = Path(path).suffix.lower()
    if packing in UNPACKERS and (packing != ".gz" or kind in ("parquet", "npy")):
        raise SettingError(f"{path}: only text outputs can be compressed, and only as .gz")
    if kind == "npy" and path == "-":
        raise SettingError("npy must be written to a file, not a pipe")


@contextmanager
def open_file(path: str, kind: str, in_place: bool = False) -> Iterator[IO[bytes]]:
    _check_name(path, kind)
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer
        if path != "-":
            file = stack.enter_context(writing(path) if in_place else atomic(path))
        if path.lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 1, file))
        yield file


@contextmanager
def open_sink(path: str, selection: Selection, in_place: bool = False) -> Iterator[Sink]:
    kind = output_format(path, selection.settings)
    with open_file(path, kind, in_place) as file:
        if kind == "jsonl":
            yield _JsonLines(file, selection)
            return
        with _writer(file, kind, selection) as writer:
            yield (sink := _OneWidth(writer))
            sink.drain()


class _Deferred:
    """A sink that is opened by its first output."""

    def __init__(self, opener: Callable[[], Sink]) -> None:
        self.opened = cache(opener)

    def write(self, batch: Batch, result: Scores) -> None:
        self.opened().write(batch, result)


@contextmanager
def open_growing_sink(path: str, selection: Selection) -> Iterator[Sink]:
    """A sink whose outputs outlive a killed run. An older file stays until the first of them."""
    kind = output_format(path, selection.settings)
    _check_name(path, kind)
    in_place = kind != "parquet"  # which cannot be read until its footer is written
    with ExitStack() as stack:
        sink = _Deferred(lambda: stack.enter_context(open_sink(path, selection, in_place)))
        yield sink
        sink.opened()  # a run without outputs leaves an empty file


def _writer(file: IO[bytes], kind: str, selection: Selection) -> Any:
    if kind == "npy":
        return npy.Writer(file)
    from streampca.files.writers import TableWriter  # which loads polars

    return TableWriter(file, kind, selection)


def rejects_path(output: str | None, given: str | None) -> str | None:
    """Beside an output file, unless given. None is standard error."""
    return given or (f"{output}.rejected.jsonl" if output and not is_stream(output) else None)


def setting_aside(batches: Iterable[Batch], path: str | None) -> Iterator[Batch]:
    """Passes batches on, and writes their rejects as JSON lines. The file is made for the first.

    If there is none, an earlier run's file is emptied, as it would be taken for this run's.
    """
    with ExitStack() as stack:
        file = None if path else sys.stderr.buffer
        for batch in batches:
            if batch.rejects:
                if file is None:
                    assert path
                    file = stack.enter_context(writing(path))
                    log.warning(
                        f"rejected records go to {path}; the first: {batch.rejects[0].reason}"
                    )
                for reject in batch.rejects:
                    file.write(encode.reject_line(reject, batch.origin))
                file.flush()
            yield batch
        if file is None and path and os.path.isfile(path):
            os.truncate(path, 0)
