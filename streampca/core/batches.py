"""Input that is read a batch at a time: an iterable, or an array too large to convert at once."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from streampca.core import frames, vectors
from streampca.core.errors import DataError
from streampca.core.rows import block_rows, is_sparse, spans

T = TypeVar("T")

SLICE_VALUES = 2**20
# A stored chunk is unpacked for each slice that touches it, so slices follow chunks this small.
MAX_CHUNK_VALUES = 2**25
GATHERED_ROWS = 1024
# A slice of very wide rows has fewer than GATHERED_ROWS, to stay within this size.
MAX_SLICE_VALUES = 2**23


class Batches:
    """The batches of one input, and where each lies in it."""

    def __init__(self, parts: Iterable[Any], given_as_batches: bool = False) -> None:
        self._parts = parts
        self._given_as_batches = given_as_batches
        self.rows_done = 0

    def map(self, use: Callable[[Any], tuple[int, T]]) -> Iterator[T]:
        """`use` gives a batch's count of rows, and a result. A refusal gains its place."""
        for index, part in enumerate(self._parts):
            if _is_empty_list(part):
                continue
            try:
                count, result = use(part)
            except DataError as error:
                raise DataError(self._placed(str(error), index)) from None
            self.rows_done += count
            yield result

    def _placed(self, message: str, index: int) -> str:
        if self._given_as_batches:
            return f"batch {index}: {message}"
        return re.sub(r"^row (\d+)", lambda row: f"row {self.rows_done + int(row[1])}", message)


def split(data: Any, width: int | None) -> Any:
    """`Batches`, or else the one batch that `data` is. `width` is the model's, if it has one."""
    if type(data) is np.ndarray and data.dtype.char in "fd":
        return data
    if isinstance(data, list | tuple):
        for item in data:
            if not _is_empty_list(item):
                return Batches(data, given_as_batches=True) if _is_batch(item) else data
        return data
    if frames.is_frame(data) or is_sparse(data):
        return data
    if (matrix := vectors.matrix_of(data, width)) is not None:
        return _sliced(matrix)
    if len(getattr(data, "shape", None) or ()) == 2 and hasattr(data, "__getitem__"):
        return _sliced(data)
    is_one_thing = isinstance(data, str | bytes | Mapping) or hasattr(data, "__array__")
    if is_one_thing or not isinstance(data, Iterable):
        return data
    items = iter(data)
    head = list(islice(items, 1))
    if head and _is_batch(head[0]):
        return Batches(chain(head, items), given_as_batches=True)
    return Batches(_gathered(chain(head, items)))


def _is_empty_list(item: Any) -> bool:
    return isinstance(item, list | tuple) and not item


def _is_batch(item: Any) -> bool:
    """As opposed to a single row."""
    if type(item) is dict:
        return False
    if isinstance(item, list | tuple):
        if not item or type(item[0]) is float:
            return not item
        return isinstance(item[0], list | tuple | Mapping) or getattr(item[0], "ndim", 0) > 0
    is_table = frames.is_frame(item) or len(getattr(item, "shape", ())) >= 2
    return is_table or vectors.matrix_of(item) is not None


def _sliced(array: Any) -> Any:
    count = array.shape[0]
    width = max(array.shape[1], 1)
    # The summary works in blocks, and a slice of whole blocks leaves none of them short.
    block = block_rows(width, least=max(min(GATHERED_ROWS, MAX_SLICE_VALUES // width), 1))
    chunk = (getattr(array, "chunks", None) or [None])[0]
    if isinstance(chunk, int) and chunk * width <= MAX_CHUNK_VALUES:
        block = chunk * max(block // chunk, 1)
    size = block * max(SLICE_VALUES // (block * width), 1)
    return array[:count] if count <= size else Batches(array[span] for span in spans(count, size))


def _gathered(rows: Iterator[Any]) -> Iterator[list[Any]]:
    """Each row is copied as it comes, since its source may fill the same buffer again."""
    copies = (row.copy() if isinstance(row, np.ndarray | list | dict) else row for row in rows)
    while batch := list(islice(copies, GATHERED_ROWS)):
        yield batch
