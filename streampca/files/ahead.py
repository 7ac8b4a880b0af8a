"""Overlaps the decoding of a file, which releases the GIL, with the work on what it gave."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

DEPTH = 5  # the cost of a Parquet file's next pages comes all at once
_END: Any = object()


def ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, made on another thread. Closing it waits for the one in hand."""
    pool = ThreadPoolExecutor(1)
    pending = deque(pool.submit(next, items, _END) for _ in range(DEPTH))
    try:
        while (item := pending.popleft().result()) is not _END:
            pending.append(pool.submit(next, items, _END))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
