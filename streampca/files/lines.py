"""A text file or a pipe as chunks of whole UTF-8 lines, promptly even when the pipe is slow."""

import bz2
import codecs
import gzip
import json
import lzma
import os
import queue
import sys
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from streampca.core.errors import DataError, SettingError
from streampca.pipeline.batch import Batch, Inputs, Reject
from streampca.pipeline.carried import RecordFields
from streampca.pipeline.gather import Gathering
from streampca.pipeline.schema import Schema

CHUNK_BYTES = 2**22
# Each key in a batch has a fixed cost, so with many keys a backlog is read in larger chunks.
ROWS_A_KEY = 100
MOST_CHUNK_BYTES = 2**25
MAX_LINE_BYTES = 2**26
KEPT_BYTES = 1000  # of a line that is longer than that
IDLE_SECONDS = 0.2
MOMENT_SECONDS = 0.005
HEAD_LINES = 100  # room for a title and a header, above the first records


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1:
        raise DataError(f"the archive holds {len(names)} files, not one: unpack it first")
    return archive.open(names[0])


def _unzstd(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _unzip,
    ".zst": _unzstd,
}
DAMAGED = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class LongLine(bytes):
    """A chunk that stands for one line over the limit, and holds only its start."""

    def rejected(self, line: int, schema: Schema) -> Batch:
        reason = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
        inputs = Inputs(schema, RecordFields(1), lambda _: bytes(self), np.array([line]), "line")
        return Batch(np.empty((0, 0)), (), inputs, np.arange(0), rejects=(Reject(0, reason),))


class Lines:
    """Iterating gives chunks, each ending in a newline, and None while a pipe is idle."""

    def __init__(self, path: str, encoding: str | None, stop: threading.Event) -> None:
        try:
            self.encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise SettingError(f"--encoding {encoding} is not a known encoding") from None
        self.path, self.stop = path, stop
        self.position = 0  # in the file, for a progress bar
        self._chunk_bytes = CHUNK_BYTES
        self._line_bytes = 0  # of a recent line
        self._blocks: queue.Queue[bytes | Exception] = queue.Queue(2)
        self._ended = self._closed = False

    def suit(self, batch: Batch) -> None:
        """Sizes the next chunks by the keys of a batch that has been made from these lines."""
        if batch.keys and len(batch) and self._line_bytes:
            wanted = ROWS_A_KEY * len(batch.keys.values) * self._line_bytes
            self._chunk_bytes = min(max(wanted, CHUNK_BYTES), MOST_CHUNK_BYTES)

    def _read(self, file: IO[bytes]) -> None:
        """On a thread of its own, so that waiting on a pipe never holds up a stop."""
        try:
            with file:
                unpack = UNPACKERS.get(Path(self.path).suffix.lower())
                stream = unpack(file) if unpack else file
                while not self._closed and (block := stream.read(CHUNK_BYTES)):
                    self.position = file.tell() if file.seekable() else 0
                    self._blocks.put(block)
            self._blocks.put(b"")
        except DAMAGED as error:
            self._blocks.put(DataError(f"it is damaged or cut short: {error}"))
        except Exception as error:
            self._blocks.put(error)

    def _take(self, seconds: float) -> bytes:
        """What has arrived, after waiting up to `seconds` for the first of it."""
        parts: list[bytes] = []
        size = 0
        deadline = time.monotonic() + seconds
        while not self._ended and size < self._chunk_bytes:
            try:  # a fast writer refills a pipe within a moment
                block = self._blocks.get(timeout=MOMENT_SECONDS if parts else seconds)
            except queue.Empty:
                break
            if isinstance(block, Exception):
                raise block
            self._ended = not block
            parts.append(block)
            size += len(block)
            if time.monotonic() > deadline:
                break
        return b"".join(parts)

    def _gather(self) -> Iterator[bytes]:
        """The first block, and then each later one. An empty one means idle."""
        head = b""
        gathering = Gathering(time.monotonic)
        while not (self._ended or self.stop.is_set()) and len(head) < MAX_LINE_BYTES:
            head += self._take(IDLE_SECONDS)
            if gathering.is_over(max(head.count(b"\n") - HEAD_LINES, bool(head))):
                break
            yield b""
        yield head
        while not self._ended:
            # What a pipe has handed over cannot be read again, so it is finished before a stop.
            if self.stop.is_set() and (self._closed or self._blocks.empty()):
                return
            self._closed = self.stop.is_set()
            yield self._take(IDLE_SECONDS)

    def __iter__(self) -> Iterator[bytes | None]:
        source = os.dup(sys.stdin.fileno()) if self.path == "-" else self.path
        file = open(source, "rb", buffering=0)  # noqa: SIM115  (the thread closes it)
        threading.Thread(target=self._read, args=[file], daemon=True).start()
        rest = b""
        skipping = False  # through what is left of a long line
        for block in _as_utf8(self._gather(), self.encoding):
            end = block.find(b"\n")
            if not skipping and len(rest) + (len(block) if end < 0 else end) > MAX_LINE_BYTES:
                yield LongLine((rest or block)[:KEPT_BYTES])
                rest = b""
                skipping = True
            if skipping:
                skipping = end < 0
                block = b"" if skipping else block[end + 1 :]
            if cut := block.rfind(b"\n") + 1:
                self._line_bytes = cut - block.rfind(b"\n", 0, cut - 1)
                yield b"".join([rest, memoryview(block)[:cut]])
                rest = block[cut:]
            else:
                rest += block
                yield None
        if self._ended and (rest := rest.removesuffix(b"\x1a")):
            yield rest + b"\n"


def _as_utf8(blocks: Iterable[bytes], encoding: str | None) -> Iterator[bytes]:
    """With newlines for the lone carriage returns of a Mac's spreadsheet."""
    decode, lone_returns = None, None
    for block in blocks:
        if block and lone_returns is None:
            lone_returns = b"\r" in block and b"\n" not in block
            encoding = encoding or json.detect_encoding(block)
            if encoding in ("utf-8", "utf-8-sig"):  # left as bytes, so a bad line costs only itself
                block = block.removeprefix(codecs.BOM_UTF8)
            else:
                decode = codecs.getincrementaldecoder(encoding)().decode
        try:
            block = decode(block).encode() if decode else block
        except UnicodeError as error:
            raise DataError(f"{error}: give its encoding with --encoding") from None
        yield block.replace(b"\r", b"\n") if lone_returns else block
