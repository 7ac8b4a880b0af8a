"""Saves a running model now and then, so that a killed run loses only its last moments."""

import time
from collections.abc import Iterable, Iterator

from streampca.core import storage
from streampca.files.sinks import is_stream
from streampca.pipeline.batch import Batch
from streampca.pipeline.driver import Driver

SAVE_SECONDS = 2.0
# A large model is saved less often, so that saving takes at most this share of the time.
SAVE_SHARE = 0.02


def saving(
    batches: Iterable[Batch | None], driver: Driver, path: str | None
) -> Iterator[Batch | None]:
    """Passes batches on, and saves between them, when each row's output has been written.

    The model is saved without a refresh, so the outputs do not depend on when that happens.
    """
    if not path or is_stream(path):
        yield from batches
        return
    due = time.monotonic() + SAVE_SECONDS
    saved_rows = 0
    for batch in batches:
        yield batch
        start = time.monotonic()
        if start >= due and driver.stats.tally.rows > saved_rows:
            storage.save(driver.state(), path)
            saved_rows = driver.stats.tally.rows
            due = start + max(SAVE_SECONDS, (time.monotonic() - start) / SAVE_SHARE)
