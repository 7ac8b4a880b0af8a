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

from streampca.core.errors import DataError, SettingError
from streampca.core.rows import widened
from streampca.core.storage import atomic, writing
from streampca.files import npy
from streampca.files.lines import UNPACKERS
from streampca.files.sources import format_of
from streampca.pipeline import encode
from streampca.pipeline.outputs import Outputs, Sink
from streampca.pipeline.settings import Settings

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
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write(self, outputs: Outputs) -> None:
        if len(outputs):
            self.file.write(encode.json_lines(outputs))
            self.file.flush()


class _OneWidth:
    """For a table, whose columns are fixed: a warm-up's scores wait for its end, which fixes k.

    In a fleet a later key may have more scores, so the table has room for as many as it may.
    """

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.k = 0
        self.waiting: list[Outputs] = []

    def write(self, outputs: Outputs) -> None:
        if len(outputs):
            self.waiting.append(outputs)
            if self.k or not outputs.scores.warming_up[-1]:
                self.drain()

    def drain(self) -> None:
        self.k = self.k or max((outputs.most_scores for outputs in self.waiting), default=0)
        for outputs in self.waiting:
            if outputs.scores.scores.shape[1] > self.k:
                raise DataError(
                    f"a key has more scores than the table's {self.k}: give a count as -k, or "
                    "write JSON lines"
                )
            scores = replace(outputs.scores, scores=widened(outputs.scores.scores, self.k))
            self.sink.write(replace(outputs, scores=scores))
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
def open_sink(path: str, settings: Settings, in_place: bool = False) -> Iterator[Sink]:
    kind = output_format(path, settings)
    with open_file(path, kind, in_place) as file:
        if kind == "jsonl":
            yield _JsonLines(file)
            return
        with _writer(file, kind) as writer:
            yield (sink := _OneWidth(writer))
            sink.drain()


class _Deferred:
    """A sink that is opened by its first output."""

    def __init__(self, opener: Callable[[], Sink]) -> None:
        self.opened = cache(opener)

    def write(self, outputs: Outputs) -> None:
        if len(outputs):
            self.opened().write(outputs)


@contextmanager
def open_growing_sink(path: str, settings: Settings) -> Iterator[Sink]:
    """A sink whose outputs outlive a killed run. An older file stays until the first of them."""
    kind = output_format(path, settings)
    _check_name(path, kind)
    in_place = kind != "parquet"  # which cannot be read until its footer is written
    with ExitStack() as stack:
        sink = _Deferred(lambda: stack.enter_context(open_sink(path, settings, in_place)))
        yield sink
        sink.opened()  # a run without outputs leaves an empty file


def _writer(file: IO[bytes], kind: str) -> Any:
    if kind == "npy":
        return npy.Writer(file)
    from streampca.files.writers import TableWriter  # which loads polars

    return TableWriter(file, kind)


class _Episodes:
    """Writes each event as it comes, for a program that follows the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write(self, outputs: Outputs) -> None:
        if outputs.events:
            self.file.writelines(event.as_json() + b"\n" for event in outputs.events)
            self.file.flush()


@contextmanager
def open_episodes(path: str | None) -> Iterator[list[Sink]]:
    """No sink if there is no path."""
    with ExitStack() as stack:
        yield [_Episodes(stack.enter_context(open_file(path, "jsonl", True)))] if path else []


def rejects_path(output: str | None, given: str | None) -> str | None:
    """Beside an output file, unless given. None is standard error."""
    return given or (f"{output}.rejected.jsonl" if output and not is_stream(output) else None)


class Rejects(ExitStack):
    """Writes rejects as JSON lines, to a file that is made for the first, or to standard error.

    If there is none, an earlier run's file is emptied, as it would be taken for this run's.
    """

    def __init__(self, path: str | None) -> None:
        super().__init__()
        self._path = path
        self._file: IO[bytes] | None = None if path else sys.stderr.buffer
        self.push(self._empty_stale_file)

    def write(self, outputs: Outputs) -> None:
        if not outputs.rejects:
            return
        if self._file is None:
            self._file = self.enter_context(writing(str(self._path)))
            first = outputs.rejects[0].reason
            log.warning(f"rejected records go to {self._path}; the first: {first}")
        for reject in outputs.rejects:
            self._file.write(encode.reject_line(reject, outputs.inputs))
        self._file.flush()

    def _empty_stale_file(self, failure: object, *_: object) -> None:
        if not (failure or self._file) and self._path and os.path.isfile(self._path):
            os.truncate(self._path, 0)
