"""Reads a table of numbers from `.npy`, and writes scores to one."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from tokenize import TokenError
from typing import IO, Self

import numpy as np

from streampca.core.errors import DataError
from streampca.core.rows import Array, spans
from streampca.pipeline.batch import Batch
from streampca.pipeline.carried import RecordFields
from streampca.pipeline.census import of_vector
from streampca.pipeline.gather import SAMPLE_RECORDS
from streampca.pipeline.outputs import Outputs
from streampca.pipeline.screen import screened
from streampca.pipeline.selection import Selection, unnamed

BATCH_VALUES = 2**20


def read(path: str, selection: Selection, advance: Callable[[float], None]) -> Iterator[Batch]:
    count, width = _mapped(path).shape
    columns = _columns(count, width, selection)
    for span in spans(count, max(BATCH_VALUES // max(width, 1), SAMPLE_RECORDS)):
        part = _mapped(path)[span]  # mapped anew, so that the pages already read are let go
        rows = part[:, columns]
        rows = rows.astype(np.float32 if rows.dtype == np.float32 else np.float64, copy=False)
        batch = screened(rows, RecordFields(len(rows)), {}, selection, partial(_record, part))
        advance(span.stop / count)
        yield batch.numbered(span.start + 1, "record")


def _mapped(path: str) -> Array:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, TypeError, TokenError) as error:
        raise DataError(f"it is damaged, or not an array of numbers: {error}") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise DataError(f"it holds {array.dtype} of shape {array.shape}, not a table of numbers")
    return np.asarray(array[:, None] if array.ndim == 1 else array)


def _columns(count: int, width: int, selection: Selection) -> slice | list[int]:
    """Features named x0, x1... are picked out. A model with other names takes all, in order."""
    places = {name: column for column, name in enumerate(unnamed(width))}
    if len(selection.names) != width:
        selection.settle(of_vector(list(places)), count)
    names = selection.names
    if set(names) <= set(places) and names != tuple(places):
        return [places[name] for name in names]
    if len(names) != width:
        raise DataError(f"it has {width} columns and the model has {len(names)} features")
    return slice(None)


def _record(part: Array, row: int) -> bytes:
    return str(part[row].tolist()).encode()


class Writer:
    """The scores alone."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.shape = file, (0, 0)
        self._header()

    def write(self, outputs: Outputs) -> None:
        scores = outputs.scores.scores
        self.file.write(np.ascontiguousarray(scores).data)
        self.shape = self.shape[0] + len(scores), scores.shape[1]
        self.file.seek(0)
        self._header()  # so that the file can be read at any moment
        self.file.seek(0, os.SEEK_END)

    def _header(self) -> None:
        """numpy pads it to 128 bytes, so that it keeps its length when the shape is filled in."""
        header = {"descr": "<f8", "fortran_order": False, "shape": self.shape}
        np.lib.format.write_array_header_1_0(self.file, header)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.flush()
